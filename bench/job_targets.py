"""A user's whole job, from arrays to a file of predictions: beside PyG's, and beside another commit's."""

import os
import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from harness import AS_PYG, HERE, MIB, WIDE, Bench, Report, Row, mpirun, phases_of, run_json

BUDGET = "--memory 512MiB"
EPOCHS = 3
GAT = "--model gat --layers 3 --hidden 256 --heads 4 --fanout 10,10,10"


@dataclass(frozen=True)
class Job:
    seconds: dict[str, float]
    test: float
    peaks: list[int]  # of import, train and predict
    trained: Report

    @property
    def precision(self) -> str:
        return str(self.trained.get("precision", "float32"))

    @property
    def whole(self) -> float:
        return self.seconds["the whole job"]


def run_job(bench: Bench, flags: str, ranks: int = 0) -> Job:
    """The whole is by the clock, so it also has validation, checkpoints and whatever else no phase reports.

    With `ranks`, the job has so many cores. Each rank takes one, and import, which is one process, takes them all.
    """
    arrays, out = bench.generated("medium"), bench.work / "predictions.csv"
    for stale in ("medium-1.store", "medium-1.store.cache", "run"):
        shutil.rmtree(bench.work / stale, ignore_errors=True)
    out.unlink(missing_ok=True)
    os.sync()  # So that no job pays for the writes of what ran before it.
    began = time.perf_counter()
    store, run = bench.work / "medium-1.store", bench.work / "run"
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[: ranks or None]))
    imported = run_json(
        "taskset", "-c", cores, bench.command, "import", arrays, store, "--undirected", *BUDGET.split(), "--json"
    )
    command = [*(mpirun(ranks, "hwthread") if ranks else []), bench.command]
    shared = bench.on_device(f"{BUDGET} --json" + (" --threads 1" if ranks else ""))
    trained = run_json(*command, "train", store, "--out", run, *flags.split(), *shared)
    predicted = run_json(*command, "predict", run, "--out", out, *shared)
    seconds = phases_of(imported, trained, predicted) | {"the whole job": time.perf_counter() - began}
    peaks = [report["peak_rss_bytes"] for report in (imported, trained, predicted)]
    return Job(seconds, trained["test"], peaks, trained)


def run_baseline(bench: Bench, flags: str) -> Job | None:
    return run_job(replace(bench, command=bench.baseline), flags) if bench.baseline else None


def beside(bench: Bench, what: str, ours: float, theirs: float | None, target: float | None = None) -> Row:
    if theirs is None:
        return Row(what, f"{ours:.1f} s")
    measured = f"{ours:.1f} s; {bench.baseline_name} {theirs:.1f} s: {theirs / ours:.2f}x"
    return Row(what, measured, f"at least {target:g}x", theirs >= target * ours) if target else Row(what, measured)


def phases(bench: Bench, ours: Job, before: Job | None, targets: dict[str, float]) -> Iterator[Row]:
    for phase, seconds in ours.seconds.items():
        yield beside(bench, phase, seconds, before.seconds[phase] if before else None, targets.get(phase))
    peaks = ", ".join(f"{peak / MIB:.0f}" for peak in ours.peaks)
    yield Row("peak RSS of import, train and predict", f"{peaks} MiB", "under 512", max(ours.peaks) < 512 * MIB)
    yield Row("test accuracy", f"{ours.test:.2%}" + (f"; {bench.baseline_name} {before.test:.2%}" if before else ""))


def beside_pyg(bench: Bench, ours: Job) -> Row:
    flags = f"{WIDE} --epochs 1 --batches 40 --precision {ours.precision} --predict {bench.work / 'pyg.csv'}"
    peer = run_json(bench.peer, HERE / "peer_pyg.py", bench.generated("medium"), *bench.on_device(flags))
    load, epoch, inference = (peer[f"{part}_seconds"] for part in ("load", "epoch", "predict"))
    whole = load + EPOCHS * (epoch + peer["validate_seconds"]) + inference
    measured = (
        f"{whole:.0f} s: {whole / ours.whole:.1f}x ours. Loading {load:.0f} s, an epoch {epoch:.0f} s, layer-wise "
        f"inference {inference:.0f} s; peak RSS {peer['peak_rss_bytes'] / MIB:,.0f} MiB"
    )
    name = f"PyG in memory, {ours.precision}"
    return Row(f"the whole job of {name}", measured, bar=(name, whole))


def headline(bench: Bench) -> Iterator[Row]:
    flags = f"{WIDE} --epochs {EPOCHS}"
    before = run_baseline(bench, flags)
    ours = run_job(bench, f"{flags} --precision float32")
    targets = {"planning": 4, "an epoch": 1.35, "exact scores": 3, "predictions for all nodes": 3, "the whole job": 2.2}
    for row in phases(bench, ours, before, targets):
        yield replace(row, bar=("capsule, float32", ours.whole)) if row.what == "the whole job" else row

    store = bench.work / "medium-1.store"
    shutil.rmtree(next(store.with_suffix(".store.cache").glob("*-outputs*")))
    alone = bench.capsule("predict", bench.work / "run", flags=f"--out {bench.work / 'predictions.csv'} {BUDGET}")
    theirs = before.seconds["predictions for all nodes"] if before else None
    yield beside(bench, "predictions, without the outputs that `train` kept", alone["seconds"], theirs)
    if bench.peer:
        yield beside_pyg(bench, ours)

    if bench.capsule("plan", store, flags=f"{flags} {BUDGET}")["precision"] != "bfloat16":
        yield Row("an epoch in bfloat16", "not measured: there is no unit for it here")
        return
    fast = run_job(bench, flags)
    for phase, target in [("an epoch", 2.2), ("the whole job", None)]:
        row = beside(
            bench, f"{phase} in bfloat16", fast.seconds[phase], before.seconds[phase] if before else None, target
        )
        yield row if target else replace(row, bar=("capsule, bfloat16", fast.whole))
    if bench.peer:
        yield beside_pyg(bench, fast)


def gat(bench: Bench) -> Iterator[Row]:
    flags = f"{GAT} --epochs {EPOCHS}"
    before = run_baseline(bench, flags)
    ours = run_job(bench, f"{flags} --precision float32")
    yield from phases(bench, ours, before, {"the whole job": 1.5})
    if bench.peer:
        timed = f"{GAT.replace('--heads 4', '')} --epochs 1 --batches 10 --no-scores"  # It always has four heads.
        peer = bench.pyg(bench.work / "medium-1.store", timed)
        ratio = peer["epoch_seconds"] / ours.seconds["an epoch"]
        measured = f"{peer['epoch_seconds']:.0f} s, peak RSS {peer['peak_rss_bytes'] / MIB:,.0f} MiB: {ratio:.1f}x ours"
        yield Row("an epoch of PyG in memory", measured, "at least 3x", ratio >= 3)


def scores_of(bench: Bench, store: Path, flags: str) -> list[float]:
    return [100 * bench.train(store, f"{flags} --seed {seed}")["test"] for seed in range(5)]


def spread_of(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.2f}% (deviation {statistics.stdev(scores):.2f})"


def shortcuts(bench: Bench) -> Iterator[Row]:
    """What shared draws, the sampled gradient and bfloat16 cost in accuracy."""
    graphs = [("small in a tenth of its nodes", bench.generated("small"), 3)]
    if bench.data:
        graphs.append(("facebook", bench.data / "facebook", 5))
        graphs.append(("amazon_photo", bench.data / "amazon_photo/amazon_photo.npz", 20))
    for name, source, epochs in graphs:
        store, _ = bench.imported(source)
        flags = f"{WIDE} --epochs {epochs} --keep-best"
        if source.name == "small-1":
            flags += f" --device-memory {bench.holding(1 / 10, store, flags)}KiB"
        chosen = bench.capsule("plan", store, flags=flags)["sampler"]
        plain = scores_of(bench, store, f"{flags} {AS_PYG}")
        yield Row(f"{name}, {epochs} epochs, `{AS_PYG}`", spread_of(plain))
        for precision in ["float32", "bfloat16"]:
            same = (chosen, precision) == ("uniform", "float32")
            scores = plain if same else scores_of(bench, store, f"{flags} --precision {precision}")
            holds = statistics.mean(scores) >= statistics.mean(plain) - 0.3
            what = f"the default sampler, here `{chosen}`, in {precision}"
            yield Row(what, spread_of(scores), "at most 0.3 point below", holds)
        if chosen != "labor":
            scores = scores_of(bench, store, f"{flags} --sampler labor --precision float32")
            yield Row("`--sampler labor`, in float32", spread_of(scores))
