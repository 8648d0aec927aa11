"""Batches of Parquet rows for PyTorch."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from warpquet._epochs import Epochs

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from warpquet import Scan, Table

__all__ = ["ParquetDataset"]


class ParquetDataset(IterableDataset):  # type: ignore[misc]
    """Gives each rank and loader worker an equal share of the rows, in batches. No row comes twice in an epoch.

    It reads ahead by itself, so iterate over it directly. A `DataLoader` needs `batch_size=None`.

    Args:
        scan: The rows, and the device on which they arrive.
        batch_size: Rows in each batch but the last.
        shuffle: Whether each epoch deals the row groups out anew, and shuffles the rows within a window.
        seed: It must be the same on every rank.
        transform: Makes what is yielded of each `Table`. By default that is a dict of tensors, in which a column that
            `to_tensor` refuses stays a `Column`.
        equal: False drops no row and allows any filter, but ranks may then get different numbers of batches.
        rank: By default that of `torch.distributed`, or else of the environment that `torchrun` sets.
        world_size: Likewise.
        drop_last: As for `Scan.batches`, like `shuffle_window` and `memory_limit`.

    >>> dataset = ParquetDataset(wq.scan_parquet("sales.parquet"), batch_size=2)
    >>> [batch["price"].tolist() for batch in dataset]
    [[1.5, 2.5], [4.0]]
    """

    def __init__(
        self,
        scan: Scan,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        transform: Callable[[Table], Any] | None = None,
        equal: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        shuffle_window: int | None = None,
        memory_limit: int | None = None,
    ) -> None:
        own_rank, own_world_size = _place_in_job()
        self.transform = transform or _tensors
        self._epochs = Epochs(
            scan,
            own_rank if rank is None else rank,
            own_world_size if world_size is None else world_size,
            equal,
            torch.zeros(2, dtype=torch.int64, device="cpu").share_memory_(),
            rows=batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            shuffle_window=shuffle_window,
            memory_limit=memory_limit,
        )

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        return map(self.transform, self._epochs.begin(*((worker.id, worker.num_workers) if worker else (None, 0))))

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch, or all have the same order. It reaches persistent workers too.

        >>> ParquetDataset(wq.scan_parquet("sales.parquet"), 2, shuffle=True).set_epoch(1)
        """
        self._epochs.set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """The epoch, and how far it has come.

        Args:
            batches: How many of this epoch have been used. It is needed when a plain `DataLoader` has workers.

        >>> ParquetDataset(wq.scan_parquet("sales.parquet"), 2).state_dict()["batches"]
        0
        """
        return self._epochs.state(batches, get_worker_info() is not None)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Sets the epoch, and makes its next iteration start after the batches that were used.

        >>> dataset = ParquetDataset(wq.scan_parquet("sales.parquet"), 2)
        >>> dataset.load_state_dict(dataset.state_dict(batches=1))
        >>> [batch["price"].tolist() for batch in dataset]
        [[4.0]]
        """
        self._epochs.resume(state)


def _place_in_job() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _tensors(table: Table) -> dict[str, Any]:
    # A worker can send only PyTorch's own GPU memory to another process.
    must_clone = table.device != "cpu" and get_worker_info() is not None
    batch: dict[str, Any] = {}
    for name in table.column_names:
        try:
            tensor = torch.from_dlpack(table[name].to_tensor())
        except (TypeError, ValueError):
            batch[name] = table[name]
        else:
            batch[name] = tensor.clone() if must_clone else tensor
    return batch
