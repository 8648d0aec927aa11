"""fsspec's file systems, and file objects."""

from __future__ import annotations

import io
import os
import stat
import sys
from collections.abc import Mapping
from functools import partial
from glob import escape
from typing import Any

from warpquet import _native
from warpquet._sources.filesystem import OBJECT_STORES, FileSystemStore
from warpquet._sources.patterns import HADOOP_FOLDER_MARKER, is_pattern, no_match, visible
from warpquet._sources.python_files import LISTED_MARKS, FileObject, FsspecFile, SerialFile
from warpquet._sources.secrets import USER, redact, s3_keys_in, scrub
from warpquet._sources.stores import FolderTest, Store
from warpquet._sources.table_folders import warn_of_delta_log

MOST_REQUESTS = 32
# Consoles and Hadoop mark the folders of an object store with empty objects.
FOLDER_MARKERS = ("/", HADOOP_FOLDER_MARKER)
# File systems that have one connection, one position or one cache for all callers.
SERIAL_CLASSES = {"AbstractArchiveFileSystem", "CachingFileSystem", "FTPFileSystem", "SFTPFileSystem"}


class FsspecStore(FileSystemStore):
    def __init__(self, fs: Any, prefix: str = "") -> None:
        super().__init__(fs, prefix)
        classes = {kind.__name__ for kind in type(fs).__mro__}
        self.is_serial = bool(classes & SERIAL_CLASSES)
        self.is_web = "HTTPFileSystem" in classes
        protocols = {fs.protocol} if isinstance(fs.protocol, str) else set(fs.protocol)
        # A wrapper around one of pyarrow's file systems takes its protocol, and cannot abort an upload.
        self.holds_objects = bool(protocols & OBJECT_STORES) and "ArrowFSWrapper" not in classes

    def file(
        self, path: str, partition_path: str = "", size: int | None = None, info: Mapping[str, Any] | None = None
    ) -> _native.File:
        remote = (SerialFile if self.is_serial else FsspecFile)(self, path, info)
        return _native.File(remote, self.name(path), partition_path)

    def info(self, path: str) -> Mapping[str, Any]:
        self.fs.invalidate_cache(path)
        info: Mapping[str, Any] = self.call(path, self.fs.info, path)
        return info

    def make_folder(self, path: str) -> None:
        if not self.holds_objects:
            self.call(path, self.fs.makedirs, path, exist_ok=True)

    def names_in(self, folder: str) -> list[str]:
        self.fs.invalidate_cache()
        found = (entry.strip("/") for entry in self.call(folder, self.fs.ls, folder, detail=False))
        return [entry.rpartition("/")[2] for entry in found if entry != folder.strip("/")]

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            for file in self.call(path, self.fs.find, path):
                self.call(file, self.fs.rm_file, file)

    def _list_one(self, path: str, is_alone: bool) -> list[_native.File]:
        if "*" in path.partition("?")[0] if self.is_web else is_pattern(path) and not self._exists(path):
            return self._files(self.match(path), 0)
        if self.is_web:
            return [self.file(path, "" if is_alone else self._folders(path))]
        info = self.info(path)
        if info["type"] != "directory":
            return [self.file(path, "" if is_alone else self._folders(path), info=info)]
        below = self._find(path)
        if not (found := {name: below[name] for name in visible(below, escape(path))}):
            raise ValueError(f"{self.name(path)}: the folder holds no files")
        return self._files(found, len(path.strip("/")) if is_alone else 0)

    def list_files(self, paths: list[str], is_alone: bool, keeps: FolderTest | None) -> list[_native.File]:
        """Asks about the paths side by side, on threads that neither Ctrl-C nor the exit waits for."""
        from multiprocessing.pool import ThreadPool

        list_one = partial(self._list_one, is_alone=is_alone)
        if len(paths) == 1 or self.is_web or self.is_serial:
            return [file for path in paths for file in list_one(path)]
        with ThreadPool(min(len(paths), MOST_REQUESTS)) as pool:
            return [file for files in pool.imap(list_one, paths) for file in files]

    def _exists(self, path: str) -> bool:
        return bool(self.call(path, self.fs.exists, path))

    def _folders(self, path: str) -> str:
        return redact(path).rpartition("/")[0].strip("/")

    def _files(self, found: Mapping[str, Any], root_length: int) -> list[_native.File]:
        files = []
        for path, info in found.items():
            is_usable = info.get("size") is not None and any(info.get(mark) for mark in LISTED_MARKS)
            files.append(
                self.file(path, self._folders(path.lstrip("/")[root_length:]), info=info if is_usable else None)
            )
        return files

    def _find(self, folder: str) -> dict[str, Any]:
        self.fs.invalidate_cache()
        found = self.call(folder, self.fs.find, folder, detail=True)
        warn_of_delta_log(found)
        return {
            path: info
            for path, info in found.items()
            if info["type"] != "directory" and not path.endswith(FOLDER_MARKERS)
        }

    def match(self, pattern: str) -> dict[str, Any]:
        self.fs.invalidate_cache()
        found: dict[str, Any] = {}
        for path, info in self.call(pattern, self.fs.glob, pattern, detail=True).items():
            if info["type"] == "directory":
                found |= self._find(path)
            elif not path.endswith(FOLDER_MARKERS):
                found[path] = info
        if not (paths := visible(found, pattern)):
            raise no_match(self.name(pattern))
        return {path: found[path] for path in paths}


def find_fsspec_store(
    url: str, filesystem: Any, options: Mapping[str, Any], known: dict[Any, Store]
) -> tuple[Store | None, str]:
    from fsspec import AbstractFileSystem
    from fsspec.implementations.local import LocalFileSystem

    if filesystem is not None:
        if not isinstance(fs := filesystem, AbstractFileSystem):
            raise TypeError(f"filesystem must be one of fsspec or pyarrow, not {type(filesystem).__name__}")
        path = fs._strip_protocol(url) if "://" in url else url
    else:
        fs, path = _open_url(url, options)
    if isinstance(fs, LocalFileSystem):
        return None, os.path.expanduser(path)
    scheme = url.rpartition("::")[2].partition("://")[0] + "://" if "://" in url else ""
    store = known.get(key := ("fsspec", scheme))
    if not isinstance(store, FsspecStore) or store.fs is not fs:
        store = known[key] = FsspecStore(
            fs, scheme.removesuffix("/") if path.startswith("/") and "///" not in url else scheme
        )
    return store, path if store.is_web else fs._strip_protocol(path)


def _open_url(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    given = [url, options]
    # s3fs would take the keys for a part of the bucket's name.
    if url.startswith(("s3://", "s3a://")) and (keys := s3_keys_in(url)):
        url, options = USER.sub("", url, count=1), {**keys, **options}
    try:
        fs, path = url_to_fs(url, **options)
    except Exception as error:
        kind = next((kind for kind in (ImportError, TypeError, ValueError) if isinstance(error, kind)), OSError)
        clean = kind(f"{redact(url)}: {scrub(str(error), given)}")
    else:
        return fs, path
    raise clean


def file_of_object(file: Any, lasting: bool) -> _native.File:
    """Goes round the object where it can, so that ranges are read side by side and nothing else is prefetched."""
    label = getattr(file, "name", None)
    name = redact(label) if isinstance(label, str) else f"<{type(file).__name__}>"
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    if type(raw) is io.FileIO and raw.readable() and stat.S_ISREG(os.fstat(raw.fileno()).st_mode):
        file.flush()
        return _native.File(raw.fileno(), name, is_lasting=lasting)
    buffered = getattr(sys.modules.get("fsspec.spec"), "AbstractBufferedFile", ())
    if isinstance(file, buffered) and _is_plain_view(file):
        return FsspecStore(file.fs).file(file.path)
    if not hasattr(file, "seek") or not getattr(file, "seekable", lambda: True)():
        return _native.File(memoryview(file.read()), name)
    return _native.File(FileObject(file, name), name)


def _is_plain_view(file: Any) -> bool:
    """Whether fsspec's file shows just what its file system has at that path."""
    is_open = file.mode == "rb" and not file.closed
    has_options = getattr(file, "version_id", None) or any(name != "asynchronous" for name in file.kwargs)
    return bool(is_open and getattr(file.fs, "async_impl", False) and not has_options)
