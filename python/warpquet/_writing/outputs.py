"""An open sink and how it ends, and the sinks that are no files."""

from __future__ import annotations

from time import perf_counter

from warpquet._writing.metadata import FileMetadata

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from warpquet._native import Writer, Written


class BufferSink:
    """Keeps a file in host memory. Each finished write replaces the one before.

    >>> sink = wq.BufferSink()
    >>> _ = wq.write_parquet(pa.table({"a": [1, 2]}), sink)
    >>> wq.read_parquet(sink.getvalue()).num_rows
    2
    """

    __module__ = "warpquet"

    def __init__(self) -> None:
        self._contents: Any = b""

    def getvalue(self) -> memoryview:
        """The file, without a copy. It stays valid whatever happens to the sink.

        >>> bytes(wq.BufferSink().getvalue())
        b''
        """
        return memoryview(self._contents)


class NullSink:
    """Downloads, counts and drops the bytes, to size or time a write.

    Attributes:
        bytes_written: The size of all files that were finished.

    >>> sink = wq.NullSink()
    >>> wq.write_parquet(pa.table({"a": [1, 2]}), sink).file_bytes == sink.bytes_written
    True
    """

    __module__ = "warpquet"

    def __init__(self) -> None:
        self.bytes_written = 0


class Output:
    """An open sink, and the writer that fills it."""

    def __init__(self, writer: Writer, sink: Any = None, path: str | None = None) -> None:
        self.writer = writer
        self.path = path
        self._sink = sink

    def finish(self, written: Written) -> None:
        if isinstance(self._sink, BufferSink):
            self._sink._contents = written.contents()
        elif isinstance(self._sink, NullSink):
            self._sink.bytes_written += written.counts()[2]
        elif hasattr(self._sink, "flush"):
            self._sink.flush()

    def discard(self) -> None:
        self.writer.discard()


def publish(output: Output, chunks_path: str | None, progress: bool | None, start: float) -> FileMetadata:
    """Finishes the file, or discards it."""
    try:
        written = output.writer.close(progress)
        output.finish(written)
    except BaseException:
        discard_own(output)
        raise
    return FileMetadata(written, output.path, chunks_path, (perf_counter() - start) * 1e3)


def discard_own(output: Output) -> None:
    """A forked child leaves the file to the process that opened it."""
    if not output.writer.is_inherited():
        output.discard()
