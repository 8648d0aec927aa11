"""Turns what the user names into a list of files. Local paths and bytes import nothing more."""

from __future__ import annotations

import io
import os

from warpquet import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any, BinaryIO, TypeAlias

    from warpquet._stores import Store

    Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
    StorageOptions: TypeAlias = Mapping[str, Any] | None


def list_files(
    source: Source | Sequence[Source],
    filesystem: Any = None,
    storage_options: StorageOptions = None,
    lasting: bool = False,
) -> list[_native.File]:
    """The files that `source` names, of which there is at least one.

    `lasting` says that their footers will be trusted after the call has returned.
    """
    is_alone = not isinstance(source, list | tuple)
    sources: Any = [source] if is_alone else source
    if not sources:
        raise ValueError("the list of sources is empty")
    files: list[_native.File] = []
    paths: list[str] = []
    stores: dict[str, Store] = {}
    for one in sources:
        if isinstance(one, (str, os.PathLike)):
            store, path = locate(one, filesystem, storage_options, stores)
            if store is None:
                paths += _match_locally(path) if is_pattern(path) and not os.path.lexists(path) else [path]
                is_alone = is_alone and paths == [path]
                continue
            others = store.list_files(path, is_alone)
        elif filesystem is not None:
            raise ValueError(f"filesystem needs a path to open, and source is a {type(one).__name__}")
        else:
            others = [_unnamed_file(one, lasting)]
        if paths:
            files += _native.list_local(paths, is_alone, lasting)
            paths = []
        files += others
    return files + _native.list_local(paths, is_alone, lasting) if paths else files


def locate(
    name: str | os.PathLike[str],
    filesystem: Any = None,
    storage_options: StorageOptions = None,
    known: dict[str, Store] | None = None,
) -> tuple[Store | None, str]:
    """The store that holds a path or URL, and the path in it. A local path has no store.

    The files of a list share their stores through `known`.
    """
    path = os.fsdecode(name)
    if filesystem is None and "://" not in path:
        if storage_options:
            raise ValueError(f"storage_options needs a URL, and {path} is a local path")
        return None, os.path.expanduser(path) if path[:1] == "~" else path
    from warpquet._stores import find_store

    return find_store(path, filesystem, storage_options or {}, {} if known is None else known)


def is_pattern(path: str) -> bool:
    return "*" in path or "?" in path or "[" in path


def visible(paths: Iterable[str], pattern: str) -> list[str]:
    """The matches of a pattern in order, less those that have a hidden part which the pattern does not ask for."""
    from fnmatch import fnmatchcase

    hidden = ("_", ".")
    wanted = [part for part in pattern.split("/") if part.startswith(hidden)]

    def is_visible(path: str) -> bool:
        parts = (part for part in path.split("/") if part.startswith(hidden))
        return all(any(fnmatchcase(part, named) for named in wanted) for part in parts)

    return sorted(filter(is_visible, set(paths)))


def no_match(pattern: str) -> FileNotFoundError:
    import errno

    return FileNotFoundError(errno.ENOENT, "No file matches the pattern", pattern)


def _match_locally(pattern: str) -> list[str]:
    from glob import escape, glob

    paths = []
    for match in glob(pattern, recursive=True):
        if os.path.isdir(match):
            paths += [path for path in glob(f"{escape(match)}/**", recursive=True) if not os.path.isdir(path)]
        else:
            paths.append(match)
    if not (paths := visible(paths, pattern)):
        raise no_match(pattern)
    return paths


def _unnamed_file(source: Any, lasting: bool) -> _native.File:
    try:
        # `getvalue` copies nothing, and leaves the object free to grow or close.
        view = memoryview(source.getvalue() if type(source) is io.BytesIO else source)
    except TypeError:
        if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
            raise TypeError(f"source must be a path, bytes or a binary file, not {type(source).__name__}") from None
    else:
        return _native.File(view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view)), "<bytes>")
    from warpquet._stores import file_of_object

    return file_of_object(source, lasting)
