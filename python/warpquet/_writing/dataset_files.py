"""The files that one call adds to a folder, and what becomes of those that were there."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING

from warpquet._table import Table
from warpquet._writing.hive import folder_names
from warpquet._writing.outputs import discard_own, publish
from warpquet._writing.sinks import open_path

if TYPE_CHECKING:
    import pyarrow

    from warpquet import _native
    from warpquet._writing.hive import Folder
    from warpquet._writing.metadata import FileMetadata
    from warpquet._writing.outputs import Output


@dataclass
class _Partition:
    # Relative to the root, with a slash at its end.
    folder: str
    # What the folder held before this call. It is listed when the first file is opened.
    old_entries: set[str] | None = None
    listing: threading.Lock = field(default_factory=threading.Lock)


@dataclass
class _File:
    # Relative to the root.
    path: str
    output: Output | None
    start: float
    replaces_a_file: bool
    metadata: FileMetadata | None = None


class DatasetFiles:
    """The `Files` of a hive folder.

    If the input `is_stream`, it may come from a file that is to be replaced. So replacements wait for `finish`.
    Unless it `lists_folders`, they are taken for empty.
    """

    def __init__(
        self, root: Folder, plan: _native.WritePlan, template: str, has_keys: bool, is_stream: bool, lists_folders: bool
    ) -> None:
        self._root = root
        self._plan = plan
        self._template = template
        self._is_stream = is_stream
        self._lists_folders = lists_folders
        self._partitions = [] if has_keys else [_Partition("")]
        self._key_types: list[pyarrow.DataType] = []
        self._by_folder: dict[str, int] = {}
        self._files: dict[tuple[int, int], _File] = {}

    def partitions_of(self, keys: _native.Table) -> list[int]:
        values = Table(keys).to_arrow()
        folders, self._key_types = folder_names(values), values.schema.types
        for folder in folders:
            if self._by_folder.setdefault(folder, len(self._partitions)) == len(self._partitions):
                self._partitions.append(_Partition(folder))
        return [self._by_folder[folder] for folder in folders]

    def open(self, partition: int, number: int) -> _native.Writer:
        start = perf_counter()
        place = self._partitions[partition]
        with place.listing:
            if place.old_entries is None:
                place.old_entries = set(self._root.entries(place.folder) if self._lists_folders else ())
                self._root.make(place.folder)
        path = place.folder + self._template.replace("{i}", str(number))
        output = open_path(self._plan, self._root.store, self._root.prefix + path)
        self._files[partition, number] = _File(path, output, start, path in place.old_entries)
        return output.writer

    def close(self, partition: int, number: int) -> None:
        file = self._files[partition, number]
        if not (file.replaces_a_file and self._is_stream):
            _publish(file)

    def finish(self) -> list[FileMetadata]:
        """Publishes what has waited. Once an old file is gone its rows are only in the new ones, so all are tried."""
        files = [self._files[key] for key in sorted(self._files)]
        errors = []
        for file in files:
            try:
                _publish(file)
            except BaseException as error:
                errors.append(error)
        if errors:
            raise errors[0]
        written = [file.metadata for file in files if file.metadata]
        for metadata in written:
            metadata._key_types = self._key_types
        return written

    def discard(self, keeps_whole_files: bool) -> None:
        """The error that led here is the one to report."""
        for file in self._files.values():
            if file.output is not None:
                discard_own(file.output)
        if not keeps_whole_files:
            with suppress(OSError):
                self._root.remove(
                    [file.path for file in self._files.values() if file.metadata and not file.replaces_a_file]
                )
            # A second try with `existing_data_behavior="error"` would refuse a root that holds them.
            for partition in self._partitions:
                if partition.old_entries == set():
                    self._root.remove_if_empty(partition.folder)

    def superseded_entries(self) -> set[str]:
        """What else was in the folders that have got a file."""
        old = {entry for partition in self._partitions for entry in partition.old_entries or ()}
        return old - {file.path for file in self._files.values()}


def _publish(file: _File) -> None:
    output, file.output = file.output, None
    if output is not None:
        file.metadata = publish(output, file.path, False, file.start)
