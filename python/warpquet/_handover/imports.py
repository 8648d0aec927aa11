"""Makes the extension's tables of Arrow data, tensors and lists."""

from __future__ import annotations

from warpquet import _native
from warpquet._handover.cudf import from_cudf
from warpquet._handover.exports import ArrowExports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any


ARRAY_METHODS = ("__arrow_c_device_array__", "__arrow_c_array__")
# In the order of preference.
_ARROW_METHODS = ("__arrow_c_device_array__", "__arrow_c_device_stream__", "__arrow_c_array__", "__arrow_c_stream__")


def native_table(data: Any, device: str | None) -> _native.Table:
    """What `from_arrow` takes, as one table on `device`. With None, data that is on a GPU stays there."""
    if isinstance(data, dict):
        return _of_dict(data, device, stays_on_host=False)
    table = _native.Table.concat(list(native_batches(data)))
    return table if device is None and table.device != "cpu" else table.to(device)


def native_batches(data: Any) -> Iterator[_native.Table]:
    """What `from_arrow` takes, batch by batch, each where it is. There is at least one, which may be empty."""
    if isinstance(data, ArrowExports):
        return iter([data._native.table if isinstance(data._native, _native.Column) else data._native])
    if isinstance(data, dict):
        return iter([_of_dict(data, None, stays_on_host=True)])
    if (table := from_cudf(data)) is not None:
        return iter([table])
    if (batches := _arrow_batches(data, is_column=False)) is None:
        raise TypeError(f"expected Arrow data with a PyCapsule method, or a dict of columns, not {type(data).__name__}")
    return batches


def native_column(values: Any) -> _native.Table:
    """A table of one column, where the values are."""
    if isinstance(values, ArrowExports) and isinstance(values._native, _native.Column):
        return values._native.table
    if (table := from_cudf(values)) is not None:
        if hasattr(type(values), "columns"):
            raise TypeError("expected one column of cuDF, and not a frame")
        return table
    if (batches := _arrow_batches(values, is_column=True)) is not None:
        return _native.Table.concat(list(batches))
    # DLPack has no strings and no times, and would lose a mask.
    is_beyond_dlpack = hasattr(values, "mask") or getattr(getattr(values, "dtype", None), "kind", "f") not in "biufV"
    if hasattr(values, "__dlpack__") and not is_beyond_dlpack:
        return _native.import_tensor(values.detach() if getattr(values, "requires_grad", False) else values)
    if isinstance(values, list | tuple | range) or hasattr(values, "__array__") or hasattr(values, "__next__"):
        import pyarrow

        return native_column(pyarrow.array(values))
    raise TypeError(f"expected a Column, an Arrow array, a DLPack tensor or a list, not {type(values).__name__}")


def _arrow_batches(data: Any, is_column: bool) -> _native.Import | None:
    for method in _ARROW_METHODS:
        if hasattr(type(data), method):
            exported = getattr(data, method)()
            if method in ARRAY_METHODS:
                return _native.Import.of_array(exported[0], exported[1], is_column)
            return _native.Import.of_stream(exported, is_column)
    return None


def _of_dict(data: Mapping[str, Any], device: str | None, stays_on_host: bool) -> _native.Table:
    columns = []
    for name, values in data.items():
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a string, not {name!r}")
        try:
            columns.append(native_column(values))
        except Exception as error:
            error.add_note(f"in column {name!r}")
            raise
    on_gpus = (column.device for column in columns if column.device != "cpu")
    device = device or next(on_gpus, "cpu" if stays_on_host else None)
    return _native.Table.zip(list(data), [column.to(device) for column in columns]).to(device)
