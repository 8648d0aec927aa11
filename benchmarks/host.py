"""Time reads that end in host memory: by way of the GPU, by the CPU engine, and by pyarrow and Polars.

`python benchmarks/host.py /dev/shm/workloads`. Each reader has a new process for each workload, so that no memory is
left from another. Its first timed read may reuse the memory of a result that was dropped. The later ones are "kept":
all earlier results are alive, so the system must first clear each page. Times are in milliseconds.
"""

from __future__ import annotations

import argparse
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars
import pyarrow.parquet as pq
import warpquet
from report import Report, Row, parse_arguments
from timing import check_equal, files_of, generate, median, milliseconds
from warpquet import _native
from workloads import WORKLOADS

OURS: dict[str, Callable[[Path], object]] = {
    "to_arrow": lambda path: warpquet.read_parquet(path, device="cuda").to_arrow(),
    "GPU engine": lambda path: warpquet.read_parquet(path, device="cpu", engine="gpu").to_arrow(),
    "CPU engine": lambda path: warpquet.read_parquet(path, device="cpu").to_arrow(),
}
READERS = OURS | {"pyarrow": pq.read_table, "polars": polars.read_parquet}


def measure(reader: str, path: Path, runs: int) -> Row:
    kept: list[object] = []

    def read() -> None:
        kept.append(READERS[reader](path))

    if reader in OURS:
        check_equal(f"{path}, by {reader}", READERS[reader](path), pq.read_table(path))
    read()
    kept.clear()
    return {reader: milliseconds(read), f"{reader}, kept": median(read, runs)}


def measure_bus(path: Path, runs: int) -> Row:
    """The file's upload and the result's download, each on its own, and both at once with nothing decoded."""
    table = warpquet.read_parquet(path, device="cuda")
    upload = partial(_native.upload_only, files_of(path))
    with ThreadPoolExecutor(1) as other:

        def both() -> object:
            uploading = other.submit(upload)
            return table.to_arrow(), uploading.result()

        return {"upload": median(upload, runs), "download": median(table.to_arrow, runs), "both": median(both, runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a regular expression over workload names")
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the workloads")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parse_arguments(parser)
    generate(arguments.folder, arguments.only, arguments.scale)
    report, processes = Report("workload"), multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["polars", "pyarrow.dataset", "pyarrow.parquet"])
    for name in sorted(filter(re.compile(arguments.only).search, WORKLOADS)):
        row: Row = {}
        steps: list[Callable[[Path, int], Row]] = [*(partial(measure, reader) for reader in READERS), measure_bus]
        for step in steps:
            with ProcessPoolExecutor(1, processes) as pool:
                row |= pool.submit(step, arguments.folder / f"{name}.parquet", arguments.runs).result()
        report.add(name, row)


if __name__ == "__main__":
    main()
