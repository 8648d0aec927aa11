"""Glob patterns and hidden files, which mean the same on every file system."""

from __future__ import annotations

from warpquet import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

HIDDEN_STARTS = ("_", ".")
# Hadoop marks a folder of an object store with an empty object whose name ends with this.
HADOOP_FOLDER_MARKER = "_$folder$"


def is_pattern(path: str) -> bool:
    return "*" in path or "?" in path or "[" in path


def is_visible_name(name: str, is_folder: bool, pattern: Sequence[str] = ()) -> bool:
    """A hidden name is visible if a part of the pattern begins as hidden names do, and matches it."""
    if not name.startswith(HIDDEN_STARTS) or not _native.is_hidden(name, is_folder):
        return True
    from fnmatch import fnmatchcase

    return any(part.startswith(HIDDEN_STARTS) and fnmatchcase(name, part) for part in pattern)


def is_visible_path(path: str, pattern: Sequence[str] = ()) -> bool:
    """Whether a file's name is visible, and those of all its folders."""
    if "/_" not in path and "/." not in path and not path.startswith(HIDDEN_STARTS):
        return True
    *folders, name = path.split("/")
    return is_visible_name(name, False, pattern) and all(is_visible_name(folder, True, pattern) for folder in folders)


def visible(paths: Iterable[str], pattern: str) -> list[str]:
    """The matches of a pattern in order, less those that have a hidden part which the pattern does not ask for."""
    parts = pattern.split("/")
    return sorted(path for path in set(paths) if is_visible_path(path, parts))


def no_match(pattern: str) -> FileNotFoundError:
    import errno

    return FileNotFoundError(errno.ENOENT, "No file matches the pattern", pattern)
