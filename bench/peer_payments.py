#!/usr/bin/env python3
"""Time capsule's PNA in PyTorch Geometric, all in memory, on the tables of make_payments.py; print one JSON line.

LinkNeighborLoader gives each end of a payment its newest earlier edges. As in capsule, the payment is then a node that
hears its two ends, and an edge's row gains columns for its age and for whether its source is one of those ends.

So many batches are timed under each setting of workers, threads and precision. The sampler is pyg-lib's, the edges are
sorted beforehand, the layers are trimmed, and freed memory is kept.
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

import numpy as np
import pyarrow.parquet as pq
import torch
import torch.nn.functional as F
from peer_graph import keep_freed_memory
from peer_typed import WARM_STEPS, blocks_of, check_same_model, scale_columns
from peer_typed_models import Block, TypedPna
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.sampler import NeighborSampler

warnings.filterwarnings("ignore")
ACCOUNT, PAYMENT = "account", "pays"
PAYS, REV_PAYS = (ACCOUNT, "pays", ACCOUNT), (ACCOUNT, "rev_pays", ACCOUNT)
ENDS = (ACCOUNT, "pays_source", PAYMENT), (ACCOUNT, "pays_target", PAYMENT)
FREQUENCIES = torch.tensor([0.25, 0.5, 1, 2])
TIME_COLUMNS = 1 + 2 * len(FREQUENCIES) + 2


def column(path: Path, name: str) -> Tensor:
    return torch.from_numpy(pq.read_table(path, columns=[name])[name].to_numpy())


def order_by(targets: Tensor) -> Tensor:
    """A stable order, so that of each target's edges stays that of time. NumPy sorts keys far faster than places."""
    keys = targets.numpy().astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= 0xFFFFFFFF
    return torch.from_numpy(keys)


class Run:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.data, days = args, HeteroData(), args.tables / "days"
        ends = torch.stack([column(days, "sender"), column(days, "receiver")])
        times, frauds = column(days, "at"), column(days, "fraud")
        features = torch.stack([column(days, "amount"), column(days, "abroad").float()], 1)
        self.data[ACCOUNT].x = column(args.tables / "accounts.parquet", "balance")[:, None].clone()
        scale_columns(self.data[ACCOUNT].x)
        scale_columns(features)
        for relation, (source, target) in {PAYS: (0, 1), REV_PAYS: (1, 0)}.items():
            order, edges = order_by(ends[target]), self.data[relation]
            edges.edge_index = torch.stack([ends[source][order], ends[target][order]]).long()
            edges.time, edges.edge_attr = times[order], features[order]

        rows = (frauds[: args.train].bool() | (torch.rand(args.train) < 1 / args.subsample)).nonzero()[:, 0]
        self.ends, self.times, self.features, self.y = ends[:, rows].long(), times[rows], features[rows], frauds[rows]
        # One for all loaders, whose forked workers then read the graph where it is.
        self.hops = [args.fanout] * (args.layers - 1)
        self.sampler = NeighborSampler(self.data, self.hops, temporal_strategy="last", time_attr="time", is_sorted=True)

        widths = dict.fromkeys([PAYS, REV_PAYS], features.size(1) + TIME_COLUMNS) | dict.fromkeys(ENDS, 0)
        self.model = TypedPna(
            {ACCOUNT: 1, PAYMENT: features.size(1)}, widths, args.layers, args.hidden, 2, args.dropout
        )
        self.optimizer = torch.optim.Adam(self.model.parameters())

    def loader(self, workers: int = 0) -> LinkNeighborLoader:
        return LinkNeighborLoader(
            self.data,
            self.hops,
            edge_label_index=(PAYS, self.ends),
            edge_label_time=self.times - 1,  # PyG also takes an edge of the very time, such as the payment itself.
            time_attr="time",
            neighbor_sampler=self.sampler,
            transform=self.with_time_columns,
            batch_size=self.args.batch_size,
            shuffle=True,
            num_workers=workers,
        )

    def with_time_columns(self, batch: HeteroData) -> HeteroData:
        accounts, examples = batch[ACCOUNT], batch[PAYS].input_id
        times, ends = self.times[examples], self.ends[:, examples].T
        marks = accounts.n_id[:, None] == ends[accounts.batch]
        for edges in batch.edge_stores:
            sources = edges.edge_index[0]
            ages = (times[accounts.batch[sources]] - edges.time).float().log()[:, None]
            angles = ages * FREQUENCIES
            edges.edge_attr = torch.cat([edges.edge_attr, ages / 10, angles.sin(), angles.cos(), marks[sources]], 1)
        return batch

    def logits(self, batch: HeteroData) -> Tensor:
        examples = batch[PAYS].input_id
        count = len(examples)
        edges, rows = batch.edge_index_dict, batch.edge_attr_dict
        for end, accounts in zip(ENDS, batch[PAYS].edge_label_index, strict=True):
            edges[end], rows[end] = torch.stack([accounts, torch.arange(count)]), torch.zeros(count, 0)
        blocks = [
            Block(block.targets | {PAYMENT: count}, block.edges | dict.fromkeys(ENDS, count))
            for block in [*blocks_of(batch, len(self.hops)), Block({ACCOUNT: 0}, {})]
        ]
        return self.model({ACCOUNT: batch[ACCOUNT].x, PAYMENT: self.features[examples]}, edges, rows, blocks)[PAYMENT]

    def step(self, batch: HeteroData, precision: str) -> None:
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            logits = self.logits(batch)
        F.cross_entropy(logits.float(), self.y[batch[PAYS].input_id].long()).backward()
        self.optimizer.step()


def timed_settings(run: Run) -> Iterator[dict[str, object]]:
    cores = len(os.sched_getaffinity(0))
    settings = dict.fromkeys([(0, cores), (1, cores), (max(1, cores // 2), max(1, cores // 2))])
    for precision, (workers, threads) in product(dict.fromkeys(["float32", run.args.precision]), settings):
        torch.set_num_threads(threads)
        batches = chain.from_iterable(repeat(run.loader(workers)))
        for batch in islice(batches, WARM_STEPS):
            run.step(batch, precision)
        began, examples, edges = time.perf_counter(), 0, 0
        for batch in islice(batches, run.args.steps):
            run.step(batch, precision)
            examples, edges = examples + len(batch[PAYS].input_id), edges + batch.num_edges
        rate = examples / (time.perf_counter() - began)
        setting = {"workers": workers, "threads": threads, "precision": precision}
        yield setting | {"examples_per_second": rate, "edges_per_example": edges / examples}


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--train", type=int, required=True, help="so many of the first payments are trained on")
    parser.add_argument("--subsample", type=int, required=True, help="but only one in so many of the honest ones")
    for flag in ("--layers", "--hidden", "--fanout", "--batch-size", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--dropout", type=float, required=True)
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32", help="one more to time")
    parser.add_argument("--like", type=Path, help="capsule's model.safetensors, whose names and shapes must be its own")
    return parser.parse_args()


def main() -> None:
    args = parse_args()
    run = Run(args)
    if args.like:
        check_same_model(run.model, args.like)
    keep_freed_memory()
    settings = list(timed_settings(run))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"settings": settings, "peak_rss_bytes": peak}))


if __name__ == "__main__":
    main()
