"""`python -m warpquet FILE` reads a file, and shows its schema, its first rows and where the time went."""

from __future__ import annotations

import argparse
import platform
import sys
import time
from collections.abc import Callable
from typing import TypeVar

import warpquet
from warpquet import _native

T = TypeVar("T")
PHASES = {
    "scan": "opening files, and parsing footers",
    "upload": "reading and uploading, while earlier pages are decoded",
    "decode": "decompressing and decoding what is left",
    "finish": "joining pieces, and building the arrays",
    "transfer": "copying the result to another device",
}


def timed(label: str, action: Callable[[], T]) -> T:
    start = time.perf_counter()
    result = action()
    print(f"{label:<28}{(time.perf_counter() - start) * 1e3:10.2f} ms")
    return result


def doctor() -> None:
    import pyarrow

    versions = [("warpquet", warpquet.__version__), ("Python", platform.python_version())]
    for name, value in [*versions, ("pyarrow", pyarrow.__version__), *_native.describe()]:
        print(f"{name:<10}{value}")


def show(arguments: argparse.Namespace) -> bool:
    """Returns whether the check, if there is one, has passed."""
    import pyarrow.parquet

    from warpquet._compare import difference

    def read() -> warpquet.Table:
        return warpquet.read_parquet(arguments.file, engine=arguments.engine, device=arguments.device)

    timed("start-up, once a process", lambda: warpquet.warm_up(arguments.device, wait=True))
    timed("first read", read)
    table = timed("second read", read)
    for phase, milliseconds in table.stats.phases.items():
        print(f"  {phase:<26}{milliseconds:10.2f} ms  {PHASES[phase]}")
    ours = timed("to_arrow", table.to_arrow) if arguments.check else None
    theirs = timed("pyarrow's read", lambda: pyarrow.parquet.read_table(arguments.file)) if arguments.check else None
    schema = table.schema.to_string(show_schema_metadata=False, show_field_metadata=False)
    print(f"\n{schema}\n\n{table}\n\n{table.stats}\nDecoded by the {table.stats.engine.upper()} engine.")
    if not arguments.check:
        return True
    found = difference(ours, theirs, may_widen=True)
    print(f"The result DIFFERS from pyarrow's: {found}" if found else "The result equals pyarrow's.")
    return found is None


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m warpquet", description=__doc__)
    parser.add_argument("file", nargs="?", help="a Parquet file, or a folder of them")
    parser.add_argument("--check", action="store_true", help="compare the result with pyarrow's")
    parser.add_argument("--doctor", action="store_true", help="describe the driver, the GPUs and this build")
    parser.add_argument("--engine", choices=["auto", "gpu", "cpu"], default="auto")
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    arguments = parser.parse_args()
    if arguments.file is None and not arguments.doctor:
        parser.error("name a file, or pass --doctor")
    try:
        if arguments.doctor:
            doctor()
        return 0 if arguments.file is None or show(arguments) else 1
    except (warpquet.Error, OSError, ValueError) as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
