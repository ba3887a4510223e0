"""What a new user gets with no tuning flag, beside the trivial baseline and other settings."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import Bench, Report, Row


@dataclass(frozen=True)
class Job:
    source: str
    rival: str  # The flags of another setting.
    least: float | None = None
    metric: str = ""  # Where it is not the one that train chooses.
    seeds: int = 3


JOBS = {
    "cora": Job("cora/cora.npz", "--layers 2 --hidden 64 --lr 0.01 --weight-decay 5e-4 --epochs 200"),
    "amazon_photo": Job("amazon_photo/amazon_photo.npz", "--layers 2 --lr 0.001 --epochs 100", 0.94, seeds=1),
    "facebook": Job("facebook", "--layers 2 --lr 0.001 --epochs 15", 0.93, seeds=1),
    "minesweeper": Job(
        "minesweeper/minesweeper.npz",
        "--layers 10 --hidden 64 --norm batch --residual --dropout 0.2 --lr 0.01 --method exact --epochs 300",
        0.90,
        "auc",
        seeds=1,
    ),
    "chameleon": Job("chameleon", "--dropout 0.1 --epochs 200", seeds=1),
    "coauthor_physics": Job(
        "coauthor_physics/coauthor_physics.npz", "--layers 2 --hidden 64 --lr 0.001 --epochs 10", 0.96, seeds=1
    ),
}
RARE_RIVALS = ("--no-class-weights", "--class-weights", "--balanced", "--layers 2 --lr 0.01", "--layers 1 --lr 0.01")


def trained(bench: Bench, store: Path, flags: str = "") -> Report:
    return bench.capsule("train", store, Path("--out"), bench.work / "run", flags=f"{flags} --device {bench.device}")


def score_of(bench: Bench, store: Path, job: Job, flags: str) -> tuple[float, Report]:
    """The mean test score, and the first seed's report."""
    reports = [trained(bench, store, f"{flags} --seed {seed}") for seed in range(job.seeds)]
    return statistics.mean(report[f"test_{job.metric}" if job.metric else "test"] for report in reports), reports[0]


def defaults(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    for name, job in JOBS.items():
        store, _ = bench.imported(bench.data / job.source)
        ours, report = score_of(bench, store, job, "")
        best, _ = score_of(bench, store, job, job.rival)
        is_error = report["task"] == "regression"
        form = ",.0f" if is_error else ".3f"
        baseline = 0.5 if job.metric == "auc" else report["test_baseline"]
        measured = f"{ours:{form}} (baseline {baseline:{form}}; epoch {report['kept_epoch']} of {len(report['loss'])})"
        floor = f"at least {job.least}" if job.least else ""
        yield Row(f"{name}, {job.metric or report['metric']}", measured, floor, ours >= (job.least or 0))
        is_near = ours <= 1.05 * best if is_error else ours >= best - 0.015
        yield Row(f"with `{job.rival}`", f"{best:{form}}", f"no flag within {'5%' if is_error else '0.015'}", is_near)


def stored(bench: Bench, name: str, **arrays: np.ndarray) -> Path:
    np.savez(bench.work / f"{name}.npz", allow_pickle=False, **arrays)
    return bench.imported(bench.work / f"{name}.npz")[0]


def rare(bench: Bench) -> Iterator[Row]:
    """A rare node's own features say nothing; its neighbours' are shifted a little."""
    nodes, rng = 100_000, np.random.default_rng(0)
    edges = rng.integers(nodes, size=(2, 5 * nodes))
    labels = np.zeros(nodes, np.int64)
    labels[rng.choice(nodes, 300, replace=False)] = 1
    features = rng.standard_normal((nodes, 16), np.float32)
    features[np.unique(edges[::-1][labels[edges] == 1]), :4] += 0.7
    store = stored(bench, "rare", edge_index=edges, x=features, y=labels)
    ours = trained(bench, store)
    rivals = {flags: trained(bench, store, flags)["test"] for flags in RARE_RIVALS}
    measured = f"{ours['test']:.3f} (baseline {ours['test_baseline']:.3f})"
    is_near = ours["test"] >= max(rivals.values()) - 0.05
    yield Row("300 rare nodes among 100,000, PR-AUC", measured, "within 0.05 of the best below", is_near)
    yield from (Row(f"with `{flags}`", f"{score:.3f}") for flags, score in rivals.items())


def leaks(bench: Bench) -> Iterator[Row]:
    nodes, rng = 100_000, np.random.default_rng(0)
    for degree in (1, 2, 10):
        edges = rng.integers(nodes, size=(2, degree * nodes // 2))
        store = stored(bench, "random", edge_index=edges, y=np.arange(nodes) % 2)  # The labels list every node.
        auc = trained(bench, store, "--task link --hidden 32 --epochs 5")["test"]
        yield Row(f"random links, mean degree {degree}, AUC", f"{auc:.3f}", "0.47 to 0.53", abs(auc - 0.5) <= 0.03)
