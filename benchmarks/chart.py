"""Draw docs/speed.svg from the tables in docs/performance.md."""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

DOCS = Path(__file__).parents[1] / "docs"
READS = {
    "lineitem_arrowrs_snappy": "TPC-H lineitem, Snappy",
    "lineitem_pyarrow_zstd": "TPC-H lineitem, zstd",
    "store_sales": "TPC-DS store_sales",
    "embeddings": "Embeddings",
    "levels_list3": "Lists three deep",
    "many_files": "1,000 small files",
    "wide_10k_64mib": "10,000 columns",
    "small_mixed_10k": "One file of 275 kB",
}
WRITES = {
    "lineitem_arrowrs_snappy": "TPC-H lineitem",
    "store_sales": "TPC-DS store_sales",
    "matrix_float_card0_run1": "Random floats",
    "matrix_integral_card1000_run1": "1,000 distinct integers",
    "matrix_string_card0_run1": "Random strings",
    "matrix_string_card1000_run1": "1,000 distinct strings",
    "matrix_list_card1000_run1": "Lists of lists",
    "matrix_timestamp_card0_run32": "Runs of timestamps",
}


def first_table(section: str) -> dict[str, dict[str, str]]:
    """The rows of a section's first table of workloads, by name."""
    text = (DOCS / "performance.md").read_text().partition(f"## {section}\n")[2]
    lines = text[text.index("| Workload |") :].partition("\n\n")[0].splitlines()
    names, _, *rows = ([cell.strip(" *`") for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(names, row, strict=True)) for row in rows}


def draw(axes: Axes, title: str, section: str, ours: str, workloads: dict[str, str]) -> None:
    """Each pair of bars is scaled to its longer one."""
    rows = [first_table(section)[name] for name in workloads]
    longest = [max(float(row[ours]), float(row["cuDF"])) for row in rows]
    for shift, column, label, colour in [(-0.2, ours, "warpquet", "#0b7a75"), (0.2, "cuDF", "cuDF", "#b8bec6")]:
        widths = [float(row[column]) / most for row, most in zip(rows, longest, strict=True)]
        bars = axes.barh([index + shift for index in range(len(rows))], widths, 0.38, label=label, color=colour)
        axes.bar_label(bars, [row[column] for row in rows], padding=3, fontsize=8)
    axes.set(title=title, xticks=[], xlim=(0, 1.15), frame_on=False)
    axes.set_yticks(range(len(rows)), workloads.values())
    axes.tick_params(length=0)
    axes.invert_yaxis()


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    draw(left, "Read into an H100 (ms)", "Into GPU memory", "Warm", READS)
    draw(right, "Write to a file with Snappy (ms)", "Writing", "File", WRITES)
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
