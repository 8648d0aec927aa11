"""`write_parquet` and `ParquetWriter`."""

from __future__ import annotations

import os
import warnings
from _thread import get_ident
from time import perf_counter

from warpquet import _native
from warpquet._handover.imports import native_batches
from warpquet._tuning import tuning
from warpquet._writing.inputs import Input
from warpquet._writing.outputs import discard_own, publish
from warpquet._writing.sinks import open_sink

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack

    import pyarrow
    import pyarrow.parquet

    from warpquet._writing.metadata import FileMetadata
    from warpquet._writing.outputs import Output
    from warpquet._writing.sinks import Sink

    Engine: TypeAlias = Literal["auto", "gpu", "cpu"]
    Compression: TypeAlias = str | dict[str, str] | None

    class Options(TypedDict, total=False):
        compression_level: int | dict[str, int] | None
        row_group_size: int | None
        data_page_size: int | None
        max_rows_per_page: int | None
        use_dictionary: bool | Sequence[str]
        dictionary_pagesize_limit: int | None
        column_encoding: str | dict[str, str] | None
        use_byte_stream_split: bool | Sequence[str]
        data_page_version: Literal["1.0", "2.0"]
        write_statistics: bool | Sequence[str]
        write_page_index: bool
        write_page_checksum: bool
        bloom_filter_options: dict[str, bool | dict[str, float]] | None
        sorting_columns: Sequence[pyarrow.parquet.SortingColumn] | None
        store_schema: bool
        store_decimal_as_integer: bool
        version: Literal["1.0", "2.4", "2.6"]
        flavor: Literal["spark"] | None
        coerce_timestamps: Literal["ms", "us"] | None
        allow_truncated_timestamps: bool
        use_deprecated_int96_timestamps: bool | None


def write_parquet(
    data: Any,
    sink: Sink,
    *,
    compression: Compression = "snappy",
    engine: Engine = "auto",
    column_chunks_file_path: str | os.PathLike[str] | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    **options: Unpack[Options],
) -> FileMetadata:
    """Write a Parquet file. A path gets it whole, or keeps what it had.

    Where an option takes column names, a name stands for all leaves below it. A leaf's path, such as
    `"tags.list.element"`, picks that one.

    Args:
        data: Whatever `from_arrow` takes, on the host or on a GPU. It is free again when the call returns. A `Scan`,
            an Arrow stream or an iterable of tables is written as it is read, in bounded memory.
        sink: A path, a URL, a binary file object, a `BufferSink` or a `NullSink`.
        compression: `"snappy"`, `"zstd"`, `"lz4"`, `"gzip"`, `"brotli"` or `"none"`, or a dict of those by column.
        engine: Who encodes. `"auto"` takes the GPU for data that is there, and for much data on the host.
            `"gpu"` and `"cpu"` never fall back to each other.
        column_chunks_file_path: Recorded in the result's `to_arrow()`, for a `_metadata` file.
        filesystem: A file system of fsspec or pyarrow, in which `sink` is a path.
        storage_options: The credentials and settings for a URL.
        progress: Whether a long write shows a bar. None does so in a terminal or a notebook.
        **options: These, which mean what they do in pyarrow.

            - `compression_level`: For zstd, gzip or brotli, or a dict by column. Host threads then compress.
            - `row_group_size`: The rows in a row group. By default one ends at 1 Mi rows or 256 MiB.
            - `data_page_size=1 << 20`, `max_rows_per_page=20_000`: Where a page ends.
            - `use_dictionary=True`: Or a list of columns. `dictionary_pagesize_limit=1 << 20` bounds one.
            - `column_encoding`: An encoding's name, or a dict by column, for columns without a dictionary.
            - `use_byte_stream_split=False`: Or a list of columns.
            - `data_page_version="1.0"`: Or `"2.0"`.
            - `write_statistics=True`: Or a list of columns. `write_page_index=True` adds them for each page.
            - `write_page_checksum=False`: Whether each page gets a CRC.
            - `bloom_filter_options`: A dict by column of True, or of a dict with `ndv` and `fpp`.
            - `sorting_columns`: Recorded, and not checked.
            - `store_schema=True`, `store_decimal_as_integer=False`.
            - `coerce_timestamps`: `"ms"` or `"us"`. A loss is an error, unless `allow_truncated_timestamps=True`.
            - `use_deprecated_int96_timestamps=False`: Whether timestamps are stored as INT96.
            - `flavor`: `"spark"` stores INT96, and replaces the characters that Spark refuses in column names.
            - `version="2.6"`: `"2.4"` has no nanoseconds, and `"1.0"` no unsigned 32-bit integers either.

    Raises:
        UnsupportedError: Parquet has no type for a column. Like a wrong option, it is found before the sink is opened.

    >>> table = wq.read_parquet("sales.parquet")
    >>> wq.write_parquet(table, "copy.parquet", compression="zstd").num_rows
    3
    """
    start = perf_counter()
    chunks_path = _optional_path(column_chunks_file_path)
    with Input(data) as batches:
        if batches.like is None:
            raise ValueError("data has no tables, so the file's columns are unknown; use a ParquetWriter with a schema")
        plan = make_plan(batches.like, compression, engine, options)
        output = open_sink(plan, sink, filesystem, storage_options)
        try:
            if batches.is_stream:
                from warpquet._writing.streaming import SingleFile, StreamSettings, write_stream

                write_stream(plan, batches.like, batches, SingleFile(output.writer), StreamSettings(), progress)
            else:
                output.writer.write(batches, _num_rows(data), True, progress)
        except BaseException:
            discard_own(output)
            raise
    return publish(output, chunks_path, progress, start)


class ParquetWriter:
    """Writes a file piece by piece, and merges small pieces into full row groups.

    The file appears when it is closed. An exception inside `with` discards it.

    Args:
        sink: As for `write_parquet`, whose other arguments are taken too.
        schema: A `pyarrow.Schema`, or anything else with `__arrow_c_schema__`.

    Attributes:
        schema: As a `pyarrow.Schema`.
        metadata: None until the file is closed.

    >>> with wq.ParquetWriter("parts.parquet", pa.schema({"a": pa.int64()})) as writer:
    ...     for part in range(3):
    ...         writer.write(pa.table({"a": [part]}))
    >>> writer.metadata.num_rows, writer.metadata.num_row_groups
    (3, 1)
    """

    __module__ = "warpquet"
    _output: Output | None = None
    _was_given_up = False

    def __init__(
        self,
        sink: Sink,
        schema: pyarrow.Schema,
        *,
        compression: Compression = "snappy",
        engine: Engine = "auto",
        column_chunks_file_path: str | os.PathLike[str] | None = None,
        filesystem: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        import pyarrow

        self.schema = pyarrow.schema(schema)
        self.metadata: FileMetadata | None = None
        self._chunks_path = _optional_path(column_chunks_file_path)
        self._progress = progress
        self._seconds = 0.0
        self._writing_threads: set[int] = set()
        empty = next(native_batches(pyarrow.RecordBatchReader.from_batches(self.schema, [])))
        self._output = open_sink(make_plan(empty, compression, engine, options), sink, filesystem, storage_options)

    def write(self, data: Any) -> None:
        """Add rows. `data` is whatever `write_parquet` takes, and is free again when the call returns.

        Data with other columns or types, or with a null in a required column, is refused, and the writer goes on.
        A failure of the write itself discards the file.

        >>> with wq.ParquetWriter("twice.parquet", pq.read_schema("sales.parquet")) as writer:
        ...     writer.write(wq.read_parquet("sales.parquet"))
        ...     writer.write(pq.read_table("sales.parquet"))
        """
        self._refuse_a_nested_call()
        output = self._open_output()
        start = perf_counter()
        try:
            self._writing_threads.add(get_ident())
            with Input(data) as batches:
                output.writer.write(batches, _num_rows(data), False, self._progress)
        except BaseException:
            if output.writer.is_closed():
                self._output = None
                discard_own(output)
            raise
        finally:
            self._writing_threads.discard(get_ident())
        self._seconds += perf_counter() - start

    @property
    def file_bytes(self) -> int:
        """The bytes written so far. They do not include the rows that wait for their row group to fill up.

        >>> with wq.ParquetWriter("a.parquet", pa.schema({"a": pa.int64()}), row_group_size=2) as writer:
        ...     writer.write(pa.table({"a": [1, 2]}))
        ...     so_far = writer.file_bytes
        >>> 0 < so_far < writer.file_bytes == writer.metadata.file_bytes
        True
        """
        return self.metadata.file_bytes if self.metadata else self._open_output().writer.file_bytes()

    def close(self) -> FileMetadata:
        """Finish the file, and return `metadata`. A second call does nothing more.

        >>> wq.ParquetWriter("empty.parquet", pa.schema({"a": pa.int64()})).close().num_rows
        0
        """
        self._refuse_a_nested_call()
        if self.metadata is None:
            output, self._output = self._open_output(), None
            start = perf_counter() - self._seconds
            self.metadata = publish(output, self._chunks_path, self._progress, start)
        return self.metadata

    def discard(self) -> None:
        """Give the file up, unless it is closed. A path keeps what it had.

        >>> wq.ParquetWriter("sales.parquet", pa.schema({"a": pa.int64()})).discard()
        >>> wq.read_parquet("sales.parquet").num_rows
        3
        """
        self._refuse_a_nested_call()
        output, self._output = self._output, None
        self._was_given_up = True
        if output is not None:
            discard_own(output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.discard()
        elif self._output is not None and self._output.writer.is_inherited():
            self._output = None
        elif not self._was_given_up:
            self.close()

    def __del__(self) -> None:
        if self._output is not None and not self._output.writer.is_inherited():
            self.discard()
            warnings.warn("a ParquetWriter was never closed, so its file is discarded", RuntimeWarning, stacklevel=1)

    def _refuse_a_nested_call(self) -> None:
        """It would wait for ever for the `write` that it is part of."""
        if get_ident() in self._writing_threads:
            raise ValueError(
                "the writer is in the middle of a write, so its data, its sink or a signal handler cannot call it"
            )

    def _open_output(self) -> Output:
        if self._output is None:
            raise ValueError("the writer is closed" if self.metadata else "the writer has discarded its file")
        return self._output


def make_plan(like: _native.Table, compression: Compression, engine: Engine, options: Options) -> _native.WritePlan:
    given: dict[str, Any] = {**options}
    listed = {name: list(value) if hasattr(value, "__next__") else value for name, value in given.items()}
    keywords = {**listed, "compression": compression, "engine": engine}
    return _native.WritePlan(like, keywords, tuning.row_group_bytes, tuning.round_bytes)


def _optional_path(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else os.fsdecode(path)


def _num_rows(data: Any) -> int | None:
    """For the progress bar. `len` would run a lazy query."""
    num_rows = data.num_rows if hasattr(type(data), "num_rows") else None
    return num_rows if isinstance(num_rows, int) else None
