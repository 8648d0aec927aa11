"""cuDF's frames, in and out through Arrow's device interface."""

from __future__ import annotations

import sys

from warpquet import _native
from warpquet._handover.exports import ExportedSchema, ExportedTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import cudf
    import pyarrow


def to_frame(table: _native.Table) -> cudf.DataFrame:
    """The table must be on a GPU. pylibcudf drops names and time zones, so they are put back."""
    import cudf
    import pylibcudf

    exported = ExportedTable(table.for_cudf())
    schema = exported.schema
    if len(set(schema.names)) < len(schema):
        raise ValueError("cuDF cannot hold two columns of one name; select the columns by position")
    columns = pylibcudf.Table.from_arrow(exported)
    if any(field.type.num_fields for field in schema):
        frame = cudf.DataFrame.from_pylibcudf(pylibcudf.io.TableWithMetadata(columns, list(map(_names, schema))))
    else:
        frame = cudf.DataFrame.from_pylibcudf(columns, metadata={"columns": schema.names})
    for field in schema:
        if (zone := getattr(field.type, "tz", None)) and _is_named_zone(zone):
            frame[field.name] = frame[field.name].dt.tz_localize("UTC").dt.tz_convert(zone)
    return frame


def with_stored_index(frame: cudf.DataFrame, pandas_metadata: dict[str, Any] | None) -> cudf.DataFrame:
    """Makes the index of the columns in which pandas has stored one."""
    labels = {column["field_name"]: column["name"] for column in (pandas_metadata or {}).get("columns", [])}
    stored = (pandas_metadata or {}).get("index_columns", [])
    if index := [name for name in stored if isinstance(name, str) and name in frame.columns]:
        frame = frame.set_index(index)
        frame.index.names = [labels.get(name, name) for name in index]
    return frame


def _is_named_zone(zone: str) -> bool:
    """cuDF has no other zones. An offset such as +01:00 is left out, as its own reader leaves out every zone."""
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        return False
    return True


def _names(field: pyarrow.Field) -> tuple[str, list[Any]]:
    """The tree of names, as cuDF's own readers give it."""
    if hasattr(field.type, "value_field"):
        return field.name, [("offsets", []), _names(field.type.value_field.with_name("element"))]
    return field.name, [_names(field.type.field(index)) for index in range(field.type.num_fields)]


def from_cudf(data: Any) -> _native.Table | None:
    """A table that stays on the GPU, if `data` is a frame or a column of cuDF or of pylibcudf."""
    if _is_of("cudf", "DataFrame", data):
        return _of_frame(data)
    if _is_of("cudf", "Series", data) or _is_of("cudf", "Index", data):
        series = sys.modules["cudf"].Series(data, nan_as_null=False)
        return _native.Table.zip(["" if data.name is None else str(data.name)], [_of_series(series)])
    if _is_of("pylibcudf", "Table", data):
        return _native.Table.zip([""] * data.num_columns(), [_of_column(column) for column in data.columns()])
    return _of_column(data) if _is_of("pylibcudf", "Column", data) else None


def _is_of(module: str, name: str, data: Any) -> bool:
    """Nobody has such data without having imported its module."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _of_frame(frame: cudf.DataFrame) -> _native.Table:
    """With the columns and the metadata of `frame.to_arrow()`, which is asked only about the frame's empty head."""
    import json

    import cudf

    has_range = isinstance(frame.index, cudf.RangeIndex)
    series = [column for _, column in frame.items()]
    if not has_range:
        series += [level for _, level in frame.index.to_frame(index=False).items()]
    schema = frame.head(0).to_arrow().schema
    metadata = schema.pandas_metadata
    if has_range:
        metadata["index_columns"][0].update(start=frame.index.start, stop=frame.index.stop, step=frame.index.step)
    for described, column in zip(metadata["columns"], series, strict=False):
        # pandas would read these as floats or objects. A category's numpy_type is that of its codes.
        if column.null_count and described["pandas_type"].startswith(("int", "uint", "bool")):
            nullable = described["pandas_type"].capitalize().replace("Ui", "UI")
            described["numpy_type"] = "boolean" if nullable == "Bool" else nullable
    table = _native.Table.zip(schema.names, [_of_series(column) for column in series])
    return table.with_metadata("pandas", json.dumps(metadata))


def _of_series(series: cudf.Series) -> _native.Table:
    import cudf
    import pyarrow
    import pylibcudf

    column, dtype = series.to_pylibcudf()[0], series.dtype
    if isinstance(dtype, cudf.CategoricalDtype):
        # pandas takes no unsigned codes from Arrow.
        codes = _of_column(pylibcudf.unary.cast(column, pylibcudf.DataType(pylibcudf.TypeId.INT32)))
        categories = _of_series(cudf.Series(dtype.categories, nan_as_null=False))
        return codes.column(0).with_dictionary(categories.column(0), bool(dtype.ordered)).table
    if hasattr(dtype, "tz"):
        return _of_column(column, pyarrow.timestamp(dtype.unit, str(dtype.tz)))
    return _of_column(column, dtype.to_arrow() if hasattr(dtype, "to_arrow") else getattr(dtype, "pyarrow_dtype", None))


def _of_column(column: Any, declared: pyarrow.DataType | None = None) -> _native.Table:
    """`declared` is the type in cuDF of a column of pylibcudf."""
    import pyarrow

    # cuDF's device export loses the offsets of a view's strings and nulls. A copy on the GPU starts at row 0.
    schema, array = (column.copy() if _has_offset(column) else column).__arrow_c_device_array__()
    field = pyarrow.field("", _described(pyarrow.field(ExportedSchema(schema)).type, declared))
    return next(_native.Import.of_array(field.__arrow_c_schema__(), array, True))


def _has_offset(column: Any) -> bool:
    return column.offset() != 0 or any(map(_has_offset, column.children()))


def _described(exported: pyarrow.DataType, declared: pyarrow.DataType | None) -> pyarrow.DataType:
    """The exported layout, with the names, zones and precisions that only cuDF's Python types know.

    The export calls a field nullable only if it has a mask, but any of cuDF's may have nulls in the next frame.
    """
    import pyarrow
    from pyarrow import types

    declared = exported if declared is None else declared
    if isinstance(declared, pyarrow.BaseExtensionType):
        storage = _described(exported, declared.storage_type)
        return declared if storage == declared.storage_type else storage
    if types.is_struct(exported):
        pairs = zip(exported, declared, strict=True)
        return pyarrow.struct([(field.name, _described(own.type, field.type)) for own, field in pairs])
    if types.is_list(exported) or types.is_large_list(exported):
        make_list = pyarrow.list_ if types.is_list(exported) else pyarrow.large_list
        return make_list(_described(exported.value_type, declared.value_type))
    if types.is_decimal(exported) and types.is_decimal(declared) and declared.precision <= exported.precision:
        return getattr(pyarrow, f"decimal{exported.bit_width}")(declared.precision, exported.scale)
    if types.is_timestamp(exported) and types.is_timestamp(declared):
        return pyarrow.timestamp(exported.unit, declared.tz)
    return exported
