"""Reads Parquet on NVIDIA GPUs, and hands the result over by Arrow and DLPack.

Importing this starts no thread, touches no CUDA and imports no pyarrow.
"""

from warpquet._column import Column
from warpquet._errors import CorruptFileError, DeviceError, Error, LimitError, OutOfMemoryError, UnsupportedError
from warpquet._from_arrow import *  # noqa: F403
from warpquet._native import VERSION, Stats
from warpquet._process import MemoryInfo, memory_info, release_memory, warm_up
from warpquet._read import read_parquet
from warpquet._scan import *  # noqa: F403
from warpquet._table import Table
from warpquet._tensor import Tensor
from warpquet._write import *  # noqa: F403

__version__ = VERSION
__all__ = [
    "Column",
    "CorruptFileError",
    "DeviceError",
    "Error",
    "LimitError",
    "MemoryInfo",
    "OutOfMemoryError",
    "Stats",
    "Table",
    "Tensor",
    "UnsupportedError",
    "memory_info",
    "read_parquet",
    "release_memory",
    "warm_up",
]
