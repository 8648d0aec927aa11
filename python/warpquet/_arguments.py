"""Checks of arguments that readers, writers and loaders share."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


def whole_number(value: Any, name: str, least: int = 0) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return min(int(value), 2**62)


def name_list(names: Iterable[Any], argument: str) -> list[Any]:
    if isinstance(names, str):
        raise TypeError(f"{argument} must be a list of names, such as [{names!r}]")
    return list(names)


def checked_seed(seed: Any) -> int:
    if not hasattr(seed, "__index__"):
        raise TypeError(f"seed must be a whole number, not {seed!r}")
    return int(seed) % 2**64
