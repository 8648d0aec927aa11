"""Compares a result with pyarrow's: types, nullability, metadata, and values down to the bits of floats.

Only the differences that docs/formats.md lists are let through.
"""

from __future__ import annotations

from itertools import accumulate, pairwise

import pyarrow as pa

WIDER = {"string": "large_string", "binary": "large_binary", "list": "large_list", "list_view": "large_list_view"}


def difference(actual: pa.Table, expected: pa.Table, *, may_widen: bool = False) -> str | None:
    """The first difference, in words.

    Args:
        actual: The table to check.
        expected: pyarrow's table.
        may_widen: Whether offsets and dictionary codes may be wider than pyarrow's, which has many chunks.
    """
    if (actual.num_rows, actual.column_names) != (expected.num_rows, expected.column_names):
        return f"{actual.num_rows} rows of {actual.column_names}, not {expected.num_rows} of {expected.column_names}"
    if (actual.schema.metadata or {}) != (expected.schema.metadata or {}):
        return f"the metadata is {actual.schema.metadata}, not {expected.schema.metadata}"
    for index, (field, wanted) in enumerate(zip(actual.schema, expected.schema, strict=True)):
        if not _same_field(field, wanted, may_widen):
            return f"column {field.name!r} is {field} {field.metadata}, not {wanted} {wanted.metadata}"
        columns = actual.column(index), expected.column(index)
        edges = {edge for column in columns for edge in accumulate(map(len, column.chunks), initial=0)}
        for start, end in pairwise(sorted(edges)):
            if not _same_values(*(_only_chunk(column.slice(start, end - start)) for column in columns)):
                return f"column {field.name!r} differs within rows {start} to {end}"
    return None


def _only_chunk(column: pa.ChunkedArray) -> pa.Array:
    return next(chunk for chunk in column.chunks if len(chunk))


def _same_field(actual: pa.Field, expected: pa.Field, may_widen: bool) -> bool:
    def traits(field: pa.Field) -> object:
        return field.name, field.nullable, field.metadata or {}

    return traits(actual) == traits(expected) and _same_type(actual.type, expected.type, may_widen)


def _same_type(actual: pa.DataType, expected: pa.DataType, may_widen: bool) -> bool:
    if pa.types.is_map(expected):
        # pyarrow's import gives the fields of a map its own names.
        item = expected.item_field.with_name("value")
        return (
            pa.types.is_map(actual)
            and actual.keys_sorted == expected.keys_sorted
            and _same_type(actual.key_type, expected.key_type, may_widen)
            and _same_field(actual.item_field.with_name("value"), item, may_widen)
        )
    if may_widen and pa.types.is_dictionary(actual) and pa.types.is_dictionary(expected):
        return actual.ordered == expected.ordered and _same_type(actual.value_type, expected.value_type, may_widen)
    kind, wanted = (str(one).partition("<")[0] for one in (actual, expected))
    widens = may_widen and kind == WIDER.get(wanted)
    if expected.num_fields == 0 or (pa.types.is_fixed_size_list(expected) and not may_widen):
        if actual != expected and not widens:
            return False
    elif kind != wanted and not widens:
        return False
    return actual.num_fields == expected.num_fields and all(
        _same_field(actual.field(index), expected.field(index), may_widen) for index in range(actual.num_fields)
    )


def _same_values(actual: pa.Array, expected: pa.Array) -> bool:
    kind = expected.type
    if isinstance(expected, pa.ExtensionArray):
        return _same_values(actual.storage, expected.storage)
    if pa.types.is_dictionary(kind):
        return _same_values(actual.dictionary_decode(), expected.dictionary_decode())
    if pa.types.is_floating(kind):
        bits = pa.type_for_alias(f"uint{kind.bit_width}")
        return bool(actual.view(bits).equals(expected.view(bits)))
    if kind.num_fields == 0:
        return bool(actual.equals(expected if actual.type == kind else expected.cast(actual.type)))
    if not actual.is_null().equals(expected.is_null()):
        return False
    if pa.types.is_struct(kind):
        return all(map(_same_values, actual.flatten(), expected.flatten()))
    if pa.types.is_map(kind):
        actual, expected = (pa.ListArray.from_arrays(maps.offsets, maps.values) for maps in (actual, expected))
    lengths, wanted = (lists.value_lengths().cast(pa.int64()) for lists in (actual, expected))
    if not lengths.equals(wanted):
        return False
    # pyarrow cannot flatten lists that are all null, if they would hold an extension type.
    return expected.null_count == len(expected) or _same_values(actual.flatten(), expected.flatten())
