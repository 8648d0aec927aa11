"""One dataset that is written by many tasks, any of which may be run again.

A task's files have the same names in every run, so a second run replaces those of the first. A run that fails removes
no whole file, since another run may have written it. What no finished run has reported is removed at the end.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from warpquet._errors import warn
from warpquet._sources.files import locate
from warpquet._sources.patterns import is_visible_name
from warpquet._writing.dataset import open_root, write_files
from warpquet._writing.hive import Folder, key_of

if TYPE_CHECKING:
    from collections.abc import Iterator

    from warpquet._writing.dataset import Behavior
    from warpquet._writing.metadata import FileMetadata


class SharedWrite:
    """It is pickled for the tasks, and its `repr` shows no credentials."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        partition_cols: list[str],
        behavior: Behavior | None,
        filesystem: Any,
        storage_options: Any,
        options: dict[str, Any],
    ) -> None:
        folder = open_root(root, filesystem, storage_options, behavior)
        # The tasks may have another working directory.
        self._place = (
            (os.path.abspath(folder.prefix), None, None)
            if folder.store is None
            else (root, filesystem, storage_options)
        )
        self._partition_cols = partition_cols
        self._behavior = behavior
        self._options = options
        self.token = os.urandom(16).hex()

    def __dask_tokenize__(self) -> str:
        return self.token

    def write(self, data: Any, task: str) -> list[FileMetadata]:
        template = f"{self.token}-{task}-{{i}}.parquet"
        root, keys = self._root(), self._partition_cols
        return write_files(data, root, keys, template, is_one_of_many=True, lists_folders=False, **self._options)[0]

    def finish(self, files: list[FileMetadata]) -> None:
        """`files` are those of the one run of each task that counts."""
        root = self._root()
        root.make("")
        kept = {file._chunks_path or "" for file in files}
        replaced = {path[: path.rfind("/") + 1] for path in kept} if self._behavior == "delete_matching" else set()
        entries = ((folder, path) for folder, path in self._entries(root) if path not in kept)
        root.remove([path for folder, path in entries if folder in replaced or path.startswith(folder + self.token)])
        if replaced:
            root.remove(root.spelled_otherwise(files))
            self._warn_of_other_layouts(root)

    def discard(self) -> None:
        """The error that led here is the one to report."""
        with suppress(OSError):
            self.finish([])

    def _warn_of_other_layouts(self, root: Folder) -> None:
        """They may be the frame's own source, whose rows are then in the root twice."""
        own = "".join(self._partition_cols[:1])
        entries = (entry for entry in root.entries("") if own and is_visible_name(entry, True))
        if other := next((entry for entry in entries if key_of(entry) != own), None):
            warn(f'{other} stays in the root, since "delete_matching" empties only folders that get a new file')

    def _root(self) -> Folder:
        return Folder(*locate(*self._place))

    def _entries(self, root: Folder) -> Iterator[tuple[str, str]]:
        """Each folder at the depth of the files, with each of its entries."""
        from concurrent.futures import ThreadPoolExecutor

        def entries(folder: str) -> list[str]:
            with suppress(NotADirectoryError):
                return root.entries(folder)
            return []

        folders = [""]
        # A store takes tens of milliseconds for each listing.
        with ThreadPoolExecutor(1 if root.store is None else 32) as pool:
            for _ in self._partition_cols:
                found = (path for paths in pool.map(entries, folders) for path in paths)
                folders = [path + "/" for path in found if "=" in path.rpartition("/")[2]]
            for folder, paths in zip(folders, pool.map(entries, folders), strict=True):
                yield from ((folder, path) for path in paths)
