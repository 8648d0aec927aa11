"""The first rows of a table, as text and as HTML. Only what is shown is downloaded."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

import pyarrow as pa

from warpquet._exports import ArrowExports

if TYPE_CHECKING:
    from warpquet import _native

ROWS = 5
COLUMNS = 20
CELL_WIDTH = 28
LINE_WIDTH = 120


class Preview(ArrowExports):
    def __init__(self, table: _native.Table, kind: str) -> None:
        self._native = table.select(list(range(min(table.num_columns, COLUMNS)))).head_on_host(ROWS)
        head = pa.RecordBatchReader.from_stream(self).read_all()
        self.num_columns = table.num_columns
        self.title = (
            f"warpquet.{kind}: {table.num_rows:,} rows, {table.num_columns:,} columns, "
            f"{table.nbytes / 1e6:,.1f} MB on {table.device}"
        )
        more_rows = ["…"] * (table.num_rows > ROWS)
        # Each column's name, type and values.
        self.columns = [
            [_clip(text) for text in (field.name, str(field.type), *map(_show, column), *more_rows)]
            for field, column in zip(head.schema, head.columns, strict=True)
        ]

    def text(self) -> str:
        """Columns that do not fit beside the others go below them."""
        blocks: list[list[str]] = []
        for cells in self.columns:
            width = max(map(len, cells)) + 2
            if not blocks or len(blocks[-1][0]) + width > LINE_WIDTH:
                blocks.append([""] * len(cells))
            blocks[-1] = [line + cell.ljust(width) for line, cell in zip(blocks[-1], cells, strict=True)]
        body = "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks)
        return "\n".join(filter(None, [self.title, body, self._rest()]))

    def html(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        rows = list(zip(*self.columns, strict=True))
        head = "".join(map(row, rows[:2], ["th", "td"]))
        body = "".join(row(cells, "td") for cells in rows[2:])
        return (
            f'<div style="overflow-x:auto"><small>{escape(self.title)}</small>'
            f'<table style="white-space:nowrap"><thead>{head}</thead><tbody>{body}</tbody></table>'
            f"<small>{self._rest()}</small></div>"
        )

    def _rest(self) -> str:
        hidden = self.num_columns - len(self.columns)
        return f"and {hidden:,} more columns" if hidden else ""


def _show(value: pa.Scalar) -> str:
    if not value.is_valid:
        return "null"
    if isinstance(value, pa.StructScalar):
        return "{" + ", ".join(f"{field.name}: {_show(value[index])}" for index, field in enumerate(value.type)) + "}"
    if isinstance(value, pa.ListScalar):
        return "[" + ", ".join(map(_show, value.values[:CELL_WIDTH])) + "]"
    try:
        return str(value.as_py())
    except (ValueError, OverflowError):
        # Python has no such date, or the text is not UTF-8.
        return repr(value.as_buffer().to_pybytes()) if isinstance(value, pa.BinaryScalar) else str(value.value)


def _clip(text: str) -> str:
    visible = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[: CELL_WIDTH + 1])
    return visible if len(visible) <= CELL_WIDTH else visible[: CELL_WIDTH - 1] + "…"
