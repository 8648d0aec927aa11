"""The options that every read has."""

from __future__ import annotations

from warpquet._arguments import name_list
from warpquet._reading.decryption import Decryption, native_keys
from warpquet._tuning import tuning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import TypedDict

    from warpquet._native import File, Keys

    class ReadOptions(TypedDict):
        read_dictionary: list[str]
        int96_unit: str | None
        verify_checksums: bool
        allows_empty_files: bool
        keys: Keys | None
        narrow_limit: int
        wave_bytes: int | None


def read_options(
    *,
    read_dictionary: Iterable[str] | None = None,
    int96_unit: str | None = None,
    verify_checksums: bool = False,
    allows_empty_files: bool = False,
    decryption: Decryption | None = None,
) -> ReadOptions:
    return {
        "read_dictionary": [] if read_dictionary is None else name_list(read_dictionary, "read_dictionary"),
        "int96_unit": int96_unit,
        "verify_checksums": verify_checksums,
        "allows_empty_files": allows_empty_files,
        "keys": native_keys(decryption),
        "narrow_limit": tuning.narrow_limit,
        "wave_bytes": tuning.wave_bytes,
    }


def for_files(options: ReadOptions, files: list[File]) -> ReadOptions:
    """A file of no bytes is passed over only beside other files."""
    return options if len(files) > 1 else {**options, "allows_empty_files": False}
