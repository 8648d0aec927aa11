"""Files that are written to a store. Whatever fails, the file that was there before stays whole."""

from __future__ import annotations

import errno
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from warpquet._sources.filesystem import OBJECT_STORES
from warpquet._sources.native import NativeStore, WebStore
from warpquet._sources.patterns import is_pattern
from warpquet._writing.outputs import Output

if TYPE_CHECKING:
    from collections.abc import Callable

    from warpquet._native import WritePlan, Written
    from warpquet._sources.arrow_store import ArrowStore
    from warpquet._sources.filesystem import FileSystemStore
    from warpquet._sources.fsspec_store import FsspecStore
    from warpquet._sources.stores import Store

# S3 copies an object in one step only up to this size.
MOST_COPIED_BYTES = 5 << 30


def open_stored(plan: WritePlan, store: Store, path: str) -> Output:
    if not isinstance(store, WebStore) and path.endswith("/"):
        raise _is_a_folder(store.name(path))
    if isinstance(store, NativeStore):
        if not store.key(path):
            raise _is_a_folder(store.name(path))
        return Output(plan.to_store(store.native, store.key(path), store.name(path)), path=store.name(path))
    from warpquet._sources.fsspec_store import FsspecStore

    if not isinstance(store, FsspecStore):
        return ArrowOutput(plan, store, path)  # type: ignore[arg-type]
    return (UploadOutput if store.holds_objects else RenamedOutput)(plan, store, path)


def _is_a_folder(name: str) -> OSError:
    return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)


class UploadOutput(Output):
    """fsspec's object stores and its hub show a file when it is closed, which its finaliser would do too.

    So the file is marked as closed, except during the calls that are made here.
    """

    def __init__(self, plan: WritePlan, store: FsspecStore, path: str) -> None:
        file = self._file = store.call(path, store.fs.open, path, "wb")
        file.closed = True

        def call(method: Callable[..., Any], *arguments: Any) -> Any:
            try:
                file.closed = False
                return store.call(path, method, *arguments)
            finally:
                file.closed = True

        self._call = call
        super().__init__(plan.to_function(partial(call, file.write)), path=store.name(path))

    def finish(self, written: Written) -> None:
        self._call(self._file.close)

    def discard(self) -> None:
        super().discard()
        with suppress(Exception):
            self._file.discard()


class TemporaryOutput(Output, ABC):
    """A file that is written under another name, and gets its own only when it is whole."""

    def __init__(self, plan: WritePlan, store: FileSystemStore, path: str) -> None:
        self._store = store
        self._target = path
        # Readers of a folder skip names that start with a dot.
        self._temporary = path[: path.rfind("/") + 1] + f".warpquet-{os.urandom(8).hex()}.tmp"
        file = self._file = store.call(path, self._open_temporary)
        super().__init__(plan.to_function(lambda piece: store.call(path, file.write, piece)), path=store.name(path))

    def finish(self, written: Written) -> None:
        self._store.call(self._target, self._file.close)
        self._store.call(self._target, self._publish)

    def discard(self) -> None:
        """The error that led here is the one to report."""
        super().discard()
        with suppress(Exception):
            self._file.close()
        with suppress(Exception):
            self._remove_temporary()

    @abstractmethod
    def _open_temporary(self) -> Any: ...

    @abstractmethod
    def _publish(self) -> None: ...

    @abstractmethod
    def _remove_temporary(self) -> None: ...


class RenamedOutput(TemporaryOutput):
    """A file of an fsspec file system that is no object store."""

    def __init__(self, plan: WritePlan, store: FsspecStore, path: str) -> None:
        if store.call(path, store.fs.isdir, path):
            raise _is_a_folder(store.name(path))
        super().__init__(plan, store, path)

    def _open_temporary(self) -> Any:
        return self._store.fs.open(self._temporary, "wb")

    def _publish(self) -> None:
        fs = self._store.fs
        # Most file systems' `mv` would expand a pattern.
        if is_pattern(self._target):
            fs.cp_file(self._temporary, self._target)
            fs.rm_file(self._temporary)
        else:
            fs.mv(self._temporary, self._target)

    def _remove_temporary(self) -> None:
        self._store.fs.rm_file(self._temporary)


class ArrowOutput(TemporaryOutput):
    """pyarrow's streams cannot be aborted, and publish what they have when they are dropped."""

    def __init__(self, plan: WritePlan, store: ArrowStore, path: str) -> None:
        from pyarrow.fs import FileType

        self._kind = store.kind
        if (
            store.kind not in OBJECT_STORES
            and store.call(path, store.fs.get_file_info, path).type == FileType.Directory
        ):
            raise _is_a_folder(store.name(path))
        super().__init__(plan, store, path)

    def _open_temporary(self) -> Any:
        return self._store.fs.open_output_stream(self._temporary, None)

    def _publish(self) -> None:
        from pyarrow.fs import copy_files

        fs = self._store.fs
        if self._kind not in OBJECT_STORES:
            fs.move(self._temporary, self._target)
            return
        if self._kind != "s3" or fs.get_file_info(self._temporary).size <= MOST_COPIED_BYTES:
            fs.copy_file(self._temporary, self._target)
        elif fs.get_file_info(self._target).is_file:
            raise OSError(errno.EFBIG, "pyarrow cannot safely replace an object by one above 5 GiB; use an s3:// URL")
        else:
            try:
                copy_files(self._temporary, self._target, fs, fs)
            except BaseException:
                fs.delete_file(self._target)
                raise
        fs.delete_file(self._temporary)

    def _remove_temporary(self) -> None:
        self._store.fs.delete_file(self._temporary)
