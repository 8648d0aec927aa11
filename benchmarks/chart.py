"""Draw docs/speed.svg from benchmarks/results/read.md, and print the ratios that the README and the manual quote.

Given another file that `read.py --output` has written, it first copies that file to benchmarks/results/read.md.
"""

from __future__ import annotations

import argparse
import re
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from report import RESULTS, Row, read_rows

DOCS = Path(__file__).parents[1] / "docs"
PANELS = {
    "Large files": {
        "lineitem_arrowrs_snappy": "TPC-H lineitem, Snappy",
        "lineitem_pyarrow_zstd": "TPC-H lineitem, zstd",
        "store_sales": "Sales, in Spark's layout",
        "embeddings": "Embeddings",
        "text": "Documents",
    },
    "Awkward shapes": {
        "levels_list3": "Lists three deep",
        "many_files": "1,000 small files",
        "wide_nested": "2,048 nested columns",
        "wide_10k_64mib": "10,000 columns",
        "small_mixed_10k": "One file of 275 kB",
    },
}
BARS = [("warm", "warpquet", "#0b7a75"), ("cuDF", "cuDF", "#b8bec6")]


def print_ratios(times: dict[str, Row]) -> None:
    """The awkward layouts are left out, because cuDF's few worst cases would dominate the mean."""
    large = {
        name: row for name, row in times.items() if not name.startswith(("small_", "nulls_", "real_")) and "cuDF" in row
    }
    ratios = {name: row["cuDF"] / row["warm"] for name, row in large.items()}
    least = min(ratios, key=ratios.__getitem__)
    print(f"{len(ratios)} large workloads: {statistics.geometric_mean(ratios.values()):.1f} times as fast as cuDF")
    print(f"At the least: {ratios[least]:.1f} times, on {least}")


def draw(axes: Axes, title: str, rows: dict[str, Row]) -> None:
    """Each pair of bars is scaled to its longer one."""
    longest = [max(row[column] for column, _, _ in BARS) for row in rows.values()]
    for shift, (column, label, colour) in zip((-0.2, 0.2), BARS, strict=True):
        widths = [row[column] / most for row, most in zip(rows.values(), longest, strict=True)]
        bars = axes.barh([index + shift for index in range(len(rows))], widths, 0.38, label=label, color=colour)
        axes.bar_label(bars, [f"{row[column]:g}" for row in rows.values()], padding=3, fontsize=8)
    axes.set(title=title, xticks=[], xlim=(0, 1.15), frame_on=False)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(length=0)
    axes.invert_yaxis()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=RESULTS / "read.md")
    arguments = parser.parse_args()
    times = read_rows(arguments.results)
    if missing := [name for names in PANELS.values() for name in names if "cuDF" not in times.get(name, {})]:
        sys.exit(f"{arguments.results} has no time of cuDF for {', '.join(missing)}")
    (RESULTS / "read.md").write_text(arguments.results.read_text())
    print_ratios(times)

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(9, 3), layout="constrained")
    for axes, (title, workloads) in zip(panels, PANELS.items(), strict=True):
        draw(axes, title, {label: times[name] for name, label in workloads.items()})
    (gpu,) = re.findall(r"^- cuda:0: ([^,]+)", arguments.results.read_text(), re.MULTILINE)
    figure.suptitle(f"Milliseconds to read into GPU memory, {gpu}", fontweight="bold")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
