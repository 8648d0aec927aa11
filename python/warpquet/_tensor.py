"""`Tensor`, which hands memory to array libraries."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from numpy.typing import NDArray

    from warpquet import _native


class Tensor:
    """A compact array for `torch.from_dlpack`, `cupy.from_dlpack`, `jax.dlpack.from_dlpack` and their like."""

    __module__ = "warpquet"

    def __init__(self, native: _native.Tensor) -> None:
        self._native = native

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._native.shape)

    @property
    def dtype(self) -> str:
        """NumPy's name for the type, such as `"float32"`."""
        return f"{self._native.kind}{8 * self._native.item_bytes}"

    @property
    def device(self) -> str:
        """`"cpu"`, or a GPU such as `"cuda:0"`."""
        return self._native.device

    def __len__(self) -> int:
        return self.shape[0]

    def to_numpy(self) -> NDArray[Any]:
        """The values on the host, copied only if they are on a GPU."""
        import numpy

        return numpy.from_dlpack(self, device="cpu")

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return self._native.dlpack(stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._native.dlpack_device()

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self.device == "cpu":
            raise AttributeError("a tensor on the host has no __cuda_array_interface__")
        kind, size = self._native.kind[0], self._native.item_bytes
        return {
            "shape": self.shape,
            "typestr": f"{'|' if size == 1 else '<'}{kind}{size}",
            "data": (self._native.export_address(), False),
            "version": 3,
            "strides": None,
            "stream": None,
        }

    def __repr__(self) -> str:
        return f"warpquet.Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"
