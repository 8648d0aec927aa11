from collections.abc import Sequence
from typing import Any, TypeAlias, final

from warpquet._native._sources import File
from warpquet._native._table import Export, Table

_Decoding: TypeAlias = tuple[list[str], str | None, bool, int, int | None]
_Clauses: TypeAlias = list[list[tuple[int, str, Any]]]
_FileColumns: TypeAlias = tuple[object, list[Any]]
_Segment: TypeAlias = tuple[int, int, int, int, int]

@final
class Stats:
    engine: str
    bytes_read: int
    row_groups_read: int
    peak_device_bytes: int
    milliseconds: float
    pages: int
    waves: int
    host_decompressed_pages: int
    kernel_launches: int
    host_waits: int
    phases: dict[str, float]

@final
class Dataset:
    def __init__(
        self,
        inputs: Sequence[File],
        decoding: _Decoding,
        of_files: _FileColumns | None = None,
        row_index_name: str | None = None,
        fixed: tuple[list[str], object] | None = None,
        inserts_missing: bool = False,
    ) -> None: ...
    def stores(self, name: str) -> bool: ...
    def metadata(self, key: str) -> bytes | None: ...
    def footer(self, file: int) -> bytes: ...
    def schema(self, names: Sequence[str]) -> Export: ...
    def rows(self, row_groups: Sequence[Sequence[int]] | None) -> Plan: ...
    def plan(
        self, within: Plan, columns: Sequence[str] | None, filter: tuple[list[str], _Clauses] | None, prunes: bool
    ) -> Plan: ...

@final
class Plan:
    num_rows: int
    filters_rows: bool
    def schema(self) -> Export: ...
    def segments(self) -> list[_Segment]: ...
    def with_segments(self, saved: Sequence[_Segment]) -> Plan: ...
    def slice(self, first: int, count: int | None) -> Plan: ...
    def shard(self, rank: int, world_size: int, is_equal: bool, seed: int | None) -> Plan: ...
    def split(self, target_bytes: int) -> list[Plan]: ...
    def judge_all(self) -> list[tuple[int, int, int, int, str]]: ...
    def read(
        self, device: str | None, engine: str, shows_bar: bool | None, most_rows: int | None, window_bytes: int | None
    ) -> tuple[Table, Stats]: ...
    def batches(
        self,
        device: str | None,
        engine: str,
        rows: int | None,
        seed: int | None,
        shuffle_window: int | None,
        start: int,
        drop_last: bool,
        memory_limit: int | None,
        window_bytes: int | None,
    ) -> Batches: ...

@final
class Batches:
    def next(self) -> tuple[Table, Stats] | None: ...
    def close(self) -> None: ...

def read(
    inputs: Sequence[File],
    decoding: _Decoding,
    columns: Sequence[str] | None,
    row_groups: Sequence[Sequence[int]] | None,
    device: str | None,
    engine: str,
    shows_bar: bool | None,
) -> tuple[Table, Stats]: ...
def check_target(device: str | None, engine: str) -> None: ...
def matching_files(columns: _FileColumns, num_files: int, clauses: _Clauses) -> list[int]: ...
def upload_only(inputs: Sequence[File | str]) -> None: ...
