"""Check each workload against pyarrow, and then time its read beside the peers and the bare upload.

`python benchmarks/read.py /dev/shm/workloads --only 'codec|small'` first writes the workloads that are missing.
Times are in milliseconds. "first" is a call with no device memory cached, and "warm" is the median of later ones.
"""

from __future__ import annotations

import argparse
import csv
import importlib.util
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import warpquet
from warpquet import _native
from warpquet._compare import difference

HERE = Path(__file__).parent
Row = dict[str, float]


def milliseconds(action: Callable[[], object]) -> float:
    """The result is freed after the clock has stopped."""
    start = time.perf_counter()
    result = action()
    elapsed = time.perf_counter() - start
    del result
    return elapsed * 1e3


def median(measure: Callable[[], float], runs: int) -> float:
    return statistics.median(measure() for _ in range(runs))


def read_with_polars(path: Path) -> object:
    import polars

    return polars.read_parquet(path)


def read_with_cudf(path: Path) -> object:
    import pylibcudf

    files = sorted(map(str, path.iterdir())) if path.is_dir() else [str(path)]
    options = pylibcudf.io.parquet.ParquetReaderOptions.builder(pylibcudf.io.SourceInfo(files)).build()
    table = pylibcudf.io.parquet.read_parquet(options)
    pylibcudf.utils.DEFAULT_STREAM.synchronize()
    return table


PEERS: dict[str, Callable[[Path], object]] = {
    "pyarrow": pq.read_table,
    "polars": read_with_polars,
    "pylibcudf": read_with_cudf,
}


def check(table: warpquet.Table, path: Path, engine: str) -> None:
    expected_engine = "cpu" if engine == "cpu" or table.device == "cpu" and engine == "auto" else "gpu"
    if table.stats.engine != expected_engine:
        sys.exit(f"{path}: the {table.stats.engine} engine has decoded it")
    if found := difference(table.to_arrow(), pq.read_table(path), may_widen=True):
        sys.exit(f"{path}: {found}")


def measure(path: Path, target: Row, arguments: argparse.Namespace) -> Row:
    read = partial(warpquet.read_parquet, path, engine=arguments.engine, device=arguments.device)
    table = read()
    check(table, path, arguments.engine)
    row: Row = {
        "result MB": table.nbytes / 1e6,
        "peak MB": table.stats.peak_device_bytes / 1e6,
        "host pages": table.stats.host_decompressed_pages,
    }
    on_gpu = table.device != "cpu"
    del table
    warpquet.release_memory(pinned=False)
    row["first"] = milliseconds(read)
    row["warm"] = median(partial(milliseconds, read), arguments.runs * (1 if row["first"] > 5 else 5))
    if on_gpu:
        row["upload"] = median(partial(_native.time_upload, [str(path)]), 3)
    if on_gpu and arguments.scale == 1:
        row |= {"target": target["target_ms"], "x target": row["warm"] / target["target_ms"]}
        row |= {"x floor": row["warm"] / target["floor_ms"], "cuDF / ours": target["cudf_ms"] / row["warm"]}
    if arguments.to_arrow:
        kept: list[Any] = []
        row["to_arrow"] = median(partial(milliseconds, lambda: kept.append(read().to_arrow())), 3)
    for name in arguments.peers:
        if importlib.util.find_spec(name):
            row[name] = median(partial(milliseconds, partial(PEERS[name], path)), arguments.peer_runs)
    return row


def cell(value: float) -> str:
    return f"{value:.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a regular expression over workload names")
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the workloads, which voids the targets")
    parser.add_argument("--engine", choices=["auto", "gpu", "cpu"], default="auto")
    parser.add_argument("--device")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--peer-runs", type=int, default=3)
    parser.add_argument("--to-arrow", action="store_true", help="also time reads that end on the host")
    arguments = parser.parse_args()

    generate = [sys.executable, HERE / "workloads.py", arguments.folder, f"--only={arguments.only}"]
    subprocess.run([*generate, f"--scale={arguments.scale}"], check=True)
    with (HERE / "targets.tsv").open() as file:
        lines = csv.DictReader(file, delimiter="\t")
        targets = {line.pop("workload"): {name: float(text) for name, text in line.items()} for line in lines}
    warpquet.warm_up(arguments.device, wait=True)
    for index, name in enumerate(name for name in targets if re.search(arguments.only, name)):
        row = measure(arguments.folder / f"{name}.parquet", targets[name], arguments)
        if index == 0:
            print(f"| {'workload':<32}|" + "".join(f"{column:>11} |" for column in row))
            print("|---|" + "--:|" * len(row))
        print(f"| {name:<32}|" + "".join(f"{cell(value):>11} |" for value in row.values()), flush=True)


if __name__ == "__main__":
    main()
