from collections.abc import Sequence
from typing import final

from warpquet._remote import RemoteFile

@final
class File:
    def __init__(
        self,
        place: RemoteFile | memoryview | str | int,
        name: str,
        partition_path: str = "",
        stamp: tuple[int, int, int] | None = None,
        is_lasting: bool = False,
    ) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def partition_path(self) -> str: ...

def list_local(paths: Sequence[str], is_alone: bool, is_lasting: bool) -> list[File]: ...
