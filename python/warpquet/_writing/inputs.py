"""What the writers take: data in memory, a `Scan`, an Arrow stream, or an iterable of any of those."""

from __future__ import annotations

from warpquet import _native
from warpquet._handover.exports import ArrowExports
from warpquet._handover.imports import ARRAY_METHODS, native_batches
from warpquet._scan import Scan
from warpquet._tuning import tuning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator
    from typing import Any, Self

# Tables and frames tell their size by one of these. Lazy queries and readers do not know it.
_SIZE_ATTRIBUTES = ("nbytes", "memory_usage", "estimated_size")
_STREAM_METHODS = ("__arrow_c_stream__", "__arrow_c_device_stream__")


class Batch:
    def __init__(self, table: _native.Table, share_read: float | None = None, is_borrowed: bool = False) -> None:
        self.table = table
        # How much of the input has been read with this batch, from 0 to 1, if that is known.
        self.share_read = share_read
        # Whether the memory may change once the next batch is asked for.
        self.is_borrowed = is_borrowed


class Input:
    """The batches of one write. Leaving `with` stops a scan's prefetching.

    Attributes:
        is_stream: Whether the data is made while it is written, and so may be larger than memory.
        like: A table with the data's columns, where the data is. It is None for an iterable without items.
    """

    def __init__(self, data: Any) -> None:
        data = _started(data)
        self.is_stream = not _is_in_memory(data)
        self._batches = _batches_of(data)
        self._first = next(self._batches, None)
        self.like = None if self._first is None else self._first.table
        if self.like is not None and self.is_stream and not _has_any(data, _STREAM_METHODS):
            self.like = self.like.without_geo_extents()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        first, self._first = self._first, None
        return first or next(self._batches)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._batches.close()


def _started(data: Any) -> Any:
    """The batches of a query of Polars or pyarrow that is no stream itself. Any other data stays as it is."""
    if _has_any(data, _STREAM_METHODS):
        return data
    if _has_any(data, ("collect_batches",)):
        return data.collect_batches()
    scanner = data.scanner() if _has_any(data, ("scanner",)) else data
    return scanner.to_reader() if _has_any(scanner, ("to_reader",)) else data


def _has_any(data: Any, names: tuple[str, ...]) -> bool:
    return any(hasattr(type(data), name) for name in names)


def _is_in_memory(data: Any) -> bool:
    if isinstance(data, (dict, ArrowExports, str, bytes)) or _has_any(data, _SIZE_ATTRIBUTES + ARRAY_METHODS):
        return True
    return not _has_any(data, (*_STREAM_METHODS, "__iter__"))


def _batches_of(data: Any) -> Generator[Batch, None, None]:
    if isinstance(data, Scan):
        yield from _batches_of_scan(data)
    elif _is_in_memory(data) or _has_any(data, _STREAM_METHODS):
        yield from map(Batch, native_batches(data))
    else:
        # A generator may fill the same array again and again.
        is_borrowed = not isinstance(data, (list, tuple))
        for item in data:
            if not _is_in_memory(item) and not _has_any(item, _STREAM_METHODS):
                raise TypeError(f"expected an iterable of tables, and one item is a {type(item).__name__}")
            for batch in _batches_of(item):
                yield Batch(batch.table, is_borrowed=is_borrowed and not isinstance(item, Scan))


def _batches_of_scan(scan: Scan) -> Generator[Batch, None, None]:
    empty = scan.head(0)._native
    yield Batch(empty)
    memory = tuning.stream_memory(empty.device)
    batches = scan._native_batches(tuning.window_bytes or memory.window)
    try:
        batches.limit_prefetch(memory.prefetch)
        for table, _ in iter(batches.next, None):
            yield Batch(table, batches.share_read())
    finally:
        batches.close()
