from collections.abc import Sequence
from typing import final

from warpquet._native._table import Table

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
