"""`Column`, one array of a table."""

from __future__ import annotations

from warpquet._exports import ArrowExports
from warpquet._native import Column as NativeColumn
from warpquet._tensor import Tensor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import pyarrow


class Column(ArrowExports):
    """One contiguous Arrow array. Its parts share its memory.

    `pyarrow.chunked_array(c)` takes a column, and so does `from_dlpack` if it holds numbers without nulls.
    """

    __module__ = "warpquet"
    _native: NativeColumn

    def __init__(self, native: NativeColumn) -> None:
        self._native = native

    @property
    def type(self) -> pyarrow.DataType:
        """The Arrow type."""
        import pyarrow

        return pyarrow.field(self).type

    @property
    def null_count(self) -> int:
        """The exact number of nulls."""
        return self._native.null_count

    @property
    def device(self) -> str:
        """`"cpu"`, or a GPU such as `"cuda:0"`."""
        return self._native.table.device

    def __len__(self) -> int:
        return self._native.table.num_rows

    @property
    def validity(self) -> Tensor | None:
        """Arrow's bitmap as bytes, lowest bit first. It is None if there are no nulls, or for the null type."""
        bitmap = self._native.validity
        return None if bitmap is None else Tensor(bitmap)

    @property
    def values(self) -> Column | Tensor:
        """The elements of lists as a column, or else the stored values, which are arbitrary for nulls.

        Strings give their bytes, booleans their bitmap, times their integers, and wide decimals rows of
        64-bit words, lowest first.
        """
        values = self._native.values
        return Column(values) if isinstance(values, NativeColumn) else Tensor(values)

    @property
    def offsets(self) -> Tensor:
        """Where each list or string starts in `values`, from 0, and where the last one ends."""
        return Tensor(self._native.offsets)

    @property
    def indices(self) -> Column:
        """The codes of a dictionary column."""
        return Column(self._native.indices)

    @property
    def dictionary(self) -> Column:
        """The values to which `indices` refer."""
        return Column(self._native.dictionary)

    def field(self, name: str) -> Column:
        """A field of a struct column. It is null wherever the struct is."""
        return Column(self._native.field(name))

    def to_arrow(self) -> pyarrow.Array:
        """The column in ordinary host memory."""
        import pyarrow

        return pyarrow.chunked_array(self).chunk(0)

    def to_tensor(self, *, copy: bool | None = None) -> Tensor:
        """Numbers as (rows,), or fixed-size lists of them as (rows, size). Nulls are a `ValueError`.

        Args:
            copy: Whether the tensor gets its own memory. Otherwise, writing to it changes the table.
        """
        tensor = self._native.as_tensor()
        return Tensor(tensor.copy() if copy else tensor)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return self._for_dlpack().__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._for_dlpack().__dlpack_device__()

    def _for_dlpack(self) -> Tensor:
        try:
            return self.to_tensor()
        except ValueError as error:
            raise BufferError(str(error)) from None

    def __repr__(self) -> str:
        from warpquet._preview import Preview

        return Preview(self._native.table, "Column").text()

    def _repr_html_(self) -> str:
        from warpquet._preview import Preview

        return Preview(self._native.table, "Column").html()
