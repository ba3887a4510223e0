"""Puts measured rows into the manual: the table between `<!-- GROUP -->` and `<!-- end -->`, and its plot."""

import os
import re
import sys
from pathlib import Path

from harness import Row

HEADING = "| what | measured | target |\n|---|---|---|"


def line_of(row: Row) -> str:
    return f"| {row.what} | {row.measured} | {row.target}{'' if row.met else ': **missed**'} |"


def machine() -> str:
    about = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", about)
    unit = " with AVX-512" if " avx512f" in about else " with AVX2" if " avx2" in about else ""
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else 'a processor'}{unit}"


def plot(path: Path, bars: list[tuple[str, float]]) -> None:
    import matplotlib as mpl
    from matplotlib.figure import Figure

    labels, seconds = zip(*reversed(bars), strict=True)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "capsule"}):
        figure = Figure(figsize=(7, 0.8 + 0.35 * len(bars)), layout="constrained")
        axes = figure.subplots()
        colours = ["#1f6fb2" if label.startswith("capsule") else "#9aa3ab" for label in labels]
        axes.bar_label(axes.barh(labels, seconds, color=colours), fmt="%.0f s", padding=3)
        axes.set(xlabel="an epoch, in seconds", xlim=(0, 1.12 * max(seconds)))
        axes.spines[["top", "right"]].set_visible(False)
        path.parent.mkdir(exist_ok=True)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def publish(folder: Path, group: str, rows: list[Row]) -> None:
    lines = [f"`./run bench {group}`, on {machine()}:", "", HEADING, *map(line_of, rows)]
    if bars := [row.bar for row in rows if row.bar]:
        plot(folder / f"plots/{group}.svg", bars)
        lines += ["", f"![The epoch times of that table, as bars](plots/{group}.svg)"]
    opening = f"<!-- {group} -->\n"
    pages = [page for page in folder.glob("*.md") if opening in page.read_text()]
    if not pages:
        print(f"no page in {folder} has {opening.strip()}, so that table is only printed", file=sys.stderr)
    for page in pages:
        before, _, rest = page.read_text().partition(opening)
        page.write_text(before + opening + "\n".join(lines) + "\n\n" + rest[rest.index("<!-- end -->") :])
