"""A `Scan` that is written into the folder which it reads."""

from __future__ import annotations

import re
from itertools import compress
from typing import TYPE_CHECKING

from warpquet import _native
from warpquet._errors import warn
from warpquet._reading.partitions import Partitioning
from warpquet._sources.patterns import is_visible_path
from warpquet._sources.table_folders import DELTA_LOG
from warpquet._writing.hive import key_of, with_parents
from warpquet._writing.own_files import paths_within
from warpquet._writing.padded_keys import text_taken_for_a_number

if TYPE_CHECKING:
    from warpquet._scan import Scan
    from warpquet._writing.hive import Folder
    from warpquet._writing.metadata import FileMetadata

# They describe a folder's old files as a whole.
MARKERS = ("_SUCCESS", "_metadata", "_common_metadata", "_spark_metadata")
# Hadoop's checksum of a file, and the keys of an encrypted one.
COMPANION = re.compile(r"\.(.+)\.crc|_KEY_MATERIAL_FOR_(.+)\.json")


class Rewrite:
    """The files of a scan that lie below the root, by their paths within it. Most writes have none."""

    def __init__(self, scan: Scan, root: Folder, keys: list[str]) -> None:
        self._view, self._root, self._keys = scan._view, root, keys
        paths = paths_within(root, self._view.dataset.files + self._view.dataset.unopened)
        self._read = {file: paths[file] for file in scan.files if file in paths}
        # These include the files whose statistics rule out all their rows.
        self._opened = {*self._read.values(), *self._passing_by_keys(paths)} if paths else set()
        # Otherwise "delete_matching" replaces the root's files by those of another folder.
        self._replaces_own_files = any(self._has_same_keys(path) and is_visible_path(path) for path in paths.values())

    def check(self, template: str, deletes_matching: bool, limits_files: bool) -> None:
        """Refuses a write that could lose rows of the scan, and warns of one that leaves them in the root twice."""
        if deletes_matching and self._read and self._is_of_a_table():
            raise ValueError("root holds the Delta or Iceberg table that is being read, and would lose its files")
        if deletes_matching and self._replaces_own_files:
            self._check_replacement(template)
        own_name = re.compile(r"\d+".join(map(re.escape, template.split("{i}"))))
        named_alike = {
            file: name
            for file, path in self._read.items()
            if self._has_same_keys(path) and own_name.fullmatch(name := path.split("/", len(self._keys))[-1])
        }
        # One rename replaces a folder's only new file. A process that is killed between two would leave some rows in
        # neither old nor new files.
        if named_alike and (limits_files or self._is_a_part()):
            raise ValueError(
                f"basename_template could replace {min(named_alike)}, which is being read; to rewrite a folder, leave "
                'basename_template out and pass existing_data_behavior="delete_matching"'
            )
        staying = [
            file
            for file, path in self._read.items()
            if is_visible_path(path)
            and not (deletes_matching and self._has_same_keys(path))
            and named_alike.get(file) != template.replace("{i}", "0")
        ]
        if staying:
            advice = (
                '"delete_matching" empties only folders that get a new file, and those are partitioned by '
                f"{self._keys}; write to another root, or delete the scan's files afterwards"
                if deletes_matching
                else 'to replace them, pass existing_data_behavior="delete_matching"'
            )
            warn(f"root will hold rows twice, since files that are being read stay, such as {staying[0]}; {advice}")

    def emptied_folders(self, files: list[FileMetadata], doomed: set[str]) -> set[str]:
        """The folders whose rows have gone to others, because their names are not those that the keys give."""
        own = {
            self._folder_of(path) for path in self._read.values() if self._has_same_keys(path) and is_visible_path(path)
        }
        new = {self._folder_of(str(file._chunks_path)) for file in files}
        # On some file systems, names that differ only in case are one folder.
        new_files = {str(file._chunks_path).lower() for file in files}
        others = own - new - doomed - {""}
        left = {folder for folder in others if new_files.isdisjoint(map(str.lower, self._root.entries(folder + "/")))}
        if not self._view.plan.filters_rows:
            return left
        # No row of such a folder may have passed the filter, and then it has to stay.
        if left and not new <= own:
            warn(f"root may hold rows twice, since {min(left)} stays and some rows went to a folder with a new name")
        return set()

    def without_unread(self, doomed: set[str]) -> set[str]:
        """Spares the files and folders that the scan does not know, such as one that has arrived since.

        Their rows are in no new file. A folder that holds some of the scan's files gives way to its entries.
        """
        if not self._replaces_own_files:
            return doomed
        holders = with_parents(filter(is_visible_path, self._opened))

        def removable(entry: str) -> set[str]:
            if entry in holders:
                entries = set(self._root.entries(entry + "/"))
                inside = {path for own in entries for path in removable(own)}
                return {entry} if inside == entries else inside
            return {entry} if self._is_superseded(entry) else set()

        return {path for entry in doomed for path in removable(entry)}

    def _is_superseded(self, entry: str) -> bool:
        """Other hidden entries stay, since they may be the unfinished files of a writer that is still running."""
        folder, slash, name = entry.rpartition("/")
        if companion := COMPANION.fullmatch(name):
            return self._is_superseded(folder + slash + (companion[1] or companion[2]))
        return entry in self._opened or name in MARKERS

    def _passing_by_keys(self, paths: dict[str, str]) -> list[str]:
        """`Scan.filter` comes after the files were opened, and must leave the same ones alone as `filters` does."""
        dataset, filter = self._view.dataset, self._view.filter
        passes = [True] * len(dataset.files) if filter is None else dataset.native.files_that_may_pass(filter)
        # A file without bytes is one that another program has only begun.
        files = zip(dataset.files, dataset.native.file_sizes(), passes, strict=True)
        passing = [paths[file.name] for file, size, may_pass in files if size and may_pass and file.name in paths]
        if filter is None:
            return passing
        # The dataset does not take a key from the folders if the files store it.
        folders = [path.rpartition("/")[0] for path in passing]
        passes = _native.folders_that_may_pass(
            folders, partitioning=Partitioning("hive"), fixed=dataset.fixed, filter=filter
        )
        return list(compress(passing, passes))

    def _check_replacement(self, template: str) -> None:
        if self._is_a_part():
            raise ValueError(
                'the scan has only a part of its files\' rows, as a shard has, and "delete_matching" would delete the '
                "others; rewrite a scan of whole files, or write to another root"
            )
        if not is_visible_path(template):
            raise ValueError(f"basename_template {template!r} would replace the files by hidden ones")
        if folder := text_taken_for_a_number(self._view.dataset, self._read.values(), self._root):
            raise ValueError(
                f"the scan takes {folder} for a number, but the folders beside it hold text, so it would get another "
                "name; give the key the type string, by the scan's partitioning or schema"
            )
        if self._view.dataset.options["keys"] is not None:
            warn("the files that replace those of the scan are not encrypted, since warpquet writes no encrypted files")

    def _folder_of(self, path: str) -> str:
        """The file's folder at the depth of the written keys."""
        return "/".join(path.split("/")[: len(self._keys)])

    def _has_same_keys(self, path: str) -> bool:
        folders = path.split("/")[:-1]
        return [key_of(folder) for folder in folders[: len(self._keys)]] == self._keys

    def _is_of_a_table(self) -> bool:
        fixed = self._view.dataset.fixed
        return bool(fixed and fixed.identities) or DELTA_LOG in self._root.entries("")

    def _is_a_part(self) -> bool:
        """Whether anything but its filter has narrowed the scan's rows."""
        view, dataset = self._view, self._view.dataset
        return (
            view.plan.num_rows < dataset.view(dataset.native.rows(None), view.columns, view.filter, True).plan.num_rows
        )
