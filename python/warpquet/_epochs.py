"""Which batches each rank and loader worker reads, and where it resumes. None of this needs PyTorch."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from warpquet._table import Table

EPOCH, NUM_WORKERS = range(2)


class Epochs:
    """
    Args:
        shared: Two integers that the loader's workers share with the main process.
        options: For `Scan.batches`.
    """

    def __init__(self, scan: Any, rank: int, world_size: int, equal: bool, shared: Any, **options: Any) -> None:
        if not 0 <= rank < world_size:
            raise ValueError(f"rank {rank} is not one of {world_size}")
        self.scan, self.rank, self.world_size, self.equal = scan, rank, world_size, equal
        self.shared, self.options = shared, options
        self.resumed: dict[str, Any] | None = None
        # Of this process, in the epoch that it last began.
        self.progress = {"epoch": 0, "batches": 0}

    def set_epoch(self, epoch: int) -> None:
        self.shared[EPOCH] = epoch

    def begin(self, worker: int | None, num_workers: int) -> Iterator[Table]:
        """`worker` is None in the main process, and then there are no workers."""
        epoch, self.shared[NUM_WORKERS] = int(self.shared[EPOCH]), num_workers
        resumed, self.resumed = self.resumed, None
        part, num_parts, start = worker or 0, max(num_workers, 1), 0
        if resumed and resumed["epoch"] == epoch and resumed["batches"]:
            if resumed["num_workers"] != num_workers:
                raise ValueError(f"the checkpoint is of {resumed['num_workers']} loader workers, not {num_workers}")
            start = resumed["batches"]
            if not resumed["is_of_worker"]:
                # The loader asks its workers in turn, from the first, which must now be the one whose turn it was.
                part = (part + start) % num_parts
                start = (start - part + num_parts - 1) // num_parts
        self.progress = {"epoch": epoch, "batches": start}
        scan, seed = self.scan, (self.options["seed"] * 1_000_003 + epoch) % 2**63
        if (num_shards := self.world_size * num_parts) > 1:
            deal = seed if self.options["shuffle"] else None
            scan = scan.shard(self.rank * num_parts + part, num_shards, equal=self.equal, seed=deal)
        return self._counted(scan.batches(**{**self.options, "seed": seed}, start=start), self.progress)

    @staticmethod
    def _counted(batches: Iterator[Table], progress: dict[str, int]) -> Iterator[Table]:
        for batch in batches:
            progress["batches"] += 1
            yield batch

    def state(self, batches: int | None, is_in_worker: bool) -> dict[str, Any]:
        epoch, num_workers = int(self.shared[EPOCH]), int(self.shared[NUM_WORKERS])
        if batches is None:
            if num_workers and not is_in_worker:
                raise ValueError("the loader's workers read ahead; pass the number of batches that this epoch has used")
            if self.resumed and self.resumed["epoch"] == epoch:
                return dict(self.resumed)
            batches = self.progress["batches"] if self.progress["epoch"] == epoch else 0
        position = {"epoch": epoch, "batches": batches, "num_workers": num_workers, "is_of_worker": is_in_worker}
        return position | self._order()

    def resume(self, state: dict[str, Any]) -> None:
        # Between epochs, anything may change.
        for name, value in self._order().items():
            if state["batches"] and state[name] != value:
                raise ValueError(f"the checkpoint has {name}={state[name]!r}, and this dataset has {value!r}")
        self.set_epoch(state["epoch"])
        self.resumed = dict(state)

    def _order(self) -> dict[str, Any]:
        """What fixes the batches, besides the files."""
        options = {name: self.options.get(name) for name in ("rows", "shuffle", "seed", "shuffle_window")}
        return {**options, "world_size": self.world_size, "equal": self.equal}
