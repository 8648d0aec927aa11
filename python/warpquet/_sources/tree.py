"""Finds the files below folders and patterns in a store, a level of all folders at a time."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from warpquet._sources.patterns import HADOOP_FOLDER_MARKER, is_pattern, is_visible_name, no_match
from warpquet._sources.table_folders import warn_of_delta_log

if TYPE_CHECKING:
    from warpquet._sources.stores import FolderTest

# A path, and for a file its size and perhaps its ETag.
Entry: TypeAlias = tuple[str, int | None, str | None]
# For each prefix, the entries that begin with it. It may give the files below a folder in place of that folder.
Lister: TypeAlias = Callable[[list[str]], Iterable[list[Entry]]]
# How many parts of a pattern a path has matched. After `**`, that may be several numbers.
Matched: TypeAlias = frozenset[int]


class Found(NamedTuple):
    path: str
    partition_path: str
    size: int | None
    etag: str | None


@dataclass
class Search:
    """The search below one path or pattern."""

    path: str
    is_alone: bool
    files: list[Found] = field(default_factory=list)
    has_entries: bool = False
    # Whether a part of the pattern also matches itself, since the whole may be a path that exists.
    takes_literals: bool = True

    def __post_init__(self) -> None:
        parts = self.path.rstrip("/").split("/")
        num_plain = next((index for index, part in enumerate(parts) if is_pattern(part)), len(parts))
        self.root = "".join(f"{part}/" for part in parts[:num_plain]) if self.path else ""
        self.pattern = parts[num_plain:]
        self._keys_start = len(self.root) if self.is_alone and not self.pattern else 0
        self._matched = {self.root: self._with_empty_matches([0])}

    def prefix(self, folder: str) -> str:
        """What every wanted entry of the folder begins with."""
        matched = self.matched(folder)
        if len(matched) > 1 or len(self.pattern) in matched:
            return folder
        start = re.split(r"[*?\[]", self.pattern[min(matched)])[0]
        # Azure's client drops an entry that equals the prefix, and MinIO refuses a name of dots.
        return folder + start[:-1].rstrip(".")

    def matched(self, folder: str) -> Matched:
        """It is empty if nothing below the folder is wanted."""
        if folder not in self._matched:
            parent = folder[: folder.rfind("/", 0, -1) + 1]
            self._matched[folder] = self._step(self.matched(parent), folder[len(parent) : -1], is_folder=True)
        return self._matched[folder]

    def partition_path(self, folder: str) -> str:
        return folder[self._keys_start :].strip("/")

    def take(self, prefix: str, entries: list[Entry]) -> list[str]:
        """Notes the wanted files, and returns the folders that may hold more."""
        self.has_entries |= bool(entries)
        folders = {f"{path}/" for path, size, _ in entries if size is None and path.startswith(prefix)}
        warn_of_delta_log(f"{path}/"[len(prefix) - 1 :] for path, _, _ in entries)
        for path, size, etag in entries:
            # Consoles and Hadoop mark a folder with an empty object.
            is_marker = size == 0 and (f"{path}/" in folders or path.endswith(HADOOP_FOLDER_MARKER))
            if size is not None and path.startswith(prefix) and not is_marker and self._wants(path):
                self.files.append(Found(path, self.partition_path(path[: path.rfind("/") + 1]), size, etag))
        return sorted(filter(self.matched, folders))

    def result(self, name: str) -> list[Found]:
        files = sorted(self.files)
        path = self.path.rstrip("/")
        if self.pattern and (own := [file for file in files if f"{file.path}/".startswith(f"{path}/")]):
            # A path that exists is no pattern.
            keys_start = len(path) if self.is_alone else 0
            return [file._replace(partition_path=file.path[keys_start:].rpartition("/")[0].strip("/")) for file in own]
        if "[" in path:
            as_pattern = Search(self.path, self.is_alone, takes_literals=False)
            files = [file for file in files if as_pattern._wants(file.path)]
        if files:
            return files
        if self.pattern:
            raise no_match(name)
        if self.has_entries:
            raise ValueError(f"{name}: the folder holds no files")
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)

    def _wants(self, file: str) -> bool:
        folder = file[: file.rfind("/") + 1]
        # A pattern that ends with a slash matches only folders.
        if self.path.endswith("/") and len(self.pattern) not in self.matched(folder):
            return False
        return len(self.pattern) in self._step(self.matched(folder), file[len(folder) :], is_folder=False)

    def _step(self, matched: Matched, name: str, is_folder: bool) -> Matched:
        if not is_visible_name(name, is_folder, self.pattern):
            return frozenset()
        if not self.pattern:
            return matched
        after = []
        for index in matched:
            if index == len(self.pattern) or self.pattern[index] == "**":
                after.append(index)
            elif (self.takes_literals and name == self.pattern[index]) or fnmatchcase(name, self.pattern[index]):
                after.append(index + 1)
        return self._with_empty_matches(after)

    def _with_empty_matches(self, indices: list[int]) -> Matched:
        for index in indices:
            if self.pattern[index : index + 1] == ["**"]:
                indices.append(index + 1)
        return frozenset(indices)


def run_searches(searches: list[Search], lister: Lister, keeps: FolderTest | None) -> None:
    """Folders that `keeps` rules out are listed only until a file has bytes, from which to take the schema."""
    level = [(search, search.root) for search in searches]
    ruled_out: list[tuple[Search, str]] = []
    while level:
        prefixes = [search.prefix(folder) for search, folder in level]
        listed = zip(level, prefixes, lister(prefixes), strict=True)
        level = [(search, folder) for (search, _), prefix, entries in listed for folder in search.take(prefix, entries)]
        if keeps is not None and level:
            verdicts = list(zip(level, keeps([search.partition_path(folder) for search, folder in level]), strict=True))
            level = [item for item, is_kept in verdicts if is_kept]
            ruled_out += [item for item, is_kept in reversed(verdicts) if not is_kept]
        if not level:
            ruled_out = [
                (search, folder) for search, folder in ruled_out if not any(file.size for file in search.files)
            ]
            level = [ruled_out.pop()] if ruled_out else []
