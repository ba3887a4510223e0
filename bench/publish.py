"""Puts measured rows into the manual: the table between `<!-- GROUP -->` and `<!-- end -->`, and its plot."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from harness import Curve, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEADING = "| what | measured | target |\n|---|---|---|"


def line_of(row: Row) -> str:
    return f"| {row.what} | {row.measured} | {row.target}{'' if row.met else ': **missed**'} |"


def machine() -> str:
    about = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", about)
    unit = " with AVX-512" if " avx512f" in about else " with AVX2" if " avx2" in about else ""
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'a processor'}{unit}"


def draw_bars(figure: Figure, bars: list[tuple[str, float]]) -> None:
    labels, seconds = zip(*reversed(bars), strict=True)
    figure.set_size_inches(7, 0.8 + 0.35 * len(bars))
    axes = figure.subplots()
    colours = ["#1f6fb2" if label.startswith("capsule") else "#9aa3ab" for label in labels]
    axes.bar_label(axes.barh(labels, seconds, color=colours), fmt="%.0f s", padding=3)
    axes.set(xlabel="seconds", xlim=(0, 1.12 * max(seconds)))


def draw_curves(figure: Figure, curves: list[Curve]) -> None:
    panels = list(dict.fromkeys(curve.panel for curve in curves))
    figure.set_size_inches(10, 2.2 * len(panels))
    grid = figure.subplots(len(panels), len(curves[0].costs), sharey="row", squeeze=False)
    for curve in curves:
        row = grid[panels.index(curve.panel)]
        row[0].set_ylabel(curve.panel)
        for axes, (name, costs) in zip(row, curve.costs.items(), strict=True):
            axes.plot(costs, curve.scores, label=curve.label)
            axes.set(xlabel=name, xscale="log")
            axes.minorticks_off()
    grid[0, 0].legend(frameon=False, fontsize="small")


@contextmanager
def plot(path: Path) -> Iterator[Figure]:
    import matplotlib as mpl
    import matplotlib.figure

    style = {"svg.fonttype": "none", "svg.hashsalt": "capsule", "axes.spines.top": False, "axes.spines.right": False}
    with mpl.rc_context(style):
        figure = mpl.figure.Figure(layout="constrained")
        yield figure
        path.parent.mkdir(exist_ok=True)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def publish(folder: Path, group: str, rows: list[Row]) -> None:
    lines = [f"`./run bench {group}`, on {machine()}:", "", HEADING, *map(line_of, rows)]
    if bars := [row.bar for row in rows if row.bar]:
        with plot(folder / f"plots/{group}.svg") as figure:
            draw_bars(figure, bars)
        lines += ["", f"![The times of that table, as bars](plots/{group}.svg)"]
    if curves := [row.curve for row in rows if row.curve]:
        with plot(folder / f"plots/{group}.svg") as figure:
            draw_curves(figure, curves)
        lines += ["", f"![The best validation score so far, against each cost](plots/{group}.svg)"]
    opening = f"<!-- {group} -->\n"
    pages = [page for page in folder.glob("*.md") if opening in page.read_text()]
    if not pages:
        print(f"no page in {folder} has {opening.strip()}, so that table is only printed", file=sys.stderr)
    for page in pages:
        before, _, rest = page.read_text().partition(opening)
        page.write_text(before + opening + "\n".join(lines) + "\n\n" + rest[rest.index("<!-- end -->") :])
