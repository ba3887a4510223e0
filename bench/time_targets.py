"""The targets for real data with times: above the simple rules and the published baselines, in one capsule or many."""

import csv
import gzip
import math
import shutil
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from default_targets import trained
from harness import HERE, Bench, Report, Row, discard, kibibytes, run_json
from simple_rules import DRIVER_TASKS, auc, by_last_year, by_share_of_negatives, mae
from typed_targets import imported

SEEDS, CAPSULES = 5, 8
BY_TIME = "--split 0.7,0.15,0.15"
BITCOIN = "--past-labels --epochs 5"
F1 = "--model sage"  # RelBench's baseline is one too. It is the same for all three tasks.
MESSAGES = "--epochs 2"
F1_FROZEN_AT = date(2010, 1, 1)
F1_BASELINES = {"dnf": 0.726, "top3": 0.755, "position": 4.1}
F1_EXAMPLES = """
[examples]
files = "tasks/driver-{task}.csv"
node = {{ column = "driverId", type = "driver" }}
time = "date"
label = "{label}"
split = "split"
"""


@dataclass(frozen=True)
class Job:
    bench: Bench
    store: Path
    metric: str
    settings: str = ""

    @property
    def flags(self) -> str:
        return f"--metric {self.metric} {self.settings}"

    def reports(self, more: str = "") -> list[Report]:
        seeds = range(self.bench.seeds or SEEDS)
        return [trained(self.bench, self.store, f"{self.flags} {more} --seed {seed}") for seed in seeds]

    def plan(self, more: str = "") -> Report:
        return self.bench.capsule("plan", self.store, flags=f"{self.flags} {more}")

    def reaches(self, reports: list[Report], bound: float) -> bool:
        return mean_of(reports) <= bound if self.metric == "mae" else mean_of(reports) >= bound

    def tight_budget(self) -> str:
        """A flag for about the largest budget that forces enough capsules, found by bisection."""
        low = self.bench.least_device_memory(self.store, self.flags)
        while refusal := self.bench.refusal(self.store, f"{self.flags} --device-memory {low}KiB"):
            low += kibibytes(refusal, "by")  # Only planning finds how large an example can be.
        if self.plan(f"--device-memory {low}KiB")["capsules"] < CAPSULES:
            return f"--capsules {CAPSULES}"
        high = math.ceil(self.plan()["device_bytes"] / 1024)
        for _ in range(8):
            middle = (low + high) // 2
            capsules = self.plan(f"--device-memory {middle}KiB")["capsules"]
            low, high = (middle, high) if capsules >= CAPSULES else (low, middle)
            if CAPSULES <= capsules < 1.5 * CAPSULES:
                break
        return f"--device-memory {low}KiB"


def mean_of(reports: list[Report]) -> float:
    return statistics.mean(report["test"] for report in reports)


def spread_of(reports: list[Report]) -> str:
    if len(reports) == 1:
        return f"{mean_of(reports):.3f} (1 seed)"
    deviation = statistics.stdev(report["test"] for report in reports)
    return f"{mean_of(reports):.3f} ({len(reports)} seeds, deviation {deviation:.3f})"


def whole_and_cut(job: Job, what: str, bound: float, beside: str = "") -> Iterator[Row]:
    whole, is_error = job.reports(), job.metric == "mae"
    target = f"at {'most' if is_error else 'least'} {bound}"
    yield Row(what, spread_of(whole) + beside, target, job.reaches(whole, bound))
    cut = job.reports(budget := job.tight_budget())
    measured = f"{spread_of(cut)}; {cut[0]['capsules']} capsules"
    met = job.reaches(cut, mean_of(whole) + (0.1 if is_error else -0.01)) and cut[0]["capsules"] >= CAPSULES
    yield Row(f"the same with `{budget}`", measured, f"within {'0.1' if is_error else '1 point'}", met)


def from_edges(bench: Bench, edges: Path, name: str, flags: str) -> Path:
    store = bench.work / f"{name}.store"
    discard(store)
    bench.capsule("import", Path("--edges"), edges, store, flags=f"{flags} {BY_TIME}")
    return store


def ratings_job(bench: Bench, data: Path) -> tuple[Job, Path]:
    """The table has only the sign of a rating, so that its size cannot give the label away."""
    table = bench.work / "bitcoin_otc.csv"
    with gzip.open(data / "bitcoin_otc/soc-sign-bitcoinotc.csv.gz", "rt") as lines, table.open("w") as out:
        out.write("source,target,negative,time\n")
        out.writelines(f"{u},{v},{int(int(rating) < 0)},{at}\n" for u, v, rating, at in csv.reader(lines))
    store = from_edges(bench, table, "bitcoin_otc", "--edge-label-column negative --time-column time")
    return Job(bench, store, "auc", BITCOIN), table


def bitcoin_otc(bench: Bench, data: Path) -> Iterator[Row]:
    job, table = ratings_job(bench, data)
    sizes = bench.capsule("info", job.store)
    rule = auc(by_share_of_negatives(table, sizes["test"]))
    what = f"bitcoin_otc: is a rating negative? `{BITCOIN}`, AUC"
    yield from whole_and_cut(job, what, 0.83, f"; the simple rule {rule:.3f}")
    if bench.peer:
        trees = run_json(
            bench.peer,
            HERE / "peer_rating_trees.py",
            table,
            *(f"--{split}={sizes[split]}" for split in ("train", "test")),
        )
        yield Row("boosted trees, given 21 aggregates of the earlier ratings", f"{trees['test']:.3f}")


def f1_job(bench: Bench, data: Path, task: str, frozen_at: date | None) -> tuple[Job, str]:
    """With the simple rule's score."""
    tables = bench.work / "f1"
    (tables / "tasks").mkdir(parents=True, exist_ok=True)
    for file in (data / "f1").rglob("*.csv"):
        shutil.copyfile(file, tables / file.relative_to(data / "f1"))
    schema = (HERE / "f1.toml").read_text() + F1_EXAMPLES.format(task=task, label=DRIVER_TASKS[task].label)
    store = imported(bench, tables, schema, f"f1-{task}", f"--frozen-at {frozen_at}" if frozen_at else "")
    metric = mae if task == "position" else auc
    rule = metric(by_last_year(tables, task, frozen_at))
    return Job(bench, store, metric.__name__, F1), f"; the simple rule {rule:.3f}"


def f1(bench: Bench, data: Path) -> Iterator[Row]:
    for task, bound in F1_BASELINES.items():
        job, rule = f1_job(bench, data, task, F1_FROZEN_AT)
        yield from whole_and_cut(job, f"f1, {task}, frozen at {F1_FROZEN_AT}, {job.metric.upper()}", bound, rule)


def f1_default(bench: Bench, data: Path) -> Iterator[Row]:
    for task in F1_BASELINES:
        job, _ = f1_job(bench, data, task, F1_FROZEN_AT)
        yield Row(
            f"f1, {task}, frozen, with the default model, {job.metric.upper()}",
            spread_of(replace(job, settings="").reports()),
        )


def f1_unfrozen(bench: Bench, data: Path) -> Iterator[Row]:
    for task in F1_BASELINES:
        job, rule = f1_job(bench, data, task, None)
        yield Row(f"f1, {task}, not frozen, {job.metric.upper()}", spread_of(job.reports()) + rule)


def college_msg(bench: Bench, data: Path) -> Iterator[Row]:
    store = from_edges(bench, data / "college_msg/CollegeMsg.txt.gz", "college_msg", "--time-column 3")
    yield from whole_and_cut(
        Job(bench, store, "pr-auc", MESSAGES),
        f"college_msg: future links against one random one, `{MESSAGES}`, AP",
        0.85,
    )


def orders(bench: Bench, data: Path) -> Iterator[Row]:
    job, _ = ratings_job(bench, data)
    budget = job.tight_budget()
    for order in ("hamiltonian", "greedy", "sequential", "random"):
        flags = f"{budget} --order {order}"
        plan = job.plan(flags)
        measured = f"{plan['bytes_per_epoch'] / 1024:,.0f} KiB an epoch; AUC {spread_of(job.reports(flags))}"
        yield Row(f"bitcoin_otc in {plan['capsules']} capsules, `--order {order}`", measured)


SETS = {rows.__name__: rows for rows in (bitcoin_otc, f1, f1_default, f1_unfrozen, college_msg, orders)}


def time(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    for name in bench.sets or SETS:
        yield from SETS[name](bench, bench.data)
