"""The targets of sparse features: the store's size, accuracy in a small budget, and an epoch beside a dense store's."""

import shutil
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness import MIB, Bench, Report, Row, capsules_of, discard, run_json

MODEL = "--hidden 64"
TIGHT = "--memory 64MiB"
SEEDS = 3


def epoch_seconds(bench: Bench, source: Path, flags: str) -> float:
    """With only flags that release 1.0.0 has. The cache of its dense store takes over 20 GB, so it goes at once."""
    store, _ = bench.imported(source)
    run = bench.work / "run"
    shutil.rmtree(run, ignore_errors=True)
    report = run_json(bench.command, "train", store, "--out", run, *bench.on_device(f"{flags} --epochs 2"), "--json")
    discard(store)  # The release would not replace a sparse one.
    return float(report["epoch_seconds"])


def outline(reports: list[Report]) -> tuple[float, str]:
    score = statistics.mean(report["test"] for report in reports)
    peak = max(report["peak_rss_bytes"] for report in reports) / MIB
    return score, f"{score:.2%}; {capsules_of(reports[0])}; peak RSS {peak:.0f} MiB"


def sparse(bench: Bench) -> Iterator[Row]:
    if not bench.data:
        return
    source = bench.data / "coauthor_physics/coauthor_physics.npz"
    store, imported = bench.imported(source)
    size, dense = imported["store_bytes"], 4 * imported["nodes"] * imported["feature_width"]
    measured = f"{size / 1e6:.1f} MB, in {imported['seconds']:.1f} s; dense features take {dense / 1e6:,.0f} MB"
    yield Row("coauthor_physics, the store", measured, "under 20 MB", size < 20e6)

    def trained(flags: str) -> tuple[float, str]:
        return outline([bench.train(store, f"{flags} --epochs 10 --keep-best --seed {seed}") for seed in range(SEEDS)])

    whole, measured = trained(MODEL)
    yield Row(f"test accuracy over {SEEDS} seeds, `{MODEL}`, in memory", measured)
    tight, measured = trained(f"{MODEL} {TIGHT}")
    yield Row(f"the same with `{TIGHT}`", measured, "within 0.5 point", tight > whole - 0.005)

    for where, flags in [("in memory", MODEL), (f"with `{TIGHT}`", f"{MODEL} {TIGHT}")]:
        ours = epoch_seconds(bench, source, flags)
        if not bench.baseline:
            yield Row(f"an epoch {where}", f"{ours:.2f} s")
            continue
        theirs = epoch_seconds(replace(bench, command=bench.baseline), source, flags)
        measured = f"{ours:.2f} s; {bench.baseline_name} {theirs:.1f} s: {theirs / ours:.1f}x"
        yield Row(f"an epoch {where}", measured, "at least 5x", theirs >= 5 * ours)
