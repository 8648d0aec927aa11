"""What the benchmarks share: the clock, the check, and the printed table."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import warpquet
from warpquet._compare import difference

HERE = Path(__file__).parent
CHECKERS = 16
Row = dict[str, float]


def generate(folder: Path, only: str, scale: float = 1.0) -> None:
    subprocess.run([sys.executable, HERE / "workloads.py", folder, f"--only={only}", f"--scale={scale}"], check=True)


def check_equal(label: str, actual: pa.Table, expected: pa.Table) -> None:
    """Threads share the columns, as this would otherwise be most of a benchmark's time."""

    def compare(first: int) -> str | None:
        shares = (table.select(range(first, table.num_columns, CHECKERS)) for table in (actual, expected))
        return difference(*shares, may_widen=True)

    with ThreadPoolExecutor(CHECKERS) as pool:
        if found := next(filter(None, pool.map(compare, range(CHECKERS))), None):
            sys.exit(f"{label}: {found}")


def check(path: Path, *tables: warpquet.Table) -> None:
    expected = pq.read_table(path)
    for table in tables:
        check_equal(f"{path}, by the {table.stats.engine} engine", table.to_arrow(), expected)


def milliseconds(action: Callable[[], object]) -> float:
    """The result is freed after the clock has stopped."""
    start = time.perf_counter()
    result = action()
    elapsed = time.perf_counter() - start
    del result
    return elapsed * 1e3


def median(action: Callable[[], object], runs: int, prepare: Callable[[], object] | None = None) -> float:
    times = []
    for _ in range(runs):
        if prepare:
            prepare()
        times.append(milliseconds(action))
    return statistics.median(times)


class Report:
    """Prints rows as a Markdown table."""

    def __init__(self, title: str) -> None:
        self.title: str | None = title

    def add(self, name: str, row: Row) -> None:
        if self.title is not None:
            print(f"\n| {self.title:<32}|" + "".join(f" {column:>8} |" for column in row))
            print("|---|" + "--:|" * len(row))
            self.title = None
        cells = (f"{value:.0f}" if value >= 100 or value == int(value) else f"{value:.3g}" for value in row.values())
        print(f"| {name:<32}|" + "".join(f" {cell:>8} |" for cell in cells), flush=True)
