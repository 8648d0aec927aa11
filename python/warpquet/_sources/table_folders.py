"""Warns when the files of a Delta or Iceberg table are read as plain Parquet."""

from __future__ import annotations

import os
from collections.abc import Iterable

from warpquet._errors import warn
from warpquet._sources.patterns import is_pattern

DELTA_LOG = "_delta_log"


def warn_of_table(kind: str) -> None:
    """`kind` is "delta" or "iceberg"."""
    warn(
        f"these are the files of a table in the {kind.title()} format, which as plain Parquet may give deleted and "
        f"outdated rows; use read_{kind} or scan_{kind}"
    )


def warn_of_delta_log(paths: Iterable[str]) -> None:
    """For the paths of a listing, in which a folder's path ends with a slash."""
    if any(f"/{DELTA_LOG}/" in path for path in paths):
        warn_of_table("delta")


def warn_of_local_table(source: str | os.PathLike[str]) -> None:
    """For a table's folder, one of its partitions, or a pattern within it."""
    folder = os.fsdecode(source)
    if "://" in folder or (folder.endswith(".parquet") and not is_pattern(folder)):
        return
    folder = os.path.abspath(os.path.expanduser(folder))
    while "=" in (name := os.path.basename(folder)) or is_pattern(name):
        folder = os.path.dirname(folder)
    metadata = os.path.join(os.path.dirname(folder), "metadata")
    if os.path.isdir(os.path.join(folder, DELTA_LOG)):
        warn_of_table("delta")
    elif name == "data" and os.path.isdir(metadata) and any(".metadata.json" in own for own in os.listdir(metadata)):
        warn_of_table("iceberg")
