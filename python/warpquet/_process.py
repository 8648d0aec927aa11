"""Devices, and the warm context that the process keeps for each."""

from __future__ import annotations

from warpquet import _native

# `typing` takes longer to import than all of warpquet.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol, TypeAlias

    class TorchDevice(Protocol):
        @property
        def type(self) -> str: ...

    Device: TypeAlias = str | int | TorchDevice | None


def device_name(device: Device) -> str | None:
    if device is None or isinstance(device, str):
        return device
    if isinstance(device, int) and not isinstance(device, bool):
        return f"cuda:{device}"
    if hasattr(device, "type"):
        return str(device)
    raise TypeError(f"device must be a name, a GPU's number or a torch.device, not {type(device).__name__}")


def warm_up(device: Device = None, *, wait: bool = False) -> None:
    """Start the driver, load the kernels and pin the staging memory, so that no read has to.

    Args:
        device: As for `read_parquet`. With None and no GPU, nothing happens.
        wait: Whether to return only when it is done. Otherwise a background thread does it.

    Example:
        >>> wq.warm_up(wait=True)
    """
    _native.warm_up(device_name(device), wait)


def release_memory(*, pinned: bool = True) -> None:
    """Hand cached memory back to the driver. Tables keep theirs.

    Args:
        pinned: Whether the pinned staging memory goes too. The next large read pins it again.

    Example:
        >>> wq.release_memory()
        >>> wq.memory_info().pinned_bytes
        0
    """
    _native.release_memory(pinned)


class MemoryInfo:
    """The bytes that warpquet holds, over all devices.

    Example:
        >>> wq.MemoryInfo(4096, 0, 2097152)
        MemoryInfo(device_bytes_in_use=4096, device_bytes_cached=0, pinned_bytes=2097152)
    """

    def __init__(self, device_bytes_in_use: int, device_bytes_cached: int, pinned_bytes: int) -> None:
        self.device_bytes_in_use = device_bytes_in_use
        self.device_bytes_cached = device_bytes_cached
        self.pinned_bytes = pinned_bytes

    def __repr__(self) -> str:
        return f"MemoryInfo({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


def memory_info() -> MemoryInfo:
    """The memory that warpquet holds now. Asking does not start CUDA.

    Example:
        >>> table = wq.read_parquet("sales.parquet")
        >>> table.device == "cpu" or wq.memory_info().device_bytes_in_use >= table.nbytes
        True
    """
    return MemoryInfo(*_native.memory_info())
