"""The exceptions. I/O errors are the usual `OSError`s."""


class Error(Exception):
    """The base of warpquet's own errors."""

    __module__ = "warpquet"


class CorruptFileError(Error, ValueError):
    """The input is damaged, or is not Parquet."""

    __module__ = "warpquet"


class SchemaError(Error, ValueError):
    """The files of one read have schemas that cannot be merged."""

    __module__ = "warpquet"


class UnsupportedError(Error, NotImplementedError):
    """The input or the request needs something that warpquet does not do."""

    __module__ = "warpquet"


class LimitError(Error, ValueError):
    """The input is valid, but lies beyond a limit."""

    __module__ = "warpquet"


class OutOfMemoryError(Error, MemoryError):
    """The GPU or the host has no room for the result."""

    __module__ = "warpquet"


class DeviceError(Error, RuntimeError):
    """A GPU is missing, or its driver has failed."""

    __module__ = "warpquet"
