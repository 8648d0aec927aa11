"""`Table`, the result of a read."""

from __future__ import annotations

from warpquet._arguments import name_list
from warpquet._column import Column
from warpquet._errors import UnsupportedError
from warpquet._handover.exports import ArrowExports
from warpquet._handover.imports import native_column, native_table
from warpquet._process import device_name
from warpquet._tensor import Tensor, dtype_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    import builtins
    from collections.abc import Iterable, Mapping
    from typing import Any, overload

    import cudf
    import pandas
    import polars
    import pyarrow
    from numpy.typing import DTypeLike, NDArray

    from warpquet._native import Stats
    from warpquet._native import Table as NativeTable
    from warpquet._process import Device
    from warpquet._tensor import DType


class Table(ArrowExports):
    """Columns in Arrow's layout, on a GPU or on the host. Each is one contiguous array.

    `pyarrow.table(t)`, `polars.DataFrame(t)` and DuckDB take a table as it is.

    >>> pa.table(wq.read_parquet("sales.parquet")).shape
    (3, 3)
    """

    __module__ = "warpquet"
    _native: NativeTable

    def __init__(self, native: NativeTable, stats: Stats | None = None) -> None:
        self._native = native
        self._positions: dict[str, int | None] = {}
        self._stats = stats

    @property
    def schema(self) -> pyarrow.Schema:
        """The names, types and metadata.

        >>> wq.read_parquet("sales.parquet").schema.field("year").type
        DataType(int64)
        """
        import pyarrow

        return self._imported(pyarrow.schema)

    @property
    def stats(self) -> Stats:
        """What the read cost that this table comes from.

        >>> wq.read_parquet("sales.parquet").stats.row_groups_read
        1
        """
        if self._stats is None:
            raise AttributeError("this table comes from no read, so it has no stats")
        return self._stats

    @property
    def num_rows(self) -> int:
        """The number of rows, which `len` gives too.

        >>> wq.read_parquet("sales.parquet").num_rows
        3
        """
        return self._native.num_rows

    @property
    def num_columns(self) -> int:
        """The number of columns.

        >>> wq.read_parquet("sales.parquet").num_columns
        3
        """
        return self._native.num_columns

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns.

        >>> wq.read_parquet("sales.parquet")[["year", "price"]].shape
        (3, 2)
        """
        return self.num_rows, self.num_columns

    @property
    def column_names(self) -> list[str]:
        """The names, in order.

        >>> wq.read_parquet("sales.parquet").column_names
        ['year', 'price', 'name']
        """
        return self._native.column_names

    @property
    def nbytes(self) -> int:
        """The size of all buffers.

        >>> wq.read_parquet("sales.parquet").select(["year"]).nbytes
        24
        """
        return self._native.nbytes

    @property
    def device(self) -> str:
        """`"cpu"`, or a GPU such as `"cuda:0"`.

        >>> wq.read_parquet("sales.parquet", device="cpu").device
        'cpu'
        """
        return self._native.device

    def __len__(self) -> int:
        return self.num_rows

    def __contains__(self, name: object) -> bool:
        return name in self.column_names

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: str | int) -> Column: ...
        @overload
        def __getitem__(self, key: list[str] | builtins.slice) -> Table: ...

    def __getitem__(self, key: str | int | list[str] | builtins.slice) -> Column | Table:
        """A column by its name or its position, a table of a list of names, or a table of a slice of the rows."""
        if isinstance(key, slice):
            rows = range(self.num_rows)[key]
            return self.take(rows) if rows.step != 1 and rows else self.slice(max(rows.start, 0), len(rows))
        if isinstance(key, list | tuple):
            if not all(isinstance(name, str) for name in key):
                raise TypeError("a list must hold names; for positions, call select for columns or take for rows")
            return self.select(key)
        return Column(self._native.column(self._position(key)))

    def select(self, columns: Iterable[str | int]) -> Table:
        """A table of these columns, which shares their memory.

        >>> wq.read_parquet("sales.parquet").select(["name", 0]).column_names
        ['name', 'year']
        """
        positions = [self._position(column) for column in name_list(columns, "columns")]
        return Table(self._native.select(positions), self._stats)

    def drop_columns(self, columns: str | Iterable[str | int]) -> Table:
        """A table of the other columns, which shares their memory.

        >>> wq.read_parquet("sales.parquet").drop_columns("price").column_names
        ['year', 'name']
        """
        dropped = {self._position(column) for column in ([columns] if isinstance(columns, str) else columns)}
        return self.select(position for position in range(self.num_columns) if position not in dropped)

    def rename_columns(self, names: Iterable[str] | Mapping[str, str]) -> Table:
        """The same columns under other names. As in pyarrow, the schema's metadata is dropped.

        Args:
            names: A name for every column, or a dict of new names by old ones.

        >>> wq.read_parquet("sales.parquet").rename_columns({"name": "tree"}).column_names
        ['year', 'price', 'tree']
        """
        if hasattr(names, "items"):
            renamed = dict(names.items())
            if unknown := renamed.keys() - self.column_names:
                raise KeyError(f"there is no column {unknown.pop()!r}; see column_names")
            names = [renamed.get(name, name) for name in self.column_names]
        return Table(self._native.renamed(name_list(names, "names")), self._stats)

    def append_column(self, field_: str | pyarrow.Field, column: Any) -> Table:
        """A table with one more column at the end. It shares the memory of all that is on this table's device.

        Args:
            field_: The name, or a field with the type of the values.
            column: A `Column`, an Arrow array, a DLPack tensor or a list of values, on any device. As in pyarrow, a
                list of lists or of arrays is taken as chunks.

        >>> wq.read_parquet("sales.parquet").append_column("count", np.array([4, 5, 6])).shape
        (3, 4)
        """
        import pyarrow

        if not isinstance(field_, str | pyarrow.Field):
            raise TypeError(f"field_ must be a name or a pyarrow.Field, not {field_!r}")
        if isinstance(column, list) and column and all(map(_is_chunk, column)):
            column = pyarrow.chunked_array(column)
        values = native_column(column).to(self.device)
        kind = Column(values.column(0)).type
        field = pyarrow.field(field_, kind) if isinstance(field_, str) else field_
        if field.type != kind:
            raise TypeError(f"the field's type is {field.type}, but the column's is {kind}")
        values = values.converted(pyarrow.schema([field]))
        return Table(self._native.appended(values), self._stats)

    def cast(self, target_schema: pyarrow.Schema, safe: bool | None = None) -> Table:
        """The table with other types, by the rule of `read_parquet`'s `schema`: a value that does not fit is an error.

        Args:
            target_schema: It has the table's names, in order. The result takes its metadata too.
            safe: False is refused, as no cast changes values.

        >>> wq.read_parquet("sales.parquet")[["year"]].cast(pa.schema({"year": pa.int16()})).nbytes
        6
        """
        import pyarrow

        if safe is not None and not safe:
            raise UnsupportedError("safe=False is not supported, as every cast is checked")
        schema = pyarrow.schema(target_schema)
        if schema.names != self.column_names:
            raise ValueError(f"the schema's names are {schema.names}, but the table's are {self.column_names}")
        return Table(self._native.converted(schema), self._stats)

    def head(self, n: int = 5) -> Table:
        """The first `n` rows, or with a negative number all but the last so many. It is a `slice`.

        >>> wq.read_parquet("sales.parquet").head(2).num_rows
        2
        """
        return self[:n]

    def slice(self, offset: int = 0, length: int | None = None) -> Table:
        """At most `length` rows from `offset` on, which share this table's values.

        >>> wq.read_parquet("sales.parquet").slice(1, 5).to_arrow()["year"].to_pylist()
        [2024, 2025]
        """
        if offset < 0 or (length is not None and length < 0):
            raise ValueError("offset and length must not be negative")
        stop = self.num_rows if length is None else min(offset + length, self.num_rows)
        return Table(self._native.slice(min(offset, stop), stop), self._stats)

    def take(self, indices: Any) -> Table:
        """The rows with these numbers, in memory of their own. A null index gives a row of nulls.

        Args:
            indices: Integers in a list, a `Column`, an Arrow array or a DLPack tensor, on any device.

        >>> wq.read_parquet("sales.parquet").take([2, 0, 0]).to_arrow()["name"].to_pylist()
        [None, 'ash', 'ash']
        """
        return Table(self._native.take(native_column(indices)), self._stats)

    def filter(self, mask: Any, null_selection_behavior: str = "drop") -> Table:
        """The rows that pass, in memory of their own on this table's device.

        Args:
            mask: A boolean for each row, in a list, a `Column`, an Arrow array or a DLPack tensor on any device. Or
                else a filter, as `read_parquet` takes it: tuples, or a pyarrow expression.
            null_selection_behavior: Whether a null among the booleans drops its row, or with `"emit_null"` gives a row
                of nulls.

        >>> table = wq.read_parquet("sales.parquet")
        >>> table.filter([("price", ">", 2)]).num_rows, table.filter([True, False, None]).num_rows
        (2, 1)
        """
        from collections.abc import Iterator

        from warpquet._reading import filters

        mask = list(mask) if isinstance(mask, Iterator) else mask
        if null_selection_behavior not in ("drop", "emit_null"):
            raise ValueError(f'null_selection_behavior must be "drop" or "emit_null", not {null_selection_behavior!r}')
        if filters.is_filter(mask):
            expression = filters.parse(mask)
            return self if expression is None else Table(self._native.filter(expression), self._stats)
        if isinstance(mask, str) or type(mask).__name__ == "Expr":
            raise TypeError(f"a filter must be tuples, a pyarrow expression or booleans, not {type(mask).__name__}")
        if null_selection_behavior == "emit_null":
            import pyarrow

            booleans = Column(native_column(mask).column(0)).to_arrow()
            if len(booleans) != self.num_rows:
                raise ValueError(f"the mask has {len(booleans)} values for {self.num_rows} rows")
            return self.take(pyarrow.arange(0, self.num_rows).filter(booleans, null_selection_behavior="emit_null"))
        return Table(self._native.filter_by_mask(native_column(mask)), self._stats)

    def to(self, device: Device) -> Table:
        """The table on another device. If it is there already, nothing is copied.

        >>> wq.read_parquet("sales.parquet").to("cpu").device
        'cpu'
        """
        return Table(self._native.to(device_name(device)), self._stats)

    def to_arrow(self) -> pyarrow.Table:
        """The table in ordinary host memory.

        >>> wq.read_parquet("sales.parquet").to_arrow()["price"].to_pylist()
        [1.5, 2.5, 4.0]
        """
        import pyarrow

        return self._imported(pyarrow.RecordBatchReader.from_stream).read_all()

    def to_pandas(self, **pyarrow_options: Any) -> pandas.DataFrame:
        """A DataFrame with the stored index and dtypes. The options are those of `pyarrow.Table.to_pandas`.

        >>> float(wq.read_parquet("sales.parquet").to_pandas()["price"].sum())
        8.0
        """
        missing = [name for name in index_columns(self._native.metadata("pandas")) if name not in self.column_names]
        if missing and not pyarrow_options.get("ignore_metadata"):
            import warnings

            warnings.warn(f"the stored index {missing} was not read; pass use_pandas_metadata=True", stacklevel=2)
        frame = self.to_arrow().to_pandas(**pyarrow_options)
        if (attrs := self._native.metadata("PANDAS_ATTRS")) and not pyarrow_options.get("ignore_metadata"):
            import json

            frame.attrs = json.loads(attrs)
        return frame

    def to_polars(self) -> polars.DataFrame:
        """A Polars DataFrame, on the host.

        >>> wq.read_parquet("sales.parquet").to_polars()["price"].sum()
        8.0
        """
        import polars

        return polars.DataFrame(self.to_arrow())

    def to_cudf(self) -> cudf.DataFrame:
        """A cuDF DataFrame, with no copy on the host. The types are those that cuDF's own reader gives.

        >>> wq.read_parquet("sales.parquet").to_cudf().shape  # doctest: +SKIP
        (3, 3)
        """
        from warpquet._handover.cudf import to_frame

        return to_frame((self.to("cuda") if self.device == "cpu" else self)._native)

    def to_tensor(
        self,
        columns: Iterable[str | int] | None = None,
        *,
        dtype: DType = None,
        fill_null: float | dict[str, float] | None = None,
    ) -> Tensor:
        """Numeric columns as a (rows, columns) matrix. A value that would change is a `ValueError`.

        Args:
            columns: Which, in order. By default all.
            dtype: As for `Column.to_tensor`. By default the narrowest type that holds every column's type exactly.
            fill_null: What stands for a null, in all columns or by name.

        >>> wq.read_parquet("sales.parquet").to_tensor(["year", "price"], dtype="float32").to_numpy().tolist()
        [[2023.0, 1.5], [2024.0, 2.5], [2025.0, 4.0]]
        """
        table = self if columns is None else self.select(columns)
        if isinstance(fill_null, dict):
            if unknown := fill_null.keys() - self.column_names:
                raise KeyError(f"fill_null names columns that the table lacks: {sorted(unknown)}")
            fills = [fill_null.get(name) for name in table.column_names]
        else:
            fills = [fill_null] * table.num_columns
        return Tensor(table._native.to_tensor(dtype_name(dtype), fills))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """A (rows, columns) matrix. Without this, NumPy would take the table for a sequence of its columns."""
        import numpy

        from warpquet._handover.numpy_arrays import to_matrix

        if copy is False:
            raise ValueError("a table cannot reach NumPy without a copy")
        return numpy.asarray(to_matrix([column.chunk(0) for column in self.to_arrow().columns], self.num_rows), dtype)

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle_table, (self.to_arrow(), self.device)

    def __repr__(self) -> str:
        from warpquet._preview import Preview

        return Preview(self._native, "Table").text()

    def _repr_html_(self) -> str:
        from warpquet._preview import Preview

        return Preview(self._native, "Table").html()

    def _position(self, column: str | int) -> int:
        if not isinstance(column, str):
            if not hasattr(column, "__index__") or getattr(column, "shape", ()) != ():
                kind = type(column).__name__
                raise TypeError(f"expected a column's name or position, not {kind}; for rows, call filter or take")
            count = self.num_columns
            if not -count <= column < count:
                raise IndexError(f"there is no column {column} among {count}")
            return column % count
        if not self._positions:
            positions: dict[str, int | None] = {}
            for index, name in enumerate(self.column_names):
                positions[name] = None if name in positions else index
            self._positions = positions
        if column not in self._positions:
            raise KeyError(f"there is no column {column!r}; see column_names")
        if (position := self._positions[column]) is None:
            raise KeyError(f"several columns are named {column!r}; ask for one by its position")
        return position


def _is_chunk(item: Any) -> bool:
    import pyarrow

    return isinstance(item, list | pyarrow.Array) or getattr(item, "ndim", None) == 1


def _unpickle_table(table: pyarrow.Table, device: str) -> Table:
    """Stored pickles name this function, so it keeps its name and its module."""
    return Table(native_table(table, device))


def index_columns(pandas_metadata: bytes | None) -> list[str]:
    """The columns that hold a DataFrame's index. A RangeIndex has none."""
    if pandas_metadata is None:
        return []
    import json

    return [name for name in json.loads(pandas_metadata).get("index_columns", []) if isinstance(name, str)]
