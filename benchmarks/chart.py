"""Draw docs/speed.svg from the table of reads in docs/performance.md."""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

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
BARS = [("Warm", "warpquet", "#0b7a75"), ("cuDF", "cuDF", "#b8bec6")]


def read_times() -> dict[str, dict[str, str]]:
    text = (DOCS / "performance.md").read_text()
    lines = text[text.index("| Workload | Warm |") :].partition("\n\n")[0].splitlines()
    names, _, *rows = ([cell.strip(" *`") for cell in line.strip("|").split("|")] for line in lines)
    return {row[0]: dict(zip(names, row, strict=True)) for row in rows}


def draw(axes: Axes, title: str, rows: dict[str, dict[str, str]]) -> None:
    """Each pair of bars is scaled to its longer one."""
    longest = [max(float(row[column]) for column, _, _ in BARS) for row in rows.values()]
    for shift, (column, label, colour) in zip((-0.2, 0.2), BARS, strict=True):
        widths = [float(row[column]) / most for row, most in zip(rows.values(), longest, strict=True)]
        bars = axes.barh([index + shift for index in range(len(rows))], widths, 0.38, label=label, color=colour)
        axes.bar_label(bars, [row[column] for row in rows.values()], padding=3, fontsize=8)
    axes.set(title=title, xticks=[], xlim=(0, 1.15), frame_on=False)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(length=0)
    axes.invert_yaxis()


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    times = read_times()
    figure, panels = plt.subplots(1, len(PANELS), figsize=(9, 3), layout="constrained")
    for axes, (title, workloads) in zip(panels, PANELS.items(), strict=True):
        draw(axes, title, {label: times[name] for name, label in workloads.items()})
    figure.suptitle("Milliseconds to read into an H100", fontweight="bold")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
