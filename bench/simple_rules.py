"""What a line of SQL would predict from the past, computed from the raw tables. A model must beat it to be of use."""

import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

Record = dict[str, str]
Scored = Iterable[tuple[float, float]]  # a prediction, and its label


def records(file: Path) -> Iterator[Record]:
    with file.open(encoding="utf-8", newline="") as lines:
        yield from csv.DictReader(lines)


def ties(scored: Scored) -> Iterator[tuple[float, float]]:
    """The numbers of positives and of negatives at each score, from the highest down."""
    for _, tied in groupby(sorted(scored, reverse=True), key=lambda pair: pair[0]):
        labels = [label for _, label in tied]
        yield sum(labels), len(labels) - sum(labels)


def auc(scored: Scored) -> float:
    area = positives = negatives = 0.0
    for hits, misses in ties(scored):
        area += misses * (positives + hits / 2)
        positives, negatives = positives + hits, negatives + misses
    return area / (positives * negatives)


def pr_auc(scored: Scored) -> float:
    area = positives = negatives = 0.0
    for hits, misses in ties(scored):
        positives, negatives = positives + hits, negatives + misses
        area += hits * positives / (positives + negatives)
    return area / positives


def mae(scored: Scored) -> float:
    return fmean(abs(prediction - label) for prediction, label in scored)


def by_share_of_negatives(ratings: Path, tested: int) -> Scored:
    """For the last ratings: the share of negative ones that the target has had, from a prior of one in ten."""
    had: Counter[str] = Counter()
    negative: Counter[str] = Counter()
    scored = []
    for _, group in groupby(sorted(records(ratings), key=lambda row: float(row["time"])), key=lambda row: row["time"]):
        rows = [(row["target"], int(row["negative"])) for row in group]
        scored += [((negative[target] + 0.1) / (had[target] + 1), label) for target, label in rows]
        had.update(target for target, _ in rows)
        negative.update(target for target, label in rows if label)
    return scored[-tested:]


class DriverTask(NamedTuple):
    label: str
    table: str  # of past outcomes
    outcome: Callable[[Record], float]


DRIVER_TASKS = {
    "dnf": DriverTask("did_not_finish", "results", lambda row: row["statusId"] != "1"),
    "top3": DriverTask("qualifying", "qualifying", lambda row: -int(row["position"])),
    "position": DriverTask("position", "results", lambda row: int(row["positionOrder"])),
}


def by_last_year(tables: Path, name: str, frozen_at: date | None) -> Scored:
    """For the test examples: the driver's mean outcome in the last visible year, or else everyone's so far."""
    task = DRIVER_TASKS[name]
    days = {race["raceId"]: date.fromisoformat(race["date"]) for race in records(tables / "races.csv")}
    outcomes = [
        (days[row["raceId"]], row["driverId"], task.outcome(row)) for row in records(tables / f"{task.table}.csv")
    ]
    examples = (row for row in records(tables / f"tasks/driver-{name}.csv") if row["split"] == "test")
    for horizon, group in groupby(examples, key=lambda row: frozen_at or date.fromisoformat(row["date"])):
        year = defaultdict(list)
        for day, driver, outcome in outcomes:
            if horizon - timedelta(365) <= day < horizon:
                year[driver].append(outcome)
        everyone = [fmean(outcome for day, _, outcome in outcomes if day < horizon)]
        yield from ((fmean(year.get(row["driverId"], everyone)), float(row[task.label])) for row in group)
