#!/usr/bin/env python3
"""Time GraphSAGE in DGL GraphBolt, with the features on disk; print one JSON line.

The graph is in memory, in 32-bit ids. Features are read from a memory map, on GraphBolt's prefetching thread, as its
OnDiskDataset reads them. Its other way, DiskBasedFeature, needs io_uring, and conda-forge builds DGL without that.
"""

import argparse
import json
import resource
import time
from itertools import islice, pairwise
from pathlib import Path

import dgl.graphbolt as gb
import numpy as np
import torch
import torch.nn.functional as F
from dgl.nn import SAGEConv
from peer_graph import MappedRows, keep_freed_memory, load_store

WARM_UP_BATCHES = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--cache", type=int, required=True, metavar="BYTES")
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--fanout", type=lambda text: [int(part) for part in text.split(",")], default=[10, 10, 10])
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--batches", type=int, default=40, help="time this many, and scale up to an epoch")
    parser.add_argument("--lean", action="store_true", help="return freed memory to the system")
    args = parser.parse_args()
    if not args.lean:
        keep_freed_memory()

    stored = load_store(args.store, mapped=True, source_type=np.int32)
    train, labels = stored.splits["train"], stored.y
    graph = gb.fused_csc_sampling_graph(stored.colptr, stored.row)
    rows = MappedRows(args.store / "features", stored.x.shape, args.cache)
    seeds = gb.ItemSampler(gb.ItemSet((train.int(), labels[train]), ("seeds", "labels")), args.batch_size, shuffle=True)
    features = gb.BasicFeatureStore({("node", None, "x"): rows})
    loader = gb.DataLoader(seeds.sample_neighbor(graph, args.fanout).fetch_feature(features, node_feature_keys=["x"]))

    widths = [stored.x.shape[1], *[args.hidden] * (len(args.fanout) - 1), int(labels.max()) + 1]
    layers = torch.nn.ModuleList(SAGEConv(a, b, "mean") for a, b in pairwise(widths))
    optimizer = torch.optim.Adam(layers.parameters(), 0.003)
    ends = []
    for batch in islice(loader, WARM_UP_BATCHES + args.batches):
        h = batch.node_features["x"]
        for depth, (layer, block) in enumerate(zip(layers, batch.blocks, strict=True)):
            h = layer(block, h if depth == 0 else F.dropout(h.relu(), 0.5))
        optimizer.zero_grad()
        F.cross_entropy(h, batch.labels).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    each = (ends[-1] - ends[WARM_UP_BATCHES - 1]) / (len(ends) - WARM_UP_BATCHES)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps({"epoch_seconds": each * len(train) / args.batch_size, "peak_rss_bytes": peak}))


if __name__ == "__main__":
    main()
