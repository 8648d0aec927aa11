"""`write_to_dataset`."""

from __future__ import annotations

import os

from warpquet import _native
from warpquet._arguments import name_list, whole_number
from warpquet._scan import Scan
from warpquet._sources.files import locate
from warpquet._writing.inputs import Batch, Input
from warpquet._writing.write import make_plan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from typing import Any, Literal, TypeAlias, Unpack

    from warpquet._writing.hive import Folder
    from warpquet._writing.metadata import FileMetadata
    from warpquet._writing.write import Compression, Engine, Options

    Behavior: TypeAlias = Literal["overwrite_or_ignore", "error", "delete_matching"]

BEHAVIORS = ("overwrite_or_ignore", "error", "delete_matching")
COLUMN_LISTS = ("use_dictionary", "use_byte_stream_split", "write_statistics")
MOST_OPEN_LOCAL_FILES = 512
# An open upload holds up to a part of several MiB.
MOST_OPEN_UPLOADS = 128


def write_to_dataset(
    data: Any,
    root: str | os.PathLike[str],
    partition_cols: Iterable[str] | None = None,
    *,
    basename_template: str | None = None,
    existing_data_behavior: Behavior | None = None,
    max_partitions: int = 1024,
    max_rows_per_file: int | None = None,
    max_file_bytes: int | None = None,
    max_open_files: int | None = None,
    use_threads: bool | None = None,
    compression: Compression = "snappy",
    engine: Engine = "auto",
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    **options: Unpack[Options],
) -> list[FileMetadata]:
    """Write a folder such as `root/year=2024/` for each combination of the partition columns' values.

    A `Scan`, an Arrow stream or an iterable of tables is written as it is read, in bounded memory. Rows keep their
    order within a folder. If the call fails, it removes the files that it has added.

    Args:
        data: As for `write_parquet`, whose other arguments are taken too.
        root: A path or a URL. It is created if need be.
        partition_cols: The columns that name the folders. The files do not hold them.
        basename_template: The files' name, in which `{i}` becomes a number. By default it is unique to the call.
        existing_data_behavior: `"overwrite_or_ignore"`, the default, replaces only files of the same name. `"error"`
            refuses a root that is not empty. `"delete_matching"` removes all else from each folder that gets a file,
            once all files are written. If a `Scan` reads that folder, files that the scan does not know stay.
        max_partitions: More are refused, since they are most often a mistake.
        max_rows_per_file: A folder's next file starts after this many rows. None or 0 is no limit.
        max_file_bytes: No file of more than one row is larger. The next one starts within 10% of this size.
        max_open_files: Beyond this many, the least recently used file is closed, and its folder's later rows start
            another. The default is 512 or half the process's limit, and 128 in a store.
        use_threads: Is accepted as pyarrow's keyword, and changes nothing.

    Returns:
        The files, folder by folder in the order of the first rows. Each one's `to_arrow()` has its path below `root`.

    >>> table = wq.read_parquet("sales.parquet")
    >>> wq.write_to_dataset(table, "sales", ["year"], basename_template="{i}.parquet")[0].path
    'sales/year=2023/0.parquet'
    """
    from warpquet._writing.rewriting import Rewrite

    template = f"{os.urandom(16).hex()}-{{i}}.parquet" if basename_template is None else basename_template
    if not isinstance(template, str) or template.count("{i}") != 1 or "/" in template:
        raise ValueError(f"basename_template must hold {{i}} once, and no slash, unlike {template!r}")
    folder = open_root(root, filesystem, storage_options, existing_data_behavior)
    keys = [] if partition_cols is None else name_list(partition_cols, "partition_cols")
    deletes_matching = existing_data_behavior == "delete_matching"
    if rewrite := Rewrite(data, folder, keys) if isinstance(data, Scan) else None:
        rewrite.check(template, deletes_matching, bool(max_rows_per_file or max_file_bytes))
    files, superseded = write_files(
        data,
        folder,
        keys,
        template,
        is_one_of_many=False,
        # A store's listing takes a request for each 1,000 old files, and a permission that a writer may lack.
        lists_folders=deletes_matching or basename_template is not None or folder.store is None,
        max_partitions=max_partitions,
        max_rows_per_file=max_rows_per_file,
        max_file_bytes=max_file_bytes,
        max_open_files=max_open_files,
        compression=compression,
        engine=engine,
        progress=progress,
        **options,
    )
    if deletes_matching:
        try:
            doomed = superseded | folder.spelled_otherwise(files)
            if rewrite:
                doomed = rewrite.without_unread(doomed | rewrite.emptied_folders(files, doomed))
            folder.remove(doomed)
        except OSError as error:
            error.add_note(
                "All new files are in place, but old ones could not be deleted and are still read with them."
            )
            raise
    return files


def open_root(root: str | os.PathLike[str], filesystem: Any, storage_options: Any, behavior: Behavior | None) -> Folder:
    from warpquet._writing.hive import Folder

    if behavior not in (None, *BEHAVIORS):
        raise ValueError(f"existing_data_behavior must be one of {BEHAVIORS}, not {behavior!r}")
    folder = Folder(*locate(root, filesystem, storage_options))
    # A store lets a folder have an object's name, and readers then see only the object.
    if behavior in ("error", "delete_matching") and folder.store and folder.store.has_object(folder.prefix[:-1]):
        raise ValueError("root is a file, which would hide a folder of its name; delete it, or choose another root")
    if behavior == "error" and folder.entries(""):
        raise ValueError('root is not empty, and existing_data_behavior is "error"')
    return folder


def write_files(
    data: Any,
    root: Folder,
    keys: list[str],
    template: str,
    *,
    is_one_of_many: bool,
    lists_folders: bool,
    max_partitions: int = 1024,
    max_rows_per_file: int | None = None,
    max_file_bytes: int | None = None,
    max_open_files: int | None = None,
    compression: Compression = "snappy",
    engine: Engine = "auto",
    progress: bool | None = False,
    **options: Unpack[Options],
) -> tuple[list[FileMetadata], set[str]]:
    """The new files, and what else their folders held if the call `lists_folders`.

    A call that `is_one_of_many` tasks keeps its whole files after a failure, and never writes a file without rows.
    """
    from warpquet._writing.dataset_files import DatasetFiles
    from warpquet._writing.streaming import StreamSettings, write_stream

    # The other half of the process's descriptors is for the files that are read, and for the caller.
    most_local_files = min(MOST_OPEN_LOCAL_FILES, os.sysconf("SC_OPEN_MAX") // 2)
    usual_open_files = most_local_files if root.store is None else MOST_OPEN_UPLOADS
    settings = StreamSettings(
        max_rows_per_file=whole_number(max_rows_per_file, "max_rows_per_file", 1) if max_rows_per_file else None,
        max_file_bytes=None if max_file_bytes is None else whole_number(max_file_bytes, "max_file_bytes", 1),
        max_open_files=whole_number(
            usual_open_files if max_open_files is None else max_open_files, "max_open_files", 1
        ),
        max_partitions=whole_number(max_partitions, "max_partitions", 1),
    )
    with Input(data) as batches:
        if (like := batches.like) is None:
            return [], set()
        settings.keys, stored = _positions(like.column_names, keys)
        if settings.keys or max_rows_per_file or max_file_bytes or batches.is_stream or is_one_of_many:
            like = like.without_range_index()
        for_files: Any = _without_keys({**options, "compression": compression}, keys)
        plan = make_plan(like.select(stored), for_files.pop("compression"), engine, for_files)
        files = DatasetFiles(root, plan, template, bool(settings.keys), batches.is_stream, lists_folders)
        tables = [] if batches.is_stream else [batch.table for batch in batches]
        source = batches if batches.is_stream else _in_memory(tables, is_joined=bool(settings.keys))
        try:
            write_stream(plan, like, source, files, settings, progress)
        except BaseException:
            files.discard(keeps_whole_files=is_one_of_many)
            raise
    written = files.finish()
    if not written and not is_one_of_many:
        root.make("")
        # A file without rows lets the folder be read.
        if not settings.keys:
            files.open(0, 0)
            written = files.finish()
    return written, files.superseded_entries()


def _in_memory(tables: list[_native.Table], is_joined: bool) -> Iterator[Batch]:
    """As one batch, the rows fill the row groups and the files of one partition after the other."""
    num_rows, num_read = sum(table.num_rows for table in tables), 0
    for table in [_native.Table.concat(tables)] if is_joined else tables:
        num_read += table.num_rows
        yield Batch(table, num_read / max(1, num_rows))


def _without_keys(options: Mapping[str, Any], keys: list[str]) -> dict[str, Any]:
    """An option by column may name all columns of the data, though the files do not hold the keys."""

    def for_stored_columns(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {column: setting for column, setting in value.items() if column not in keys}
        lists_columns = name in COLUMN_LISTS and isinstance(value, list | tuple)
        return [column for column in value if column not in keys] if lists_columns else value

    return {name: for_stored_columns(name, value) for name, value in options.items()}


def _positions(names: list[str], wanted: list[str]) -> tuple[list[int], list[int]]:
    """Of the partition columns, and of the others."""
    for name in wanted:
        if name not in names:
            raise KeyError(f"partition_cols names {name!r}, which is not a column")
        if names.count(name) > 1 or wanted.count(name) > 1:
            raise ValueError(f"the partition column {name!r} occurs more than once")
    if wanted and len(wanted) == len(names):
        raise ValueError("partition_cols names every column, which leaves none for the files")
    return [names.index(name) for name in wanted], [at for at, name in enumerate(names) if name not in wanted]
