"""`read_parquet`: turns its arguments into what the extension takes."""

from __future__ import annotations

import io
import os

from warpquet import _native
from warpquet._errors import UnsupportedError
from warpquet._process import device_name
from warpquet._table import Table, index_columns, name_list

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any, BinaryIO, Literal, TypeAlias

    from warpquet._process import Device

    Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

# Above this many bytes or elements, a column takes the large_ type.
NARROW_LIMIT = 2**31 - 1
# The size of the waves in which the GPU engine works. None lets it follow the size of the read.
WAVE_BYTES: int | None = None


def read_parquet(
    source: Source | Sequence[Source],
    *,
    columns: Iterable[str] | None = None,
    filters: None = None,
    row_groups: Sequence[int] | Sequence[Sequence[int]] | None = None,
    device: Device = None,
    engine: Literal["auto", "gpu", "cpu"] = "auto",
    read_dictionary: Iterable[str] | None = None,
    use_pandas_metadata: bool = False,
    coerce_int96_timestamp_unit: Literal["s", "ms", "us", "ns"] | None = None,
    page_checksum_verification: bool = False,
) -> Table:
    """Read Parquet into a `Table`, with the values and types that pyarrow gives.

    Args:
        source: A path, a folder, bytes, a binary file object, or a list of those with one schema.
        columns: Names, in the order wanted. `"a.b"` selects inside a struct.
        filters: Not supported yet.
        row_groups: Indices for one file, or a list of them for each file.
        device: Where the result lives: `"cuda"`, `"cuda:1"`, `1`, a `torch.device` or `"cpu"`.
            None is the current GPU, or the CPU on a machine without one.
        engine: Who decodes. `"auto"` is the fastest mix that ends on `device`.
            `"gpu"` and `"cpu"` never fall back to each other.
        read_dictionary: Paths of string or binary columns to read as dictionary codes.
        use_pandas_metadata: Whether a stored pandas index is read along with `columns`.
        coerce_int96_timestamp_unit: The unit of INT96 timestamps. The default is nanoseconds.
        page_checksum_verification: Whether to check the CRC of each page that has one.

    Raises:
        CorruptFileError: The input is damaged, or is not Parquet.
        UnsupportedError: It is encrypted, or is compressed with LZO.
        OutOfMemoryError: The result does not fit.
        DeviceError: A GPU was asked for, and there is none that works.
    """
    if filters is not None:
        raise UnsupportedError("filters are not supported yet; read the table and filter it afterwards")
    sources = [_resolve(one) for one in (source if isinstance(source, list | tuple) else [source])]
    names = None if columns is None else name_list(columns, "columns")
    if names is not None and use_pandas_metadata:
        names += [name for name in index_columns(_native.read_metadata(sources, "pandas")) if name not in names]
    table, stats = _native.read(
        sources,
        names,
        None if row_groups is None else _per_file(row_groups),
        device_name(device),
        engine,
        [] if read_dictionary is None else name_list(read_dictionary, "read_dictionary"),
        coerce_int96_timestamp_unit,
        page_checksum_verification,
        NARROW_LIMIT,
        WAVE_BYTES,
    )
    return Table(table, stats)


def _resolve(source: Any) -> str | memoryview:
    if isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)
        if "://" in path:
            raise UnsupportedError("URLs are not supported yet; download the file, or pass it as a file object")
        return os.path.expanduser(path)
    if hasattr(source, "read") and not isinstance(source, io.TextIOBase):
        source.seek(0)
        source = source.read()
    try:
        return memoryview(source).cast("B")
    except TypeError:
        raise TypeError(f"source must be a path, bytes or a binary file, not {type(source).__name__}") from None


def _per_file(row_groups: Any) -> list[list[int]]:
    if any(hasattr(item, "__iter__") for item in row_groups):
        return [list(indices) for indices in row_groups]
    return [list(row_groups)]
