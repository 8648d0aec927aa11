"""Reads and writes Dask DataFrames, on the GPUs of a cluster's workers."""

from __future__ import annotations

import pickle
import uuid
import warnings
from typing import TYPE_CHECKING, Any, Literal

import numpy

from warpquet._arguments import name_list
from warpquet._handover.cudf import with_stored_index
from warpquet._handover.exports import empty_table
from warpquet._reading.read import scan_parquet
from warpquet._scan import Scan
from warpquet._table import index_columns
from warpquet._writing.dataset import write_to_dataset
from warpquet._writing.frames import FrameConverter, differing_types
from warpquet._writing.tasks import SharedWrite

if TYPE_CHECKING:
    import os
    from collections.abc import Iterable, Mapping, Sequence

    import dask.dataframe
    import pyarrow

    from warpquet._pushdown.dask_source import PushedFilter
    from warpquet._sources.files import Source
    from warpquet._writing.dataset import Behavior
    from warpquet._writing.metadata import FileMetadata

__all__ = ["read_parquet", "to_parquet"]


def read_parquet(
    source: Source | Sequence[Source] | Scan,
    *,
    backend: Literal["pandas", "cudf"] = "pandas",
    blocksize: int | str = "256 MiB",
    dtype_backend: Literal["pyarrow"] | None = None,
    **scan_options: Any,
) -> dask.dataframe.DataFrame:
    """A Dask DataFrame with one task for each part of `Scan.split`.

    A task reads only the columns that are used, and a selection such as `frame[frame["year"] > 2023]` becomes a filter.

    Args:
        source: As for `warpquet.read_parquet`, or a `Scan`. The workers must reach the files by the same names.
        backend: `"cudf"` keeps the partitions on the workers' GPUs, and needs dask-cudf.
        blocksize: The `target_bytes` of `Scan.split`.
        dtype_backend: `"pyarrow"` gives pandas Arrow's types, in which integers with nulls stay integers.
        scan_options: Those of `scan_parquet`, such as `columns`, `filters` and `storage_options`.

    >>> from warpquet.dask import read_parquet
    >>> float(read_parquet("sales.parquet", filters=[("year", ">", 2023)])["price"].sum().compute())
    6.5
    """
    from dask._collections import new_collection
    from dask.dataframe.utils import clear_known_categories, pyarrow_strings_enabled
    from dask.utils import parse_bytes

    from warpquet._pushdown.dask_source import ReadScan

    if backend not in ("pandas", "cudf"):
        raise ValueError(f'backend must be "pandas" or "cudf", not {backend!r}')
    if dtype_backend is not None and (dtype_backend, backend) != ("pyarrow", "pandas"):
        raise ValueError(f'dtype_backend must be None, or "pyarrow" with the pandas backend, not {dtype_backend!r}')
    if not isinstance(source, Scan):
        defaults: dict[str, Any] = {"use_pandas_metadata": True, "progress": False}
        source = scan_parquet(source, **defaults | scan_options)
    elif scan_options:
        raise TypeError(f"a Scan has its options already, and cannot take {', '.join(scan_options)}")
    reader = _Reader(source, backend, dtype_backend, pyarrow_strings_enabled())
    parts = [_Part(scan) for scan in source.split(parse_bytes(blocksize))]
    meta = clear_known_categories(reader.empty_frame(source))
    reader.labels = list(meta.columns)
    read = ReadScan(  # type: ignore[no-untyped-call]
        func=reader,
        iterables=[parts],
        columns=None,
        args=[],
        kwargs={},
        columns_arg_required=True,
        user_meta=meta,
        label="read-parquet",
    )
    frame: dask.dataframe.DataFrame = new_collection(read)
    return frame


def to_parquet(
    frame: dask.dataframe.DataFrame,
    root: str | os.PathLike[str],
    *,
    partition_on: str | Iterable[str] | None = None,
    write_index: bool | None = None,
    schema: pyarrow.Schema | Mapping[str, pyarrow.DataType] | None = None,
    existing_data_behavior: Behavior | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[FileMetadata]:
    """Compute a frame of pandas or cuDF partitions, and write it to a folder. Each worker writes its own partitions.

    A task that runs twice leaves its rows once. If the call fails, it removes the files that it has added.

    Args:
        frame: A Dask DataFrame, or one of dask-cudf.
        root: A path or a URL, which the workers and this process must all reach.
        partition_on: The columns that name hive folders, as `partition_cols` of `warpquet.write_to_dataset`.
        write_index: Whether the index is stored. None stores it if it has a name.
        schema: The types of some or all columns of pandas partitions. A column of Python objects otherwise gets the
            type that pyarrow infers for each partition, which is never a map.
        existing_data_behavior: As for `warpquet.write_to_dataset`. Old files are deleted once all tasks are done.
        filesystem: A file system of fsspec or pyarrow, in which `root` is a path.
        storage_options: The credentials and settings for a URL.
        options: The others of `warpquet.write_to_dataset`, such as `compression` and `max_file_bytes`, but not
            `basename_template`. The limits hold for each task.

    Returns:
        The files, in the order of the frame's partitions.

    >>> from warpquet.dask import read_parquet, to_parquet
    >>> files = to_parquet(read_parquet("sales.parquet"), "by_year", partition_on=["year"])
    >>> [file.num_rows for file in files]
    [1, 1, 1]
    """
    from dask.base import compute
    from dask.delayed import delayed

    keys = [partition_on] if isinstance(partition_on, str) else name_list(partition_on or [], "partition_on")
    has_index = any(name is not None for name in frame._meta.index.names) if write_index is None else write_index
    as_table = FrameConverter(has_index, schema)
    options.pop("use_threads", None)
    job = SharedWrite(root, keys, existing_data_behavior, filesystem, storage_options, options)
    # Wrong columns and options are refused here, before anything is computed.
    nothing = as_table(frame._meta)
    job.write(nothing, "check")
    partitions = frame.to_delayed()
    digits = len(str(len(partitions) - 1))
    write = delayed(_write_partition, pure=True)
    tasks = [write(job, part, f"{number:0{digits}}", as_table) for number, part in enumerate(partitions)]
    try:
        outcomes = compute(*tasks)
    except BaseException:
        job.discard()
        raise
    files = [file for of_task, _ in outcomes for file in of_task]
    job.finish(files)
    if differing := differing_types((types for of_task, types in outcomes if of_task), keys):
        warnings.warn(
            f"the partitions gave different types, which not every reader can merge: {differing}; "
            "pass schema= to give all files the same",
            stacklevel=2,
        )
    if files or keys:
        return files
    options |= {"existing_data_behavior": existing_data_behavior, "storage_options": storage_options}
    return write_to_dataset(nothing, root, filesystem=filesystem, **options)


def _write_partition(
    job: SharedWrite, partition: Any, task: str, as_table: FrameConverter
) -> tuple[list[FileMetadata], pyarrow.Schema | None]:
    """The files, and the types that were inferred for a pandas frame."""
    import pyarrow

    table = as_table(partition)
    return job.write(table, task), table.schema.remove_metadata() if isinstance(table, pyarrow.Table) else None


class _Part:
    """A scan stays pickled until its task runs, so the scheduler opens no file and prints no credential."""

    def __init__(self, scan: Scan) -> None:
        self.pickled = pickle.dumps(scan)
        # The footers do not tell how many rows pass a filter.
        self.num_rows = None if scan._view.plan.filters_rows else scan.num_rows
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


class _Reader:
    def __init__(self, scan: Scan, backend: str, dtype_backend: str | None, converts_strings: bool) -> None:
        index = index_columns((scan.schema.metadata or {}).get(b"pandas"))
        self._index = [name for name in scan.schema.names if name in index]
        self._names = [name for name in scan.schema.names if name not in index]
        self._schema = scan.schema
        self._backend = backend
        self._dtype_backend = dtype_backend
        self._converts_strings = converts_strings
        # What the frame calls each of `_names`. pandas' labels need not be strings.
        self.labels: list[Any] = []

    def empty_frame(self, scan: Scan) -> Any:
        if self._backend == "pandas":
            return self._to_pandas(empty_table(scan.schema))
        import dask_cudf  # type: ignore[import-not-found]  # noqa: F401

        return self._to_cudf(scan.head(0))

    def field(self, label: Any) -> pyarrow.Field:
        return self._schema.field(self._names[self.labels.index(label)])

    def __call__(self, part: _Part, columns: list[Any], pushed: PushedFilter | None = None) -> Any:
        """Dask narrows `columns` to those that its graph uses."""
        names = dict(zip(self.labels, self._names, strict=True))
        wanted = [names[label] for label in columns] + self._index
        scan = pickle.loads(part.pickled)
        if pushed is None or self._index:
            return self._read(scan._filter_shown(pushed and pushed.expression), wanted)
        # The rows keep the labels that they have without the filter, as they would if Dask applied it.
        whole = scan._resolved()
        passing = whole._filter_shown(pushed.expression)._resolved()
        frame = self._read(passing, wanted)
        ranks = numpy.frombuffer(passing._view.plan.ranks_within(whole._view.plan), numpy.int64)
        frame.index = self._range_index(whole).take(ranks)
        return frame

    def _read(self, scan: Scan, names: list[str]) -> Any:
        table = scan.select(names).read()
        return self._to_pandas(table.to_arrow()) if self._backend == "pandas" else self._to_cudf(table)

    def _range_index(self, scan: Scan) -> Any:
        """The range index of a scan that has no filter and stores no index column. No page is read for it."""
        if self._backend == "pandas":
            return self._read(scan, []).index
        import cudf

        return cudf.RangeIndex(scan.num_rows)

    @staticmethod
    def _to_cudf(table: Any) -> Any:
        return with_stored_index(table.to_cudf(), table.schema.pandas_metadata)

    def _to_pandas(self, table: Any) -> Any:
        return table.to_pandas(types_mapper=self._dtype if self._dtype_backend or self._converts_strings else None)

    def _dtype(self, kind: pyarrow.DataType) -> Any:
        """As in Dask's own reader. Its `ArrowStringConversion` would make text of every column of Python objects."""
        import pandas
        import pyarrow

        is_text = kind in (pyarrow.large_string(), pyarrow.string_view())
        if self._converts_strings and (is_text or (kind == pyarrow.string() and not self._dtype_backend)):
            return pandas.StringDtype("pyarrow")
        if not (self._dtype_backend or pyarrow.types.is_date(kind) or pyarrow.types.is_decimal(kind)):
            return None
        # pandas cannot select rows of views.
        if is_text:
            return pandas.ArrowDtype(pyarrow.large_string())
        return pandas.ArrowDtype(pyarrow.large_binary() if kind == pyarrow.binary_view() else kind)
