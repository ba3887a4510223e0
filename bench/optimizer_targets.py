"""What AG2m's decompositions save on the three kinds of task, and DCRNN against forecasts that learn nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import Bench, Curve, Row, mpirun

SUBDOMAINS = 5


@dataclass(frozen=True)
class Problem:
    name: str
    metric: str
    flags: str
    batch_size: int
    epochs: int  # of Adam and AG2m
    seeds: int
    partitioner: str

    def optimizers(self) -> dict[str, str]:
        cut = f"--subdomains {SUBDOMAINS} --global-steps 1 --partitioner {self.partitioner}"
        cut += f" --epochs {3 * self.epochs // 2}"
        return {
            "Adam": f"--epochs {self.epochs}",
            "AG2m": f"--optimizer ag2m --epochs {self.epochs}",
            "DD-AG2m": f"--optimizer dd-ag2m {cut}",
            "2DD-AG2m": f"--optimizer 2dd-ag2m --coarse-steps 4 {cut}",
        }


PROBLEMS = [
    Problem("PROTEINS", "loss", "--model gcn --layers 4 --hidden 32 --pool mean --dropout 0", 30, 20, 3, "spectral"),
    Problem("chameleon", "rmse", "--layers 2 --hidden 32 --fanout -1", 250, 20, 2, "label-propagation"),
    Problem("los_loop", "mae", "--layers 1 --hidden 8 --hops 1 --window 6 --horizon 3", 60, 6, 1, "graclus"),
]


def store_of(bench: Bench, data: Path, name: str) -> Path:
    if name != "los_loop":
        return bench.imported(data / name, "--normalize standard" if name == "PROTEINS" else "")[0]
    store = bench.work / "los_loop.store"
    files = [Path("--adjacency"), data / "los_loop/los_adj.csv", Path("--series"), data / "los_loop/los_speed.csv"]
    bench.capsule("import", *files, store, flags="--force --split 0.6,0.2,0.2")
    return store


def curve_of(bench: Bench, store: Path, problem: Problem, label: str) -> Curve:
    """The best validation score so far after each epoch, as a mean over the seeds."""
    flags = f"{problem.flags} --metric {problem.metric} --threads 1 {problem.optimizers()[label]}"
    runs = []
    for seed in range(problem.seeds):
        bench.train(store, f"{flags} --batch-size {problem.batch_size} --seed {seed}")
        runs.append(bench.epochs())

    def of(key: str) -> np.ndarray:
        return np.array([[epoch[key] for epoch in run] for run in runs])

    costs = {
        "concurrent cost": of("concurrent_cost").mean(0).cumsum(),
        "serial cost": of("serial_cost").mean(0).cumsum(),
        "seconds": of("seconds").mean(0).cumsum(),
    }
    best = np.minimum.accumulate(of("val"), axis=1).mean(0)
    shared = f"{flags.rpartition('--epochs')[0]} --epochs 1 --batch-size {problem.batch_size // SUBDOMAINS}"
    sent = bench.train(store, shared, launcher=mpirun(SUBDOMAINS))["bytes_communicated_per_epoch"]
    costs["MB communicated"] = sent / 1e6 * np.arange(1, len(best) + 1)
    return Curve(
        f"{problem.name}: {problem.metric}", label, {name: cost.tolist() for name, cost in costs.items()}, best.tolist()
    )


def costs_to_reach(curve: Curve, level: float) -> list[float]:
    """Empty if it never does."""
    reached = [epoch for epoch, score in enumerate(curve.scores) if score <= level]
    return [cost[reached[0]] for cost in curve.costs.values()] if reached else []


def optimizers(bench: Bench) -> Iterator[Row]:
    for problem in PROBLEMS if bench.data else []:
        assert bench.data
        store = store_of(bench, bench.data, problem.name)
        curves = {label: curve_of(bench, store, problem, label) for label in problem.optimizers()}
        level = curves["AG2m"].scores[problem.epochs // 2 - 1]
        plain = costs_to_reach(curves["AG2m"], level)[0]
        for label, curve in curves.items():
            costs = costs_to_reach(curve, level)
            measured = f"best {curve.scores[-1]:.5g}; "
            if costs:
                measured += "{:.0f} concurrent, {:.0f} serial, {:.1f} s, {:.2f} MB".format(*costs)
            else:
                measured += f"not reached in {curve.costs['concurrent cost'][-1]:.0f} concurrent"
            saving = plain / costs[0] if costs else 0
            is_judged = "DD" in label
            measured += f": {saving:.1f}x" if is_judged and costs else ""
            what = f"{problem.name}, {label}, to a validation {problem.metric} of {level:.5g}"
            yield Row(
                what, measured, "4x less than AG2m" if is_judged else "", saving >= 4 or not is_judged, curve=curve
            )


def forecast(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    horizon, day = 12, 288
    store = store_of(bench, bench.data, "los_loop")
    sizes = bench.capsule("info", store)
    speeds = np.loadtxt(bench.data / "los_loop/los_speed.csv", delimiter=",", skiprows=1)
    starts = np.arange(sizes["train"] + sizes["val"], len(speeds))
    ahead = starts[:, None] + np.arange(horizon)

    def error_of(forecasts: np.ndarray) -> float:
        return float(np.abs(forecasts - speeds[np.minimum(ahead, len(speeds) - 1)])[ahead < len(speeds)].mean())

    last = error_of(speeds[starts - 1, None])
    yield Row("repeating the last value", f"{last:.3f}")
    by_time = np.array([speeds[time : sizes["train"] : day].mean(0) for time in range(day)])
    usual = error_of(by_time[ahead % day])
    yield Row("a sensor's historical mean at that time of day", f"{usual:.3f}")
    report = bench.train(store, f"--window 12 --horizon {horizon} --epochs 5 --keep-best")
    measured = f"{report['test']:.3f}; {report['epoch_seconds']:.0f} s an epoch"
    yield Row("DCRNN, 2 layers of 32, 5 epochs", measured, "below both", report["test"] < min(last, usual))
