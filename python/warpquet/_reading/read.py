"""`read_parquet` and `scan_parquet`. A read of nothing but stored columns goes straight to the extension."""

from __future__ import annotations

from warpquet import _native
from warpquet._arguments import name_list
from warpquet._process import device_name
from warpquet._reading.options import for_files, read_options
from warpquet._scan import Scan
from warpquet._sources.files import is_collection, list_files
from warpquet._sources.table_folders import warn_of_local_table
from warpquet._table import Table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any, Literal

    import pyarrow

    from warpquet._process import Device
    from warpquet._reading.dataset import FileFinder
    from warpquet._reading.decryption import Decryption
    from warpquet._reading.filters import Filters
    from warpquet._sources.files import Source


def read_parquet(
    source: Source | Iterable[Source],
    *,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    row_groups: Iterable[int] | Iterable[Iterable[int]] | None = None,
    skip_rows: int | None = None,
    nrows: int | None = None,
    device: Device = None,
    engine: Literal["auto", "gpu", "cpu"] = "auto",
    schema: pyarrow.Schema | None = None,
    partitioning: Any = "hive",
    missing_columns: Literal["raise", "insert"] = "raise",
    row_index_name: str | None = None,
    include_file_paths: str | None = None,
    read_dictionary: Iterable[str] | None = None,
    use_pandas_metadata: bool = False,
    coerce_int96_timestamp_unit: Literal["s", "ms", "us", "ns"] | None = None,
    page_checksum_verification: bool = False,
    filesystem: Any = None,
    storage_options: dict[str, Any] | None = None,
    decryption: Decryption | None = None,
    progress: bool | None = None,
    use_threads: bool = True,
    memory_map: bool = False,
) -> Table:
    """Read Parquet into a `Table`, with the values and types that pyarrow gives.

    Args:
        source: A path, a folder, a glob, a URL, bytes, a binary file object, or a list of those.
        columns: Names, in the order wanted. `"a.b"` selects inside a struct.
        filters: A list of `(column, operator, value)` that a row must all pass, or a list of such lists, of which it
            must pass one. The operators are `==`, `!=`, `<`, `<=`, `>`, `>=`, `in`, `not in`, `is null` and
            `is not null`. Or any `pyarrow.compute.Expression`.
        row_groups: Indices for one file, or a list of them for each file.
        skip_rows: How many rows to pass over, before any filter.
        nrows: How many rows to read at most, before any filter.
        device: Where the result lives: `"cuda"`, `"cuda:1"`, `1`, a `torch.device` or `"cpu"`.
            None is the current GPU, or the CPU on a machine without one.
        engine: Who decodes. `"auto"` is the fastest mix that ends on `device`.
            `"gpu"` and `"cpu"` never fall back to each other.
        schema: The columns and types of the result. A column that a file lacks is null there.
        partitioning: How folders' names give columns: `"hive"` for `key=value`, a list of names for bare values,
            a `pyarrow.dataset.Partitioning`, or None.
        missing_columns: Whether a column that only some files have is an error, or is null in the others.
        row_index_name: Adds a first column with each row's position in the files.
        include_file_paths: Adds a last column of this name with each row's file.
        read_dictionary: Paths of string or binary columns to read as dictionary codes.
        use_pandas_metadata: Whether a stored pandas index is read along with `columns`.
        coerce_int96_timestamp_unit: The unit of INT96 timestamps. The default is nanoseconds.
        page_checksum_verification: Whether to check the CRC of each page that has one.
        filesystem: An fsspec or pyarrow filesystem that holds the paths.
        storage_options: The credentials and settings for a URL.
        decryption: The keys of encrypted files.
        progress: Whether a long read shows a bar. None shows it in a terminal or a notebook.
        use_threads: Accepted as pyarrow's keyword, with no effect. A read uses the cores that the process may use.
        memory_map: Accepted as pyarrow's keyword, with no effect.

    Raises:
        CorruptFileError: The input is damaged, or is not Parquet.
        SchemaError: The files' columns cannot be merged.
        DecryptionError: A key is wrong or missing, or an encrypted file has been changed.
        UnsupportedError: It is encrypted and `decryption` is None, or it is compressed with LZO.
        OutOfMemoryError: The result does not fit.
        DeviceError: A GPU was asked for, and there is none that works.

    Example:
        >>> wq.read_parquet("sales.parquet", columns=["price"], filters=[("year", ">=", 2024)]).to_arrow().to_pydict()
        {'price': [2.5, 4.0]}
    """
    start = _native.unreported_traffic()
    find_files = _file_finder(source, filesystem, storage_options, lasting=False)
    names = None if columns is None else name_list(columns, "columns")
    groups = None if row_groups is None else _per_file(row_groups)
    options = read_options(
        read_dictionary=read_dictionary,
        int96_unit=coerce_int96_timestamp_unit,
        verify_checksums=page_checksum_verification,
        allows_empty_files=_is_path(source),
        decryption=decryption,
    )
    if (
        (filters is None and schema is None and skip_rows is None and nrows is None)
        and (row_index_name is None and include_file_paths is None)
        and missing_columns == "raise"
        and (names is None or not use_pandas_metadata)
        and (partitioning is None or (type(partitioning) is str and partitioning == "hive"))
    ):
        files = find_files(None)
        if partitioning is None or not _has_keys(files):
            native, stats = _native.read(
                files,
                options=for_files(options, files),
                columns=names,
                row_groups=groups,
                device=device_name(device),
                engine=engine,
                shows_bar=progress,
            )
            return Table(native, stats._since(start))
        find_files = lambda _: files  # noqa: E731

    from warpquet._reading.dataset import open_dataset

    view = open_dataset(
        find_files,
        options=options,
        columns=names,
        filters=filters,
        row_groups=groups,
        skip_rows=skip_rows,
        nrows=nrows,
        schema=schema,
        partitioning=partitioning,
        missing_columns=missing_columns,
        row_index_name=row_index_name,
        include_file_paths=include_file_paths,
        use_pandas_metadata=use_pandas_metadata,
    )
    table = Scan(view, device_name(device), engine, progress).read()
    return Table(table._native, table.stats._since(start))


def scan_parquet(
    source: Source | Iterable[Source],
    *,
    columns: Iterable[str] | None = None,
    filters: Filters | None = None,
    row_groups: Iterable[int] | Iterable[Iterable[int]] | None = None,
    skip_rows: int | None = None,
    nrows: int | None = None,
    device: Device = None,
    engine: Literal["auto", "gpu", "cpu"] = "auto",
    schema: pyarrow.Schema | None = None,
    partitioning: Any = "hive",
    missing_columns: Literal["raise", "insert"] = "raise",
    row_index_name: str | None = None,
    include_file_paths: str | None = None,
    read_dictionary: Iterable[str] | None = None,
    use_pandas_metadata: bool = False,
    coerce_int96_timestamp_unit: Literal["s", "ms", "us", "ns"] | None = None,
    page_checksum_verification: bool = False,
    filesystem: Any = None,
    storage_options: dict[str, Any] | None = None,
    decryption: Decryption | None = None,
    progress: bool | None = None,
    use_threads: bool = True,
    memory_map: bool = False,
) -> Scan:
    """Read the footers, and give a `Scan` that reads the rest later. The arguments are those of `read_parquet`.

    It touches no GPU, so the process may still fork.

    Example:
        >>> scan = wq.scan_parquet("sales.parquet")
        >>> [batch.num_rows for batch in scan.batches(2)]
        [2, 1]
    """
    from warpquet._reading.dataset import open_dataset

    _native.check_target(device_name(device), engine)
    find_files = _file_finder(source, filesystem, storage_options, lasting=True)
    options = read_options(
        read_dictionary=read_dictionary,
        int96_unit=coerce_int96_timestamp_unit,
        verify_checksums=page_checksum_verification,
        allows_empty_files=_is_path(source),
        decryption=decryption,
    )
    view = open_dataset(
        find_files,
        options=options,
        columns=None if columns is None else name_list(columns, "columns"),
        filters=filters,
        row_groups=None if row_groups is None else _per_file(row_groups),
        skip_rows=skip_rows,
        nrows=nrows,
        schema=schema,
        partitioning=partitioning,
        missing_columns=missing_columns,
        row_index_name=row_index_name,
        include_file_paths=include_file_paths,
        use_pandas_metadata=use_pandas_metadata,
    )
    return Scan(view, device_name(device), engine, progress)


def _is_path(source: Any) -> bool:
    """The files below a path are found by a listing, and those of a list are named one by one."""
    return isinstance(source, str) or hasattr(source, "__fspath__")


def _file_finder(source: Any, filesystem: Any, storage_options: dict[str, Any] | None, lasting: bool) -> FileFinder:
    if _is_path(source):
        if filesystem is None:
            warn_of_local_table(source)
    elif is_collection(source):
        source = list(source)
    return lambda keeps: list_files(source, filesystem, storage_options, lasting, keeps)


def _has_keys(files: list[_native.File]) -> bool:
    return "=" in "".join([file.partition_path for file in files])


def _per_file(row_groups: Any) -> list[list[int]]:
    items = list(row_groups)
    return [list(indices) for indices in items] if any(hasattr(item, "__iter__") for item in items) else [items]
