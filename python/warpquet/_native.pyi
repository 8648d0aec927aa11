from collections.abc import Sequence
from typing import final

VERSION: str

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
class Export:
    def schema(self) -> object: ...
    def array(self, requested: object, on_device: bool) -> tuple[object, object]: ...
    def stream(self, requested: object, on_device: bool) -> object: ...

@final
class Table:
    num_rows: int
    num_columns: int
    column_names: list[str]
    nbytes: int
    device: str
    def metadata(self, key: str) -> bytes | None: ...
    def column(self, index: int) -> Column: ...
    def select(self, indices: Sequence[int]) -> Table: ...
    def to(self, device: str | None) -> Table: ...
    def head_on_host(self, num_rows: int) -> Table: ...
    def export(self) -> Export: ...

@final
class Column:
    table: Table
    null_count: int
    validity: Tensor | None
    values: Column | Tensor
    offsets: Tensor
    indices: Column
    dictionary: Column
    def field(self, name: str) -> Column: ...
    def as_tensor(self) -> Tensor: ...
    def export(self) -> Export: ...

@final
class Tensor:
    kind: str
    item_bytes: int
    shape: list[int]
    device: str
    def export_address(self) -> int: ...
    def copy(self) -> Tensor: ...
    def dlpack_device(self) -> tuple[int, int]: ...
    def dlpack(
        self, stream: object, max_version: tuple[int, int] | None, device: tuple[int, int] | None, copy: bool | None
    ) -> object: ...

def read(
    sources: Sequence[str | memoryview],
    columns: Sequence[str] | None,
    row_groups: Sequence[Sequence[int]] | None,
    device: str | None,
    engine: str,
    read_dictionary: Sequence[str],
    int96_unit: str | None,
    verify_checksums: bool,
    narrow_limit: int,
    wave_bytes: int | None,
) -> tuple[Table, Stats]: ...
def read_metadata(sources: Sequence[str | memoryview], key: str) -> bytes | None: ...
def upload_only(sources: Sequence[str | memoryview]) -> None: ...
def warm_up(device: str | None, wait: bool) -> None: ...
def release_memory(pinned: bool) -> None: ...
def memory_info() -> list[int]: ...
def describe() -> list[tuple[str, str]]: ...
