#!/usr/bin/env python3
"""Time a loader alone, or train a stock model with it; print one JSON line.

With --ours, the loader is capsule_gnn's, with those keywords. Without, it is the framework's own, on the same graph
in memory. Either way a model is scored by its own framework, on the whole graph.
"""

import argparse
import importlib
import itertools
import json
import re
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import capsule_gnn
import torch
from peer_graph import keep_freed_memory
from torch import Tensor

warnings.filterwarnings("ignore")
Steps = Callable[[], Iterator[tuple[Tensor, Tensor]]]  # an epoch's logits and labels


def status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_since_last_asked() -> int:
    peak = status_bytes("VmHWM")
    Path("/proc/self/clear_refs").write_text("5")
    return peak


def pyg_loader(store: capsule_gnn.Store, args: argparse.Namespace) -> Any:
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader

    options = {"input_nodes": torch.from_numpy(store.split("train")), "batch_size": args.batch_size, "shuffle": True}
    if args.ours is not None:
        return importlib.import_module("capsule_gnn.pyg").NeighborLoader(store, args.fanout, **options, **args.ours)
    arrays = {"x": store.features(), "y": store.y, "edge_index": store.edge_index}
    data = Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})
    return NeighborLoader(data, args.fanout, is_sorted=True, num_workers=args.workers, **options)


def time_loader(store: capsule_gnn.Store, args: argparse.Namespace) -> dict[str, float]:
    if args.ours is None:
        keep_freed_memory()
    importlib.import_module("capsule_gnn.pyg")
    before, began = status_bytes("VmRSS"), time.perf_counter()
    peak_since_last_asked()
    loader = pyg_loader(store, args)
    report = {"prepare_seconds": time.perf_counter() - began, "planning_growth": peak_since_last_asked() - before}
    edges = batches = growth = 0
    epoch = iter(loader)
    if args.ours is None:
        next(epoch)  # Its workers start, and it touches the memory that it will keep.
    began = time.perf_counter()
    for batch in itertools.islice(epoch, args.batches):
        edges, batches = edges + batch.num_edges, batches + 1
        held = sum(value.nbytes for _, value in batch if isinstance(value, Tensor))
        del batch
        growth = max(growth, peak_since_last_asked() - before - held)
    seconds = time.perf_counter() - began
    return (
        report
        | {"edges_per_second": edges / seconds, "edges_per_batch": edges / batches, "growth": growth}
        | plan(loader)
    )


def plan(loader: Any) -> dict[str, float]:
    return {name: getattr(loader, name) for name in ("num_capsules", "kept_mass") if hasattr(loader, name)}


def pyg_model(store: capsule_gnn.Store, args: argparse.Namespace) -> tuple[Any, Any, Steps, Callable[[], Tensor]]:
    from torch_geometric.nn import GraphSAGE
    from torch_geometric.utils import to_torch_csr_tensor

    loader, model = pyg_loader(store, args), GraphSAGE(store.num_features, 64, 2, store.num_classes, dropout=0.5)

    def logits(x: Tensor, edges: Tensor) -> Tensor:
        return model(x, to_torch_csr_tensor(edges.flip(0), size=len(x)))

    def steps() -> Iterator[tuple[Tensor, Tensor]]:
        for batch in loader:
            yield logits(batch.x, batch.edge_index)[: batch.batch_size], batch.y[: batch.batch_size]

    return loader, model, steps, lambda: logits(torch.from_numpy(store.features()), torch.from_numpy(store.edge_index))


def dgl_model(store: capsule_gnn.Store, args: argparse.Namespace) -> tuple[Any, Any, Steps, Callable[[], Tensor]]:
    import dgl

    graph = dgl.graph(tuple(torch.from_numpy(store.edge_index)), num_nodes=store.num_nodes)
    graph.ndata.update(feat=torch.from_numpy(store.features()), label=torch.from_numpy(store.y))
    source = graph if args.ours is None else store
    module = dgl.dataloading if args.ours is None else importlib.import_module("capsule_gnn.dgl")
    seeds, sampler = torch.from_numpy(store.split("train")), dgl.dataloading.NeighborSampler(args.fanout)
    loader = module.DataLoader(source, seeds, sampler, batch_size=args.batch_size, shuffle=True, **args.ours or {})
    first = dgl.nn.SAGEConv(store.num_features, 64, "mean", activation=torch.relu)
    second = dgl.nn.SAGEConv(64, store.num_classes, "mean", feat_drop=0.5)

    def steps() -> Iterator[tuple[Tensor, Tensor]]:
        for _, _, (inner, outer) in loader:
            yield second(outer, first(inner, inner.srcdata["feat"])), outer.dstdata["label"]

    return loader, torch.nn.ModuleList([first, second]), steps, lambda: second(graph, first(graph, graph.ndata["feat"]))


def train(store: capsule_gnn.Store, args: argparse.Namespace) -> dict[str, float]:
    torch.manual_seed(args.seed)
    loader, model, steps, whole_logits = (pyg_model if args.job == "pyg" else dgl_model)(store, args)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(args.epochs):
        for logits, labels in steps():
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        right = whole_logits().argmax(1).numpy() == store.y
    return {"test": right[store.test_mask].mean()} | plan(loader)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["time", "pyg", "dgl"])
    parser.add_argument("store", type=capsule_gnn.open)
    parser.add_argument("--ours", type=json.loads)
    parser.add_argument("--fanout", type=int, nargs="+", default=[10, 10])
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--batches", type=int, help="time only so many")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(json.dumps((time_loader if args.job == "time" else train)(args.store, args)))


if __name__ == "__main__":
    main()
