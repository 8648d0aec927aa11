"""`Scan`, a read that has not happened yet."""

from __future__ import annotations

from itertools import starmap

from warpquet._arguments import checked_seed, name_list, whole_number
from warpquet._handover.exports import to_schema
from warpquet._handover.imports import native_column
from warpquet._table import Table
from warpquet._tuning import tuning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterable
    from typing import Any

    import polars
    import pyarrow
    import pyarrow.dataset
    import pyarrow.parquet

    from warpquet import _native
    from warpquet._reading.dataset import SavedView, View
    from warpquet._reading.filters import Filters


class Scan:
    """Chosen columns and rows of some files, of which only the footers have been read.

    It never changes, and can be read any number of times. A pickled scan holds only the files that it needs, and
    reads their footers again when it is first used. It is meant for workers, which must have the same warpquet version.

    Example:
        >>> scan = wq.scan_parquet("sales.parquet").filter([("price", ">", 2)]).select(["year"])
        >>> scan.read().to_arrow().to_pydict()
        {'year': [2024, 2025]}
    """

    __module__ = "warpquet"

    def __init__(self, view: View | SavedView, device: str | None, engine: str, progress: bool | None) -> None:
        self._state = view
        self._device, self._engine, self._progress = device, engine, progress
        # The scan of exactly the rows that pass the filter, once they have been found.
        self._passing: Scan | None = None

    @property
    def _view(self) -> View:
        if hasattr(self._state, "open"):
            self._state = self._state.open()
        return self._state

    def _of(self, view: View) -> Scan:
        return Scan(view, self._device, self._engine, self._progress)

    def _on_this_threads_gpu(self) -> Scan:
        """A scan that keeps the calling thread's GPU in other threads and processes, which start without one."""
        from warpquet._native import chosen_gpu

        if self._device not in (None, "cuda", "cpu") or (ordinal := chosen_gpu()) is None:
            return self
        device = f"cpu from cuda:{ordinal}" if self._device == "cpu" else f"cuda:{ordinal}"
        return Scan(self._state, device, self._engine, self._progress)

    def _of_plan(self, plan: _native.Plan) -> Scan:
        from dataclasses import replace

        return self._of(replace(self._view, plan=plan))

    def _resolved(self) -> Scan:
        """A scan of exactly the rows that pass, which has no filter. The first call reads the filter's columns."""
        return self._resolved_at_cost()[0]

    def _resolved_at_cost(self) -> tuple[Scan, _native.Stats | None]:
        from dataclasses import replace

        view = self._view
        if self._passing is not None or not view.plan.filters_rows:
            return self._passing or self, None
        plan, stats = view.plan.resolve_filter(self._device, self._engine, self._progress, tuning.window_bytes)
        self._passing = self._of(replace(view, filter=None, plan=plan))
        return self._passing, stats

    def __reduce__(self) -> tuple[Any, ...]:
        saved = self._state.save() if hasattr(self._state, "save") else self._state
        return Scan, (saved, self._device, self._engine, self._progress)

    @property
    def schema(self) -> pyarrow.Schema:
        """The names, types and metadata of every batch. A whole read may widen offsets and codes.

        Example:
            >>> wq.scan_parquet("sales.parquet").schema.names
            ['year', 'price', 'name']
        """
        return to_schema(self._view.plan.schema())

    @property
    def files(self) -> list[str]:
        """The files that have row groups to read.

        Example:
            >>> [name.endswith("sales.parquet") for name in wq.scan_parquet("sales.parquet").files]
            [True]
        """
        return [self._view.dataset.files[index].name for index in self._view.file_indices()]

    @property
    def metadata(self) -> list[pyarrow.parquet.FileMetaData]:
        """The footer of each of `files`.

        Example:
            >>> wq.scan_parquet("sales.parquet").metadata[0].num_row_groups
            1
        """
        import pyarrow.parquet

        footers = map(self._view.dataset.native.footer, self._view.file_indices())
        files = (b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1" for footer in footers)
        return [pyarrow.parquet.read_metadata(pyarrow.BufferReader(file)) for file in files]

    @property
    def num_rows(self) -> int:
        """The rows that are left after pruning files and row groups, and before filtering row by row.

        Example:
            >>> wq.scan_parquet("sales.parquet", filters=[("year", "==", 2024)]).num_rows
            3
        """
        return self._view.plan.num_rows

    def explain(self) -> str:
        """The files, row groups, pages and bytes that will be read, and those that will not, with the reason.

        Example:
            >>> "pruned by statistics" in wq.scan_parquet("sales.parquet", filters=[("year", "<", 2000)]).explain()
            True
        """
        from warpquet._reading.explain import explain

        return explain(self._view, self.schema.names)

    def select(self, columns: Iterable[str]) -> Scan:
        """A scan of some of these columns, in the order given. `"a.b"` selects inside a struct.

        Example:
            >>> wq.scan_parquet("sales.parquet").select(["name", "year"]).schema.names
            ['name', 'year']
        """
        view, names = self._view, name_list(columns, "columns")
        if view.columns is not None:
            shown = self.schema.names
            paths = dict(zip(shown, view.columns, strict=True)) | {path: path for path in view.columns}
            names = [_path_within(paths, name, shown) for name in names]
        return self._of(view.dataset.view(view.plan, names, view.filter, False))

    def filter(self, filters: Filters) -> Scan:
        """A scan of the rows that also pass these filters, which may name columns that are not selected.

        Example:
            >>> wq.scan_parquet("sales.parquet").filter([("name", "is null", None)]).read().num_rows
            1
        """
        return self._filtered(filters, {})

    def _filter_shown(self, filters: Filters | None) -> Scan:
        """As `filter`, for a consumer that knows the columns only by their names in `schema`."""
        columns = self._view.columns
        return self._filtered(filters, {} if columns is None else dict(zip(self.schema.names, columns, strict=True)))

    def _filtered(self, filters: Filters | None, paths: dict[str, str]) -> Scan:
        from warpquet._reading.filters import parse

        view = self._view
        added = parse(filters, paths)
        if added is None:
            return self
        both = added if view.filter is None else view.filter & added
        return self._of(view.dataset.view(view.plan, view.columns, both, True))

    def read(self) -> Table:
        """All the rows.

        Example:
            >>> wq.scan_parquet("sales.parquet").read().num_rows
            3
        """
        return Table(*self._view.plan.read(self._device, self._engine, self._progress, None, tuning.window_bytes))

    def head(self, n: int = 5) -> Table:
        """The first `n` rows, for which little else is read.

        Example:
            >>> wq.scan_parquet("sales.parquet").head(2)["year"].to_arrow().to_pylist()
            [2023, 2024]
        """
        count = whole_number(n, "n")
        return Table(*self._view.plan.read(self._device, self._engine, self._progress, count, tuning.window_bytes))

    def take(self, rows: Any) -> Table:
        """The rows with these numbers, as `read().take(rows)` gives them. Only the pages that hold them are read.

        With a filter, the numbers count the rows that pass. The first call then reads the filter's columns, and the
        scan remembers which rows passed.

        Args:
            rows: Integers in any order, repeats allowed: a list, a `Column`, an Arrow array or a DLPack tensor, on
                any device. A null gives a row of nulls.

        Raises:
            IndexError: A number is negative, or not below the number of rows.

        Example:
            >>> wq.scan_parquet("sales.parquet").take([2, 0, 0])["year"].to_arrow().to_pylist()
            [2025, 2023, 2023]
        """
        indices = native_column(rows)
        passing, of_filter = self._resolved_at_cost()
        settings = self._device, self._engine, self._progress, tuning.window_bytes
        return Table(*passing._view.plan.take(indices, of_filter, *settings))

    def count_rows(self) -> int:
        """How many rows pass the filter. At most the filter's columns are read, and nothing if there is no filter.

        Example:
            >>> wq.scan_parquet("sales.parquet", filters=[("price", ">", 2)]).count_rows()
            2
        """
        plan = (self._passing or self)._view.plan
        if not plan.filters_rows:
            return plan.num_rows
        return plan.count_passing(self._device, self._engine, self._progress, tuning.window_bytes)

    def batches(
        self,
        rows: int | None = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        shuffle_window: int | None = None,
        start: int = 0,
        drop_last: bool = False,
        memory_limit: int | None = None,
    ) -> Generator[Table, None, None]:
        """Stream the rows as tables, while the next ones are prefetched.

        The order depends only on the files and on the arguments before `memory_limit`. Closing or dropping the
        iterator stops prefetching and frees its memory.

        Args:
            rows: The length of each batch but the last. None gives what is read at a time, which is the fastest.
            shuffle: Whether to shuffle the row groups, and then the rows within each window.
            seed: Chooses the order.
            shuffle_window: How many rows are shuffled among each other. None takes about 128 MiB of the files' rows.
            start: The number of the first batch, to resume.
            drop_last: Whether to drop a last batch that has fewer than `rows`.
            memory_limit: The most bytes for scratch memory, prefetched rows, the shuffle window, the batch that is
                being built and the one before it. Other batches that you keep do not count.

        Raises:
            LimitError: `memory_limit` is too low. The message names the least that works.

        Example:
            >>> scan = wq.scan_parquet("sales.parquet")
            >>> sorted(batch["year"].to_arrow()[0].as_py() for batch in scan.batches(1, shuffle=True))
            [2023, 2024, 2025]
        """
        native = self._view.plan.batches(
            self._device,
            self._engine,
            None if rows is None else whole_number(rows, "rows", 1),
            checked_seed(seed) if shuffle else None,
            None if shuffle_window is None else whole_number(shuffle_window, "shuffle_window", 1),
            whole_number(start, "start"),
            drop_last,
            None if memory_limit is None else whole_number(memory_limit, "memory_limit"),
            tuning.window_bytes,
        )
        return streamed(native)

    def _native_batches(self, window_bytes: int) -> _native.Batches:
        """The rows in order, a window at a time."""
        return self._view.plan.batches(self._device, self._engine, None, None, None, 0, False, None, window_bytes)

    def shard(self, rank: int, world_size: int, *, equal: bool = False, seed: int | None = None) -> Scan:
        """One of `world_size` disjoint parts.

        Args:
            rank: Which part, from 0.
            world_size: How many parts there are.
            equal: Whether all parts have the same number of rows, for which fewer than `world_size` rows are dropped.
                Otherwise they are made of whole row groups. With a filter, this call reads the filter's columns to
                count the rows that pass.
            seed: Deals the row groups out anew. Every rank must pass the same.

        Example:
            >>> [wq.scan_parquet("sales.parquet").shard(rank, 2, equal=True).num_rows for rank in range(2)]
            [1, 1]
        """
        rank, world_size = whole_number(rank, "rank"), whole_number(world_size, "world_size", 1)
        if rank >= world_size:
            raise ValueError(f"rank must be below world_size, which is {world_size}, and is {rank}")
        seed = None if seed is None else checked_seed(seed)
        whole = self._resolved() if equal else self
        return whole._of_plan(whole._view.plan.shard(rank, world_size, equal, seed))

    def split(self, target_bytes: int) -> list[Scan]:
        """Parts in order, each of whole row groups and of about `target_bytes` once decoded. There is at least one.

        Example:
            >>> [part.num_rows for part in wq.scan_parquet(["sales.parquet"] * 2).split(1)]
            [3, 3]
        """
        return [self._of_plan(plan) for plan in self._view.plan.split(whole_number(target_bytes, "target_bytes", 1))]

    def to_pyarrow_dataset(self) -> pyarrow.dataset.Dataset:
        """A dataset into which DuckDB and `polars.scan_pyarrow_dataset` push their columns and filters.

        It gives batches in host memory. String and binary views become large strings and binaries, since DuckDB would
        otherwise push no filter down.

        Example:
            >>> import pyarrow.compute as pc
            >>> dataset = wq.scan_parquet("sales.parquet").to_pyarrow_dataset()
            >>> dataset.to_table(columns=["year"], filter=pc.field("price") > 2).to_pydict()
            {'year': [2024, 2025]}
        """
        from warpquet._pushdown.arrow_dataset import ScanDataset

        return ScanDataset(self._on_this_threads_gpu())

    def to_polars(self) -> polars.LazyFrame:
        """A Polars `LazyFrame` that pushes its columns, filters and limits down into this scan.

        Example:
            >>> import polars as pl
            >>> wq.scan_parquet("sales.parquet").to_polars().filter(pl.col("price") > 2).collect()["year"].to_list()
            [2024, 2025]
        """
        from warpquet._pushdown.polars_source import lazy_frame

        return lazy_frame(self._on_this_threads_gpu())

    def __arrow_c_schema__(self) -> object:
        return self._view.plan.schema().schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams batches in host memory."""
        import pyarrow

        batches = (batch for table in self.batches() for batch in table.to_arrow().to_batches())
        return pyarrow.RecordBatchReader.from_batches(self.schema, batches).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        filtered = " before filtering" if self._view.plan.filters_rows else ""
        return f"Scan({len(self.files)} files, {len(self.schema)} columns, {self.num_rows:,} rows{filtered})"


def streamed(native: _native.Batches | _native.Epoch) -> Generator[Table, None, None]:
    import weakref

    batches = _stream(native)
    # This also runs at exit, when threads that still prefetch would outlive the interpreter.
    weakref.finalize(batches, native.close)
    return batches


def _stream(native: _native.Batches | _native.Epoch) -> Generator[Table, None, None]:
    try:
        # No name here holds on to a batch, so the caller alone decides how long it lives.
        yield from starmap(Table, iter(native.next, None))
    finally:
        native.close()


def _path_within(paths: dict[str, str], name: str, shown: list[str]) -> str:
    """A column's path in the files, from its name in a scan that has selected some."""
    if name in paths:
        return paths[name]
    root, dot, inside = name.partition(".")
    if root in paths:
        return paths[root] + dot + inside
    from difflib import get_close_matches

    hint = "".join(f" (did you mean {nearest!r}?)" for nearest in get_close_matches(name, shown, 1))
    raise KeyError(f"there is no column {name!r} among those selected{hint}")
