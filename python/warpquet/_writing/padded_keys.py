"""Finds a partition key of text that a scan of only some folders has taken for a number."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from warpquet._reading.partitions import HIVE_NULL
from warpquet._sources.patterns import HADOOP_FOLDER_MARKER
from warpquet._table import Table
from warpquet._writing.hive import key_of, text_of, with_parents

if TYPE_CHECKING:
    from collections.abc import Iterable

    from warpquet._reading.dataset import Dataset
    from warpquet._writing.hive import Folder

# Of each level, when a key's other values are looked for. A store takes tens of milliseconds for each.
MOST_LISTED_FOLDERS = 64
INTEGER = re.compile(r"[-+]?[0-9]+")


def text_taken_for_a_number(dataset: Dataset, paths: Iterable[str], root: Folder) -> str | None:
    """A folder such as `zip=00501` beside `zip=K1A`, of which the scan has seen only the first."""
    import pyarrow

    table, inferred, _ = dataset.native.file_columns([0])
    kinds = {field.name: getattr(field.type, "value_type", field.type) for field in Table(table).schema}
    numbers = {key for key in inferred if pyarrow.types.is_integer(kinds[key])}
    padded = {
        key_of(folder): folder
        for folder in with_parents(paths)
        if key_of(folder) in numbers and INTEGER.fullmatch(text := text_of(folder)) and str(int(text)) != text
    }
    return next((folder for folder in padded.values() if _has_text_at_depth_of(folder, root)), None)


def _has_text_at_depth_of(folder: str, root: Folder) -> bool:
    """Whether a folder of the same key holds text. Those below the same parents are looked at first."""
    level = [""]
    for part in folder.split("/"):
        parents = sorted(level, key=lambda parent: not folder.startswith(parent))[:MOST_LISTED_FOLDERS]
        entries = (entry for parent in parents for entry in root.entries(parent) if key_of(entry) == key_of(part))
        level = [f"{entry}/" for entry in entries if not entry.endswith(HADOOP_FOLDER_MARKER)]
    texts = (entry for entry in level if (text := text_of(entry[:-1])) != HIVE_NULL and not INTEGER.fullmatch(text))
    return any(root.holds_entries(entry[:-1]) for entry in texts)
