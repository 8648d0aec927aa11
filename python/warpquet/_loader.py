"""`Loader` and `Packing`, which feed a training loop."""

from __future__ import annotations

from warpquet import _native
from warpquet._arguments import checked_seed, whole_number
from warpquet._scan import Scan, streamed
from warpquet._tuning import tuning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterable
    from typing import Any

    from warpquet._table import Table
    from warpquet._training.position import Position, Stint

STATE_VERSION = 1


class Packing:
    """Joins a column's lists, each followed by `eos`, and cuts them into rows of `length`.

    A packed batch has that column and `position_ids`, both as fixed-size lists. Positions start at 0 with each list and
    with each row. A null list counts as an empty one.

    Args:
        column: A column of lists of numbers.
        length: The tokens in each row.
        eos: The token that follows each list, if any.

    >>> _ = wq.write_parquet({"tokens": [[5, 6, 7], [8]]}, "tokens.parquet")
    >>> loader = wq.Loader(wq.scan_parquet("tokens.parquet"), 2, pack=wq.Packing("tokens", 3, eos=0))
    >>> next(iter(loader)).to_arrow().to_pydict()
    {'tokens': [[5, 6, 7], [0, 8, 0]], 'position_ids': [[0, 1, 2], [0, 0, 1]]}
    """

    __module__ = "warpquet"

    def __init__(self, column: str, length: int, *, eos: int | None = None) -> None:
        if not isinstance(column, str):
            raise TypeError(f"column must be a name, not {column!r}")
        self.column = column
        self.length = whole_number(length, "length", 1)
        self.eos = None if eos is None else whole_number(eos, "eos", -(2**62))
        if self.eos is not None and self.eos != eos:
            raise ValueError(f"eos must be at most 2^62, not {eos}")
        if self.length >= 2**31:
            raise ValueError(f"length must be below 2^31, not {length}")

    def __repr__(self) -> str:
        return f"Packing({self.column!r}, {self.length}, eos={self.eos})"


class Loader:
    """Mixes, shuffles and packs scans into batches, of which every rank gets as many. Iterating gives one epoch.

    Ranks do not communicate. Each reads the filters' columns when the loader is first used, and then only its own rows.
    The batches arrive on the scans' device, and the next ones are prefetched.

    Args:
        scans: A `Scan`, or a list of scans with the same columns.
        batch_size: The rows in each batch but the last.
        weights: Each scan's share of the rows of every batch. An epoch is as long as the scans together: one that runs
            out starts another pass, and one that does not goes on in the next epoch. By default each is read once.
        pack: How to pack a column of lists into rows of one length.
        shuffle: Whether to draw blocks of rows from all over each scan, and to shuffle the rows of many blocks.
        seed: Chooses the order. It must be the same on every rank.
        rank: Which of the ranks this is, from 0.
        world_size: How many ranks there are. Fewer rows than that are left over in each epoch.
        drop_last: Whether to drop a last batch that has fewer than `batch_size` rows.
        memory_limit: The most device memory for prefetching, the shuffle buffers and the last two batches. A low limit
            makes the buffers smaller, and so changes the order.

    >>> loader = wq.Loader(wq.scan_parquet("sales.parquet", columns=["year"]), 2)
    >>> len(loader), [batch["year"].to_arrow().to_pylist() for batch in loader]
    (2, [[2023, 2024], [2025]])
    """

    __module__ = "warpquet"

    def __init__(
        self,
        scans: Scan | Iterable[Scan],
        batch_size: int,
        *,
        weights: Iterable[float] | None = None,
        pack: Packing | None = None,
        shuffle: bool = False,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
        drop_last: bool = False,
        memory_limit: int | None = None,
    ) -> None:
        from warpquet._training.options import LoaderOptions, checked_weights

        self._scans = _checked_scans(scans)
        if pack is not None:
            if not isinstance(pack, Packing):
                raise TypeError(f"pack must be a Packing, not {type(pack).__name__}")
            self._scans = [scan.select([pack.column]) for scan in self._scans]
        self._scans = _with_columns_in_one_order(self._scans)
        self._options = LoaderOptions(
            weights=None if weights is None else checked_weights(weights, len(self._scans)),
            pack_column=pack.column if pack else None,
            pack_length=pack.length if pack else None,
            eos=pack.eos if pack else None,
            shuffle=bool(shuffle),
            seed=checked_seed(seed),
            memory_limit=None if memory_limit is None else whole_number(memory_limit, "memory_limit"),
        )
        self._batch_size = whole_number(batch_size, "batch_size", 1)
        self._drop_last = bool(drop_last)
        self._rank = whole_number(rank, "rank")
        self._world_size = whole_number(world_size, "world_size", 1)
        if self._rank >= self._world_size:
            raise ValueError(f"rank {rank} is not one of {world_size}")
        self._are_remote = [scan._view.plan.is_remote for scan in self._scans]
        self._prepared: _native.Loader | None = None
        self._epoch = 0
        # Where the next iteration starts, and where the last one began and how many batches it has given since.
        self._resumed: Position | None = None
        self._begun: Position | None = None
        self._num_given = [0]

    def __len__(self) -> int:
        """The batches of a whole epoch, which are as many on every rank."""
        return self._prepared_scans.num_batches(self._fresh_stint(1))

    def __iter__(self) -> Generator[Table, None, None]:
        return self._counted(streamed(self._open(self._begin(0, 1))))

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch, or all have the same order. A loaded state of another epoch no longer applies.

        >>> wq.Loader(wq.scan_parquet("sales.parquet"), 2, shuffle=True).set_epoch(1)
        """
        self._epoch = whole_number(epoch, "epoch")

    def state_dict(self) -> dict[str, Any]:
        """The epoch and how far it has come, as plain JSON values. After as many steps, all ranks have the same state.

        >>> wq.Loader(wq.scan_parquet("sales.parquet"), 2).state_dict()["batches"]
        0
        """
        return self._state_of(self._position())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Sets the epoch, and makes its next iteration give the rows that were not used.

        With the same `world_size` and `batch_size`, the same batches follow. With others, the remaining rows are dealt
        anew.

        Raises:
            ValueError: The state is of other data, or of the middle of an epoch that had another order.

        >>> loader, later = (wq.Loader(wq.scan_parquet("sales.parquet"), size) for size in (1, 5))
        >>> first = next(iter(loader))
        >>> later.load_state_dict(loader.state_dict())
        >>> [batch["year"].to_arrow().to_pylist() for batch in later]
        [[2024, 2025]]
        """
        self._resume(self._checked_position(state))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_prepared": None}

    @property
    def _prepared_scans(self) -> _native.Loader:
        if self._prepared is None:
            plans = [scan._view.plan for scan in self._scans]
            device, engine = self._scans[0]._device, self._scans[0]._engine
            self._prepared = _native.Loader(plans, device, engine, self._options, self._are_remote, tuning.window_bytes)
        return self._prepared

    def _fresh_stint(self, num_workers: int) -> Stint:
        from warpquet._training.position import Stint

        return Stint(self._world_size, num_workers, self._batch_size, self._drop_last)

    def _position(self) -> Position:
        from warpquet._training.position import Position

        if self._resumed and self._resumed.epoch == self._epoch:
            return self._resumed
        if self._begun and self._begun.epoch == self._epoch:
            return self._begun.after(self._num_given[0])
        return Position(self._epoch, [])

    def _begin(self, worker: int, num_workers: int) -> Position:
        from warpquet._training.position import Position

        is_resumed = self._resumed is not None and self._resumed.epoch == self._epoch
        position = self._position() if is_resumed else Position(self._epoch, [])
        self._begun = position.continued(self._fresh_stint(num_workers)).of_worker(worker)
        self._resumed = None
        # A new counter, so that an iterator which was left behind cannot count for this one.
        self._num_given = [0]
        return self._begun

    def _open(self, at: Position) -> _native.Epoch:
        return self._prepared_scans.epoch(at.epoch, at.stints, self._rank, at.worker or 0, at.stints[-1].batches)

    def _counted(self, batches: Generator[Table, None, None]) -> Generator[Table, None, None]:
        def count(batch: Table, num_given: list[int] = self._num_given) -> Table:
            num_given[0] += 1
            return batch

        def counted() -> Generator[Table, None, None]:
            try:
                yield from map(count, batches)
            finally:
                batches.close()

        return counted()

    def _fingerprints(self) -> dict[str, str]:
        # As text, since JSON's numbers may lose digits.
        return {
            "data": f"{self._prepared_scans.data_fingerprint:016x}",
            "layout": f"{self._prepared_scans.layout_fingerprint:016x}",
        }

    def _order(self) -> dict[str, object]:
        return self._options.of_order() | {"seed": str(self._options.seed)}

    def _state_of(self, position: Position) -> dict[str, Any]:
        from copy import deepcopy

        described = {"order": self._order(), "remote": self._are_remote, **self._fingerprints()}
        return {"version": STATE_VERSION, **position.to_json(), **deepcopy(described)}

    def _checked_position(self, state: dict[str, Any]) -> Position:
        from warpquet._training.position import Position, checked_state

        if (version := checked_state(state).get("version", 0)) != STATE_VERSION:
            raise ValueError(f"the checkpoint has version {version}, and this loader reads {STATE_VERSION}")
        if state["data"] != self._fingerprints()["data"]:
            raise ValueError("the checkpoint is of other data: the files, their order or the filters have changed")
        position = Position.from_json(state)
        # Between epochs, the order may change.
        if position.batches:
            self._refuse_another_order(state["order"])
        if state["remote"] != self._are_remote and state["layout"] != self._fingerprints()["layout"]:
            self._prepared, self._are_remote = None, list(state["remote"])
        if position.batches and state["layout"] != self._fingerprints()["layout"]:
            raise ValueError("the checkpoint's epoch was shuffled with other columns or another memory_limit")
        return position

    def _refuse_another_order(self, saved: dict[str, Any]) -> None:
        own = self._order()
        if saved.get("deals_row_groups") != own["deals_row_groups"]:
            raise ValueError(
                "the checkpoint's epoch has another order: a ParquetDataset of a bare scan shuffles row groups, "
                "and a list of scans or a Loader shuffles blocks"
            )
        for name, value in own.items():
            # Only a ParquetDataset has `equal`, and a Loader's steps are always equal.
            if (stored := saved.get(name, True if name == "equal" else None)) != value:
                raise ValueError(f"the checkpoint has {name}={stored}, and this loader has {value}")

    def _resume(self, position: Position) -> None:
        self._epoch = position.epoch
        self._resumed = position


def _checked_scans(scans: Scan | Iterable[Scan]) -> list[Scan]:
    listed = [scans] if isinstance(scans, Scan | str) or not hasattr(scans, "__iter__") else list(scans)
    if not listed:
        raise ValueError("the list of scans is empty")
    for scan in listed:
        if not isinstance(scan, Scan):
            raise TypeError(
                f"expected a Scan or a list of scans, as scan_parquet makes them, not {type(scan).__name__}"
            )
    pinned = [scan._on_this_threads_gpu() for scan in listed if isinstance(scan, Scan)]
    if len(devices := {scan._device for scan in pinned} - {None}) > 1:
        raise ValueError(f"the scans must have one device, and have {sorted(map(str, devices))}")
    device = next(iter(devices), None)
    return [Scan(scan._state, device, scan._engine, scan._progress) for scan in pinned]


def _with_columns_in_one_order(scans: list[Scan]) -> list[Scan]:
    """The first scan's order. The extension refuses scans whose names differ."""
    if len(scans) == 1:
        return scans
    first, *others = (scan.schema.names for scan in scans)
    reordered = (
        scan.select(first) if names != first and sorted(names) == sorted(first) else scan
        for scan, names in zip(scans[1:], others, strict=True)
    )
    return [scans[0], *reordered]
