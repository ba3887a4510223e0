#!/usr/bin/env python3
"""Train capsule's default SAGE or PNA in PyTorch Geometric, all in memory, on a typed store; print one JSON line.

With --seeds it trains as `capsule train` does, and `test` lists the score of the best validated epoch for seeds 0, 1,
and so on: `whole` with steps on the whole graph, and `sampled` with NeighborLoader's batches.

With --steps it times so many of those batches under each setting of workers, threads and precision, and scales them
up to an epoch. As in peer_pyg.py, the sampler is pyg-lib's, the layers are trimmed and freed memory is kept.
"""

import argparse
import json
import os
import resource
import time
import warnings
from collections.abc import Iterator
from itertools import chain, islice, product, repeat
from pathlib import Path

import torch
import torch.nn.functional as F
from peer_graph import keep_freed_memory
from peer_typed_graph import TypedGraph, load_typed_store
from peer_typed_models import Block, Sage, TypedPna, sage_on_blocks
from safetensors.torch import load_file
from torch import Tensor
from torch_geometric import seed_everything
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import to_hetero

warnings.filterwarnings("ignore")
LEAST_EPOCHS, LEAST_STEPS, PATIENT_EPOCHS, PATIENT_STEPS = 20, 2000, 10, 150  # docs/defaults.md
WARM_STEPS = 3


def scale_columns(x: Tensor) -> None:
    """By the root mean square of their values other than zero, as capsule does."""
    x /= (x.square().sum(0) / x.count_nonzero(0)).sqrt().nan_to_num(1)


def blocks_of(batch: HeteroData, layers: int) -> list[Block]:
    nodes, edges = batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict
    return [
        Block({name: sum(nodes[name][:hops]) for name in nodes}, {name: sum(edges[name][:hops]) for name in edges})
        for hops in range(layers, 0, -1)
    ]


class Run:
    def __init__(self, graph: TypedGraph, args: argparse.Namespace) -> None:
        self.graph, self.args, data = graph, args, graph.data
        self.x = {name: x.to_sparse() if x.count_nonzero() < x.numel() / 10 else x for name, x in data.x_dict.items()}
        if args.model == "pna":
            widths = data.num_node_features, data.num_edge_features
            self.model = TypedPna(*widths, args.layers, args.hidden, graph.classes, args.dropout)
        else:
            sage = Sage(args.layers, args.hidden, graph.classes, args.dropout, args.encoder)
            self.model = to_hetero(sage, data.metadata())
            no_edges = dict.fromkeys(data.edge_types, torch.empty(2, 0, dtype=torch.int64))
            self.model({name: x[:1] for name, x in data.x_dict.items()}, no_edges)
        self.optimizer = torch.optim.Adam(self.model.parameters(), args.lr, weight_decay=args.weight_decay)

    def loader(self, workers: int = 0) -> NeighborLoader:
        return NeighborLoader(
            self.graph.data,
            [self.args.fanout] * self.args.layers,
            (self.graph.labelled, self.graph.splits["train"]),
            batch_size=self.args.batch_size,
            shuffle=True,
            is_sorted=True,
            num_workers=workers,
        )

    def whole_logits(self) -> Tensor:
        data = self.graph.data
        more = [data.edge_attr_dict] if self.args.model == "pna" else []
        return self.model(self.x, data.edge_index_dict, *more)[self.graph.labelled]

    def sampled_logits(self, batch: HeteroData) -> Tensor:
        blocks = blocks_of(batch, self.args.layers)
        if self.args.model == "pna":
            return self.model(batch.x_dict, batch.edge_index_dict, batch.edge_attr_dict, blocks)[self.graph.labelled]
        return sage_on_blocks(self.model, batch.x_dict, batch.edge_index_dict, blocks)[self.graph.labelled]

    def step(self, batch: HeteroData | None, precision: str = "float32") -> None:
        """With no batch, on the whole graph."""
        self.model.train()
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            if batch is None:
                seeds = self.graph.splits["train"]
                logits = self.whole_logits()[seeds]
            else:
                logits = self.sampled_logits(batch)
                seeds = batch[self.graph.labelled].n_id[: len(logits)]
        F.cross_entropy(logits.float(), self.graph.y[seeds]).backward()
        self.optimizer.step()

    @torch.no_grad()
    def scores(self) -> tuple[float, float, float]:
        """The validation accuracy, the negative validation loss that settles its ties, and the test accuracy."""
        self.model.eval()
        logits, y, val, test = self.whole_logits(), self.graph.y, self.graph.splits["val"], self.graph.splits["test"]
        right = (logits.argmax(1) == y).double()
        return float(right[val].mean()), -float(F.cross_entropy(logits[val], y[val])), float(right[test].mean())


def check_same_model(model: torch.nn.Module, weights: Path) -> None:
    theirs = {name: rows.shape for name, rows in load_file(weights).items() if "feature_" not in name}
    own = {name: rows.shape for name, rows in model.state_dict().items()}
    if "embedding.weight" in theirs:  # The encoder's weights for one-hot ids stand for those rows.
        theirs, own = (
            {n: s for n, s in both.items() if not n.startswith(("encoder.", "embedding."))} for both in (theirs, own)
        )
    if differing := sorted({name for name, _ in own.items() ^ theirs.items()}):
        raise SystemExit(f"{weights} is of another model than this script's; they differ in {', '.join(differing[:5])}")


def trained_score(graph: TypedGraph, args: argparse.Namespace, seed: int, sampled: bool) -> float:
    seed_everything(seed)
    run = Run(graph, args)
    batches = run.loader() if sampled else [None]
    best, best_epoch = run.scores(), 0
    for epoch in range(1, max(LEAST_EPOCHS, LEAST_STEPS // len(batches)) + 1):
        for batch in batches:
            run.step(batch)
        if (scores := run.scores())[:2] > best[:2]:
            best, best_epoch = scores, epoch
        if epoch - best_epoch >= max(PATIENT_EPOCHS, PATIENT_STEPS / len(batches)):
            break
    return best[2]


def timed_epochs(run: Run, steps: int) -> Iterator[dict[str, object]]:
    cores = len(os.sched_getaffinity(0))
    settings = dict.fromkeys([(0, cores), (1, cores), (max(1, cores // 2), max(1, cores // 2))])
    for precision, (workers, threads) in product(dict.fromkeys(["float32", run.args.precision]), settings):
        torch.set_num_threads(threads)
        loader = run.loader(workers)
        batches = chain.from_iterable(repeat(loader))
        for batch in islice(batches, WARM_STEPS):
            run.step(batch, precision)
        began, seeds, edges = time.perf_counter(), 0, 0
        for batch in islice(batches, steps):
            run.step(batch, precision)
            seeds, edges = seeds + batch[run.graph.labelled].batch_size, edges + batch.num_edges
        seconds = (time.perf_counter() - began) * len(run.graph.splits["train"]) / seeds
        setting = {"workers": workers, "threads": threads, "precision": precision}
        yield setting | {"epoch_seconds": seconds, "edges_per_seed": edges / seeds}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--model", choices=["sage", "pna"], required=True)
    parser.add_argument("--encoder", action="store_true", help="the SAGE first maps each type's features to its width")
    for flag in ("--layers", "--hidden", "--fanout", "--batch-size"):
        parser.add_argument(flag, type=int, required=True)
    for flag in ("--dropout", "--lr", "--weight-decay"):
        parser.add_argument(flag, type=float, required=True)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32", help="one more to time")
    parser.add_argument("--like", type=Path, help="capsule's model.safetensors, whose names and shapes must be its own")
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--seeds", type=int)
    job.add_argument("--steps", type=int)
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    graph = load_typed_store(args.store, edge_features=args.model == "pna")
    for x in graph.data.x_dict.values():
        scale_columns(x)
    keep_freed_memory()
    run = Run(graph, args)
    if args.like:
        check_same_model(run.model, args.like)
    if args.steps:
        settings = list(timed_epochs(run, args.steps))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps({"settings": settings, "peak_rss_bytes": peak}))
    else:
        ways = {"whole": False, "sampled": True}
        scores = {way: [trained_score(graph, args, seed, ways[way]) for seed in range(args.seeds)] for way in ways}
        print(json.dumps({"test": scores}))


if __name__ == "__main__":
    main()
