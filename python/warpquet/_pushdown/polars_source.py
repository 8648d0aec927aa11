"""A scan as a source of a Polars `LazyFrame`.

Polars tests the rows again, so the filter that is pushed down only has to keep all that pass. It is not the one that
Polars makes for pyarrow, which loses rows: in Polars, NaN is greater than every number.
"""

from __future__ import annotations

import io
import json
import math
import operator
from collections.abc import Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from polars.io.plugins import register_io_source

from warpquet._handover.exports import empty_table

if TYPE_CHECKING:
    from warpquet._scan import Scan

COMPARISONS = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtEq": operator.le,
    "Gt": operator.gt,
    "GtEq": operator.ge,
}
MIRRORED = {"Lt": "Gt", "LtEq": "GtEq", "Gt": "Lt", "GtEq": "LtEq"}
# The types whose values Polars and pyarrow order alike, NaN aside.
ORDERED = (pl.String, pl.Binary, pl.Boolean, pl.Date, pl.Datetime, pl.Duration, pl.Time, pl.Decimal)


def lazy_frame(scan: Scan) -> pl.LazyFrame:
    schema = _frame(empty_table(scan.schema)).schema
    return register_io_source(partial(_frames, scan, schema), schema=schema)


def _frame(table: pa.Table) -> pl.DataFrame:
    """Polars would call a column without a name after its position, which depends on the columns that are read."""
    frame = pl.DataFrame(table)
    frame.columns = table.column_names
    return frame


def _frames(
    scan: Scan,
    schema: pl.Schema,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    limit: int | None,
    _batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    """The limit counts rows before the predicate."""
    shown = list(schema) if columns is None else columns
    if predicate is not None and limit is None:
        scan = scan._filter_shown(_pushed_down(predicate, schema))
    tested = [] if predicate is None else predicate.meta.root_names()
    scan = scan.select(list(dict.fromkeys(shown + tested)))
    for table in scan.batches() if limit is None else [scan.head(limit)]:
        frame = _frame(table.to_arrow())
        frame = frame if predicate is None else frame.filter(predicate)
        # Selecting no columns would lose the number of rows.
        yield frame.select(shown) if shown else frame.drop(frame.columns)


def _pushed_down(predicate: pl.Expr, schema: pl.Schema) -> pc.Expression | None:
    try:
        tree = json.loads(predicate.meta.serialize(format="json"))
        return _Translation(schema).rows_with(tree, True)
    except (pl.exceptions.PolarsError, RecursionError):
        # Some expressions have no JSON form, such as those that call Python.
        return None


class _Column(NamedTuple):
    path: tuple[str, ...]
    dtype: Any

    @property
    def field(self) -> pc.Expression:
        return pc.field(*self.path)


class _Translation:
    """Reads the JSON form of an expression. None stands for a node that it does not know, which may keep any row."""

    def __init__(self, schema: pl.Schema) -> None:
        self._schema = schema

    def rows_with(self, node: Any, wanted: bool) -> pc.Expression | None:
        """At least the rows in which the node has the wanted value."""
        match node:
            case {"BinaryExpr": {"op": "And" | "Or" | "LogicalAnd" | "LogicalOr" as op, "left": left, "right": right}}:
                return _joined(
                    [self.rows_with(left, wanted), self.rows_with(right, wanted)], op.endswith("And") == wanted
                )
            case {"BinaryExpr": {"op": op, "left": left, "right": right}} if op in COMPARISONS:
                if self._column(left) is None:
                    return self._comparison(right, MIRRORED.get(op, op), left, wanted)
                return self._comparison(left, op, right, wanted)
            case {"Function": {"function": {"Boolean": "Not"}, "input": [inner]}}:
                return self.rows_with(inner, not wanted)
            case {"Function": {"function": {"Boolean": {"IsBetween": {"closed": closed}}}, "input": [own, low, high]}}:
                above = self._comparison(own, "GtEq" if closed in ("Both", "Left") else "Gt", low, wanted)
                below = self._comparison(own, "LtEq" if closed in ("Both", "Right") else "Lt", high, wanted)
                return _joined([above, below], wanted)
            case {"Function": {"function": function, "input": [own, *arguments]}} if column := self._column(own):
                return self._function(function, column, [_value(argument) for argument in arguments], wanted)
        column = self._column(node)
        return column.field == wanted if column and column.dtype == pl.Boolean else None

    def _column(self, node: Any) -> _Column | None:
        match node:
            case {"Column": name}:
                return _Column((name,), self._schema[name])
            case {"Function": {"function": {"StructExpr": {"FieldByName": name}}, "input": [inner]}}:
                parent = self._column(inner)
                return parent and _Column((*parent.path, name), parent.dtype.to_schema()[name])
        return None

    def _comparison(self, left: Any, op: str, right: Any, wanted: bool) -> pc.Expression | None:
        column, other, value = self._column(left), self._column(right), _value(right)
        if column is None:
            return None
        if other is not None and other.dtype == column.dtype and _is_ordered(column.dtype):
            test = COMPARISONS[op](column.field, other.field)
        elif value is not None and _fits(value, column.dtype, needs_order=op not in ("Eq", "NotEq")):
            test = COMPARISONS[op](column.field, value.to_arrow()[0])
        else:
            return None
        test = test if wanted else ~test
        nan_passes = column.dtype.is_float() and (op in ("Gt", "GtEq", "NotEq")) == wanted
        return test | column.field.is_nan() if nan_passes else test

    def _function(self, function: Any, column: _Column, values: list[Any], wanted: bool) -> pc.Expression | None:
        match function, values:
            case {"Boolean": "IsNull"}, []:
                test = column.field.is_null()
            case {"Boolean": "IsNotNull"}, []:
                test = column.field.is_valid()
            case {"Boolean": "IsNan" | "IsNotNan" as name}, [] if column.dtype.is_float():
                test = column.field.is_nan() if name == "IsNan" else ~column.field.is_nan()
            case {"Boolean": {"IsIn": {"nulls_equal": False}}}, [pl.Series(dtype=pl.List()) as sets]:
                members = sets[0].drop_nulls()
                # A set of pyarrow's tells the two zeros apart.
                if column.dtype.is_float() or not _fits(members, column.dtype, needs_order=False):
                    return None
                test = column.field.isin(members.to_arrow())
            case {"StringExpr": kind}, [pl.Series(dtype=pl.String()) as text] if column.dtype == pl.String:
                match kind:
                    case "StartsWith":
                        test = pc.starts_with(column.field, text[0])
                    case "EndsWith":
                        test = pc.ends_with(column.field, text[0])
                    case {"Contains": {"literal": is_literal}} if is_literal or text[0].isalnum():
                        test = pc.match_substring(column.field, text[0])
                    case _:
                        return None
            case _:
                return None
        return test if wanted else ~test


def _joined(parts: list[pc.Expression | None], needs_all: bool) -> pc.Expression | None:
    known = [part for part in parts if part is not None]
    if not known or (not needs_all and len(known) < len(parts)):
        return None
    return reduce(operator.and_ if needs_all else operator.or_, known)


def _value(node: Any) -> pl.Series | None:
    """A literal as a series of one item, unless it is null or is no finite number."""
    if not isinstance(node, dict) or "Literal" not in node:
        return None
    try:
        value = pl.select(pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")).to_series()
    except pl.exceptions.PolarsError:
        # JSON has no NaN and no infinity.
        return None
    is_known = len(value) == 1 and not value.has_nulls() and (not value.dtype.is_float() or math.isfinite(value[0]))
    return value if is_known else None


def _is_ordered(dtype: Any) -> bool:
    return isinstance(dtype, ORDERED) or (dtype.is_integer() and "128" not in str(dtype))


def _fits(values: pl.Series, dtype: Any, needs_order: bool) -> bool:
    """Whether Polars compares these values with such a column as pyarrow does."""
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return not needs_order and values.dtype == pl.String
    if dtype.is_integer():
        return values.dtype.is_integer() and _is_ordered(values.dtype) and _is_ordered(dtype)
    return bool(values.dtype == dtype and (dtype.is_float() or _is_ordered(dtype)))
