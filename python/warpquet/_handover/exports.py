"""Hands tables, columns and schemas to other libraries, by the Arrow PyCapsule methods."""

from __future__ import annotations

import sys

from warpquet._errors import CorruptFileError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    import pyarrow

    from warpquet import _native


class ArrowExports:
    """The host methods copy from a GPU. The device methods give the memory where it is."""

    _native: _native.Table | _native.Column

    def __arrow_c_schema__(self) -> object:
        return self._native.export().schema()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._native.export().array(requested_schema, False)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._native.export().stream(requested_schema, False)

    def __arrow_c_device_array__(self, requested_schema: object = None, **options: object) -> tuple[object, object]:
        _refuse(options)
        return self._native.export().array(requested_schema, True)

    def __arrow_c_device_stream__(self, requested_schema: object = None, **options: object) -> object:
        _refuse(options)
        return self._native.export().stream(requested_schema, True)

    def _imported(self, importer: Callable[[object], Any]) -> Any:
        """Only pyarrow reads the metadata of extension types, so only it finds damage there."""
        import pyarrow

        try:
            return importer(self)
        except pyarrow.ArrowInvalid as error:
            raise CorruptFileError(f"the stored Arrow schema is damaged: {error}") from None


class ExportedTable(ArrowExports):
    """Hands a table of the extension to pyarrow, for the modules that `Table` itself imports."""

    def __init__(self, native: _native.Table) -> None:
        self._native = native

    @property
    def schema(self) -> pyarrow.Schema:
        import pyarrow

        return self._imported(pyarrow.schema)

    def to_arrow(self) -> pyarrow.Table:
        import pyarrow

        return self._imported(pyarrow.RecordBatchReader.from_stream).read_all()


class ExportedSchema:
    """Hands a schema's capsule to pyarrow, which takes it only from an object."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __arrow_c_schema__(self) -> object:
        return self._capsule


def to_schema(export: _native.Export) -> pyarrow.Schema:
    import pyarrow

    return pyarrow.schema(ExportedSchema(export.schema()))


def empty_table(schema: pyarrow.Schema) -> pyarrow.Table:
    """`Schema.empty_table` refuses an extension type inside a struct or a list."""
    import pyarrow

    return pyarrow.Table.from_arrays([pyarrow.nulls(0, field.type) for field in schema], schema=schema)


def is_geoarrow_registered() -> bool:
    """pyarrow does not list its extension types, but it resolves the registered ones when it imports a field."""
    if (arrow := sys.modules.get("pyarrow")) is None:
        return False
    metadata = {"ARROW:extension:name": "geoarrow.wkb", "ARROW:extension:metadata": "{}"}
    return isinstance(arrow.field(arrow.field("", arrow.binary(), metadata=metadata)).type, arrow.BaseExtensionType)


def _refuse(options: dict[str, object]) -> None:
    if unknown := [name for name, value in options.items() if value is not None]:
        raise NotImplementedError(f"unknown keyword arguments: {', '.join(unknown)}")
