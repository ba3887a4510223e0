"""What the checks of the command share: small stores, runs of `capsule_ptx`, and the executor's trace of them."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = 1e-4  # Between the devices, of a loss or a prediction.


@dataclass(frozen=True)
class Event:
    """A line of the trace. README.md says what the kinds are."""

    process: int
    thread: int
    stream: int
    kind: str
    amount: int
    what: str


@dataclass(frozen=True)
class Outcome:
    status: int
    report: dict[str, Any]
    said: str
    trace: list[Event]

    def names(self, kind: str) -> set[str]:
        return {event.what for event in self.trace if event.kind == kind}

    def losses(self) -> np.ndarray:
        """Of each epoch, and then of the validation and test sets."""
        return np.array([*self.report["loss"], self.report["val_loss"], self.report["test_loss"]])


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    assert found.shape == expected.shape, f"{found.shape} against {expected.shape}"
    return float(np.abs(found - expected).max())


def write_graph(
    folder: Path,
    nodes: int,
    width: int,
    labels: str = "classes",
    *,
    degree: int = 4,
    reach: int = 20,
    density: float = 1,
    edge_width: int = 0,
) -> None:
    """Communities whose features tell them apart, and one hub. `density` is the share of features that are not zero."""
    rng = np.random.default_rng(0)
    classes = 5
    community = np.arange(nodes) % classes
    sources = rng.integers(nodes, size=nodes * degree)
    targets = (sources + classes * rng.integers(1, reach, len(sources)) + (rng.random(len(sources)) < 0.2)) % nodes
    targets[: nodes // 2] = 0
    features = rng.normal(size=(classes, width))[community] + rng.normal(size=(nodes, width))
    arrays = {
        "edge_index": np.stack([sources, targets]),
        "edge_weight": rng.uniform(0.5, 2, len(sources)).astype(np.float32),
        "x": (features * (rng.random(features.shape) < density)).astype(np.float32),
        "y": {
            "classes": community,
            "rare": (community == 0) & (rng.random(nodes) < 0.4),
            "amounts": features[:, :2].astype(np.float32),
            "tags": features[:, :3] > 0,
        }[labels],
    }
    if edge_width:
        arrays["edge_attr"] = rng.normal(size=(len(sources), edge_width)).astype(np.float32)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def write_molecules(folder: Path) -> None:
    """Rings of 6 to 11 nodes, each with a chord, as a TU data set."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(6, 12, 60)
    starts = np.cumsum(sizes) - sizes + 1
    edges = [(s + i, s + (i + 1) % n) for s, n in zip(starts, sizes, strict=True) for i in range(n)]
    edges += [(start, start + 2) for start in starts]
    tables = {
        "A": edges,
        "graph_indicator": np.repeat(np.arange(len(sizes)) + 1, sizes),
        "graph_labels": sizes % 2,
        "node_attributes": rng.normal(size=(sizes.sum(), 4)),
        "edge_attributes": rng.normal(size=(len(edges), 2)),
    }
    for name, table in tables.items():
        np.savetxt(folder / f"DS_{name}.txt", table, fmt="%g", delimiter=",")


def write_series(folder: Path) -> None:
    """Waves on a ring of 12 sensors, with gaps."""
    rng = np.random.default_rng(0)
    series = np.sin(np.arange(100)[:, None] / 4 + np.arange(12)) + rng.normal(0, 0.1, (100, 12))
    series[rng.random(series.shape) < 0.02] = np.nan
    np.save(folder / "series.npy", series)
    np.save(folder / "adjacency.npy", np.roll(np.eye(12), 1, axis=0) + np.roll(np.eye(12), 3, axis=1) / 2)


SCHEMA = """
[nodes.account]
files = "accounts.csv"
id = "id"
{of_accounts}

[nodes.shop]
files = "shops.csv"
id = "id"
features = {of_shops}

[edges.pays]
files = "payments.csv"
source = {{ column = "sender", type = "account" }}
target = {{ column = "receiver", type = "account" }}
{of_payments}

[edges.buys_at]
files = "purchases.csv"
source = {{ column = "account", type = "account" }}
target = {{ column = "shop", type = "shop" }}
"""


def write_bank(
    folder: Path, accounts: int = 150, shops: int = 20, *, labels_edges: bool = False, timed: bool = False
) -> None:
    """Two types, and two relations of which one has features. Many shops have no features."""
    rng = np.random.default_rng(0)
    kinds = np.arange(accounts) % 3
    senders, receivers = rng.integers(accounts, size=(2, 3 * accounts))
    receivers[: accounts // 2] = 0
    amounts = rng.normal(size=len(senders)) + kinds[senders]
    tables = {
        "accounts": {"id": np.arange(accounts), "kind": kinds}
        | {name: rng.normal(size=accounts) + kinds for name in ("age", "balance", "limit")},
        "shops": {"id": np.arange(shops), "size": rng.normal(size=shops)},
        "payments": {"sender": senders, "receiver": receivers, "amount": amounts, "large": amounts > 1}
        | {"hour": rng.normal(size=len(senders))},
        "purchases": {"account": np.arange(2 * accounts) // 2, "shop": rng.integers(shops, size=2 * accounts)},
    }
    for name, columns in tables.items():
        rows = np.column_stack(list(columns.values()))
        np.savetxt(folder / f"{name}.csv", rows, fmt="%g", delimiter=",", header=",".join(columns), comments="")
    schema = SCHEMA.format(
        of_accounts="" if labels_edges else 'label = "kind"',
        of_shops='["size"]' if shops < 500 else "[]",
        of_payments=('label = "large"\n' if labels_edges else "") + ('time = "hour"' if timed else ""),
    )
    (folder / "schema.toml").write_text(schema)


# For each store: how its source is written, and the arguments that import it.
STORES = {
    "plain": (lambda to: write_graph(to, 300, 12), "{} --undirected"),
    "odd": (lambda to: write_graph(to, 300, 7), "{}"),
    "large": (lambda to: write_graph(to, 6000, 32), "{} --undirected"),
    "float16": (lambda to: write_graph(to, 300, 12), "{} --undirected --feature-type float16"),
    "int8": (lambda to: write_graph(to, 300, 12), "{} --undirected --feature-type int8"),
    "sparse": (lambda to: write_graph(to, 300, 600, density=0.02), "{} --undirected --feature-layout sparse"),
    "edges": (lambda to: write_graph(to, 300, 12, edge_width=3), "{} --undirected"),
    "rare": (lambda to: write_graph(to, 300, 12, "rare"), "{} --undirected --task classification"),
    "amounts": (lambda to: write_graph(to, 300, 12, "amounts"), "{} --undirected"),
    "tags": (lambda to: write_graph(to, 300, 12, "tags"), "{} --undirected --task multilabel"),
    "molecules": (write_molecules, "{} --undirected"),
    "series": (write_series, "--adjacency {0}/adjacency.npy --series {0}/series.npy"),
    "typed": (write_bank, "{}/schema.toml"),
    "typed-large": (lambda to: write_bank(to, 3000), "{}/schema.toml"),
    "typed-sparse": (lambda to: write_bank(to, shops=600), "{}/schema.toml"),
    "payments": (lambda to: write_bank(to, labels_edges=True), "{}/schema.toml"),
    "timed": (lambda to: write_bank(to, labels_edges=True, timed=True), "{}/schema.toml"),
    "dense": (lambda to: write_graph(to, 20000, 8, degree=12, reach=4000), "{} --undirected --split 0.25,0.01,0.01"),
}


class Workshop:
    """Runs the command in a scratch folder."""

    def __init__(self, command: Path, folder: Path) -> None:
        self.command = command
        self.folder = folder
        self.runs = 0

    def attempt(self, arguments: str, launcher: str = "", **settings: object) -> Outcome:
        """`settings` are variables of the environment."""
        trace = self.folder / "trace"
        trace.write_text("")
        inherited = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
        done = subprocess.run(
            [*launcher.split(), self.command, *arguments.split(), "--json", "--threads", "1"],
            cwd=self.folder,
            env=inherited | {"PTX_TRACE": str(trace)} | {name: str(value) for name, value in settings.items()},
            capture_output=True,
            text=True,
            check=False,
        )
        rows = (line.split("\t") for line in trace.read_text().splitlines())
        events = [Event(int(row[0]), int(row[1]), int(row[2]), row[3], int(row[4]), row[5]) for row in rows]
        return Outcome(done.returncode, json.loads(done.stdout or "{}"), done.stderr, events)

    def run(self, arguments: str, launcher: str = "", **settings: object) -> Outcome:
        outcome = self.attempt(arguments, launcher, **settings)
        assert outcome.status == 0, f"`capsule {arguments}` ended with status {outcome.status}:\n{outcome.said}"
        return outcome

    def store(self, name: str) -> str:
        """Imports it the first time."""
        if not (self.folder / name).exists():
            write, arguments = STORES[name]
            source = self.folder / f"{name}-source"
            source.mkdir()
            write(source)
            self.run(f"import {arguments.format(source.name)} {name}")
        return name

    def training(self, store: str, flags: str) -> str:
        """The arguments of a short run. It has a cache of its own, so that it plans for itself."""
        self.runs += 1
        defaults = {"--hidden": "16", "--layers": "2", "--epochs": "2", "--memory": "2GiB"}
        if not {"exact", "delayed"} & set(flags.split()):
            defaults["--batch-size"] = "64"
        flags += "".join(f" {flag} {value}" for flag, value in defaults.items() if flag not in flags.split())
        return f"train {self.store(store)} --out {self.last_run} --cache {self.last_run}.cache {flags}"

    @property
    def last_run(self) -> str:
        return f"run-{self.runs}"


@contextmanager
def workshop(command: str) -> Iterator[Workshop]:
    with tempfile.TemporaryDirectory(prefix="capsule-ptx-") as folder:
        yield Workshop(Path(command).resolve(), Path(folder))
