"""Check each workload against pyarrow, and then time its read beside the peers and the bare upload.

`python benchmarks/read.py /dev/shm/workloads --only 'codec|small'` first writes the workloads that are missing.
Times are in milliseconds. "first" is a call with no device memory cached, and "warm" is a later one. Both are medians.
"""

from __future__ import annotations

import argparse
import csv
import importlib.util
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import warpquet
from cudf_peer import CudfPeer, start_cudf
from report import Report, Row, parse_arguments
from timing import HERE, check, evict, files_of, generate, median
from warpquet import _native

# The targets hold for a bare upload at this rate.
ASSUMED_BYTES_PER_MS = 42e6


def read_with_polars(path: Path) -> object:
    import polars

    return polars.read_parquet(path)


HOST_PEERS: dict[str, Callable[[Path], object]] = {"pyarrow": pq.read_table, "polars": read_with_polars}


def measure(path: Path, target: Row, cudf: CudfPeer | None, arguments: argparse.Namespace) -> Row:
    read = partial(warpquet.read_parquet, path, engine=arguments.engine, device=arguments.device)
    timed = partial(median, prepare=partial(evict, path) if arguments.from_disk else None)
    table = read()
    on_gpu = table.device != "cpu"
    if table.stats.engine != {"auto": "gpu" if on_gpu else "cpu"}.get(arguments.engine, arguments.engine):
        sys.exit(f"{path}: the {table.stats.engine} engine has decoded it")
    check(path, table)
    row: Row = {"result MB": round(table.nbytes / 1e6), "peak MB": round(table.stats.peak_device_bytes / 1e6)}
    row["host pages"] = table.stats.host_decompressed_pages
    del table
    row["first"] = median(read, 3, prepare=partial(warpquet.release_memory, pinned=False))
    row["mapped MB"] = round(warpquet.memory_info().device_bytes_cached / 1e6)
    row["warm"] = timed(read, arguments.runs * (1 if row["first"] > 20 or arguments.from_disk else 3))
    if on_gpu:
        row["upload"] = timed(partial(_native.upload_only, files_of(path)), min(arguments.runs, 5))
    if cudf is not None:
        row["cuDF"] = cudf.read(path, arguments.peer_runs, arguments.from_disk)
        row["cuDF / warm"] = row["cuDF"] / row["warm"]
    if on_gpu and arguments.scale == 1:
        assumed_upload = sum(Path(name).stat().st_size for name in files_of(path)) / ASSUMED_BYTES_PER_MS
        row |= {"target": target["target_ms"], "allowed": target["target_ms"] + max(0, row["upload"] - assumed_upload)}
        row["x allowed"] = row["warm"] / row["allowed"]
        row["x floor"] = row["warm"] / target["floor_ms"]
    for name, read_with_peer in HOST_PEERS.items():
        if name in arguments.peers and importlib.util.find_spec(name):
            row[name] = timed(partial(read_with_peer, path), arguments.peer_runs)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a regular expression over workload names")
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the workloads, which voids the targets")
    parser.add_argument("--engine", choices=["auto", "gpu", "cpu"], default="auto")
    parser.add_argument("--device")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--peers", nargs="*", choices=["cudf", *HOST_PEERS], default=["cudf", *HOST_PEERS])
    parser.add_argument("--peer-runs", type=int, default=3)
    parser.add_argument("--from-disk", action="store_true", help="drop each file from the page cache before a read")
    arguments = parse_arguments(parser)

    generate(arguments.folder, arguments.only, arguments.scale)
    with (HERE / "targets.tsv").open() as file:
        lines = csv.DictReader(file, delimiter="\t")
        targets = {line.pop("workload"): {name: float(text) for name, text in line.items()} for line in lines}
    warpquet.warm_up(arguments.device, wait=True)
    cudf = start_cudf(arguments.peers)
    report = Report("workload")
    for name in filter(re.compile(arguments.only).search, targets):
        report.add(name, measure(arguments.folder / f"{name}.parquet", targets[name], cudf, arguments))


if __name__ == "__main__":
    main()
