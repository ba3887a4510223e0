#!/usr/bin/env python3
"""Time a typed temporal loader alone, or run a stock script of examples/python; print one JSON line.

With --ours, the loader is capsule_gnn's, with those keywords. Without, it is PyG's own, on the same graph in memory.
"""

import argparse
import contextlib
import gzip
import io
import itertools
import json
import runpy
import sys
import time
from pathlib import Path
from typing import Any
from unittest import mock

import capsule_gnn
import capsule_gnn.pyg
import numpy as np
import pandas as pd
import tomllib
import torch
import torch_geometric.loader
from harness import HERE
from peer_graph import keep_freed_memory
from peer_loaders import peak_since_last_asked, status_bytes
from torch_geometric.data import HeteroData

PAYS = "account", "pays", "account"
F1_FROZEN_AT = "2010-01-01"


def tensor_of(column: Any, kind: type = np.int64) -> torch.Tensor:
    return torch.from_numpy(np.array(column, kind))


def link_both_ways(data: HeteroData, key: tuple[str, str, str], edge_index: torch.Tensor, **shared: Any) -> None:
    data[key].update({"edge_index": edge_index, **shared})
    data[key[2], f"rev_{key[1]}", key[0]].update({"edge_index": edge_index.flip(0), **shared})


def payments(source: Path, folder: Path) -> HeteroData:
    """Its examples are drawn from all the days."""
    rows, data = pd.read_parquet(source / "days"), HeteroData()
    data["account"].x = tensor_of(pd.read_parquet(source / "accounts.parquet")[["balance"]], np.float32)
    edges, times = tensor_of(rows[["sender", "receiver"]]).T.contiguous(), tensor_of(rows["at"])
    link_both_ways(data, PAYS, edges, time=times, edge_attr=tensor_of(rows[["amount", "abroad"]], np.float32))
    chosen = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[: len(rows) // 40]
    torch.save((edges[:, chosen], times[chosen] - 1), folder / "examples.pt")
    return data


def f1(source: Path, folder: Path) -> HeteroData:
    """The tables of f1.toml, with their numbers standardised. As in RelBench, they end where the test begins."""
    schema, data = tomllib.loads((HERE / "f1.toml").read_text())["nodes"], HeteroData()
    dates = pd.read_csv(source / "races.csv", index_col="raceId", parse_dates=["date"])["date"]
    tables = {name: pd.read_csv(source / table["files"], na_values=r"\N") for name, table in schema.items()}
    tables = {
        name: rows[rows["raceId"].map(dates) < F1_FROZEN_AT] if "raceId" in rows else rows
        for name, rows in tables.items()
    }
    ids = {name: pd.Index(rows[schema[name]["id"]]) for name, rows in tables.items()}
    for name, rows in tables.items():
        numbers = rows.filter(schema[name]["features"]).select_dtypes("number")
        scaled = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
        data[name].x = tensor_of(pd.concat([scaled, numbers.isna()], axis=1).assign(one=1), np.float32)
        if "time" in schema[name]:
            data[name].time = tensor_of(rows["raceId"].map(dates).to_numpy("datetime64[s]"))
        for column, target in schema[name].get("keys", {}).items():
            edges = tensor_of([np.arange(len(rows)), ids[target].get_indexer(rows[column])])
            link_both_ways(data, (name, f"{name}_{target}", target), edges)
    task = pd.read_csv(source / "tasks/driver-dnf.csv", parse_dates=["date"])
    seconds = task["date"].to_numpy("datetime64[s]").astype(np.int64)
    task = task.assign(node=ids["driver"].get_indexer(task["driverId"]), time=seconds, label=task["did_not_finish"])
    task.to_csv(folder / "examples.csv")
    return data


def gowalla(source: Path, folder: Path) -> HeteroData:
    def links(split: str) -> torch.Tensor:
        lines = gzip.decompress((source / f"{split}.txt.gz").read_bytes()).splitlines()
        return tensor_of([(int(user), int(item)) for user, *items in map(bytes.split, lines) for item in items]).T

    train, data = links("train").contiguous(), HeteroData()
    data["user"].num_nodes, data["item"].num_nodes = (train.amax(1) + 1).tolist()
    link_both_ways(data, ("user", "likes", "item"), train)
    np.save(folder / "examples.npy", links("test"))
    return data


def prepare(args: argparse.Namespace) -> dict[str, float]:
    args.folder.mkdir(parents=True, exist_ok=True)
    data = {"payments": payments, "f1": f1, "gowalla": gowalla}[args.folder.name](args.source, args.folder)
    torch.save(data, args.folder / "graph.pt")
    return {"edges": capsule_gnn.create(args.folder / "store", data, force=True).num_edges}


def time_loader(args: argparse.Namespace) -> dict[str, float]:
    """PyG's memory is the graph and its loader as they are held, without the peak of building them."""
    pairs, times = torch.load(args.folder / "examples.pt")
    options = {"time_attr": "time", "temporal_strategy": args.strategy, "batch_size": 512, "shuffle": True}
    before, began = status_bytes("VmRSS"), time.perf_counter()
    peak_since_last_asked()
    if args.ours is None:
        data = torch.load(args.folder / "graph.pt", weights_only=False)
        make, options["num_workers"] = torch_geometric.loader.LinkNeighborLoader, args.workers
    else:
        data, make = capsule_gnn.open(args.folder / "store"), capsule_gnn.pyg.LinkNeighborLoader
    loader = make(data, [10, 10], (PAYS, pairs), edge_label_time=times, **options, **args.ours or {})
    prepared, growth = time.perf_counter() - began, peak_since_last_asked() - before
    if args.ours is None:
        growth = status_bytes("VmRSS") - before
    keep_freed_memory()
    epoch = iter(loader)
    if args.ours is None:
        next(epoch)  # Its workers start, and it touches the memory that it will keep.
    edges, batches, began = 0, 0, time.perf_counter()
    for batch in itertools.islice(epoch, args.batches):
        edges, batches = edges + batch.num_edges, batches + 1
        held = sum(value.nbytes for part in batch.stores for value in part.values() if torch.is_tensor(value))
        del batch
        if args.ours is not None:
            growth = max(growth, peak_since_last_asked() - before - held)
    rate = edges / (time.perf_counter() - began)
    report = {"edges_per_second": rate, "edges_per_batch": edges / batches, "growth": growth}
    return report | {"prepare_seconds": prepared, "num_capsules": getattr(loader, "num_capsules", 1)}


def run_example(args: argparse.Namespace) -> dict[str, float]:
    """It runs as it is, but that its loaders get the keywords of --ours."""
    script, loader, rest = {
        "f1": ("relbench", "NeighborLoader", ["driver", args.folder / "examples.csv"]),
        "gowalla": ("lightgcn", "LinkNeighborLoader", [args.folder / "examples.npy"]),
    }[args.folder.name]
    when, graph = ("before", "graph.pt") if args.ours is None else ("after", "store")
    make = getattr(capsule_gnn.pyg, loader)
    sys.argv[1:] = map(str, [args.folder / graph, *rest])
    torch.manual_seed(args.seed)
    with (
        mock.patch.object(capsule_gnn.pyg, loader, lambda *given, **named: make(*given, **named, **args.ours)),
        contextlib.redirect_stdout(io.StringIO()) as printed,
    ):
        names = runpy.run_path(str(HERE.parent / f"examples/python/{script}_{when}.py"))
    return {"test": float(printed.getvalue().split()[-1]), "num_capsules": getattr(names["train"], "num_capsules", 1)}


def main() -> None:
    jobs = {"prepare": prepare, "time": time_loader, "example": run_example}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("folder", type=Path, help="its name is that of the data set: payments, f1 or gowalla")
    parser.add_argument("--source", type=Path, help="for prepare, the data set's files")
    parser.add_argument("--ours", type=json.loads)
    parser.add_argument("--strategy", choices=["uniform", "last"], default="uniform")
    parser.add_argument("--batches", type=int, help="time only so many")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps(jobs[args.job](args)))


if __name__ == "__main__":
    main()
