#!/usr/bin/env python3
"""Train PyTorch-BigGraph for one epoch on the edges of make_links.py, save its rows as rows.npy, and print JSON.

It scores by the dot product, with a softmax at both ends. As with capsule, half of the negatives are ends of
other edges and half are uniform. Only its training is timed.
"""

import argparse
import json
import os
import resource
import shutil
from pathlib import Path
from time import perf_counter

import h5py
import numpy as np
from torchbiggraph.config import parse_config
from torchbiggraph.train import train


def write_buckets(edges: np.ndarray, nodes: int, parts: int, folder: Path) -> None:
    """Node n is row n // parts of partition n % parts."""
    folder.mkdir(parents=True)
    for part in range(parts):
        (folder / f"entity_count_node_{part}.txt").write_text(f"{len(range(part, nodes, parts))}\n")
    keys = (edges[:, 0] % parts * parts + edges[:, 1] % parts).astype(np.uint16)
    order = np.argsort(keys, kind="stable")
    for key, rows in enumerate(np.split(order, np.cumsum(np.bincount(keys, minlength=parts**2))[:-1])):
        ends = edges[rows].astype(np.int64) // parts
        with h5py.File(folder / f"edges_{key // parts}_{key % parts}.h5", "w") as file:
            file.attrs["format_version"] = 1
            file["lhs"], file["rhs"], file["rel"] = ends[:, 0], ends[:, 1], np.zeros(len(ends), np.int64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", type=Path)
    parser.add_argument("work", type=Path)
    for name in ("nodes", "partitions", "width", "negatives"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    args = parser.parse_args()
    shutil.rmtree(args.work, ignore_errors=True)
    write_buckets(np.load(args.graph / "edges.npy"), args.nodes, args.partitions, args.work / "edges")
    config = {
        "entity_path": str(args.work / "edges"),
        "edge_paths": [str(args.work / "edges")],
        "checkpoint_path": str(args.work / "model"),
        "entities": {"node": {"num_partitions": args.partitions}},
        "relations": [{"name": "link", "lhs": "node", "rhs": "node"}],
        "dimension": args.width,
        "comparator": "dot",
        "loss_fn": "softmax",
        "global_emb": False,
        "num_batch_negs": args.negatives // 2,
        "num_uniform_negs": args.negatives // 2,
        "lr": args.lr,
        "eval_fraction": 0,
        "hogwild_delay": 0,
        "workers": len(os.sched_getaffinity(0)),
    }
    os.sync()
    began = perf_counter()
    train(parse_config(config))
    seconds = perf_counter() - began
    rows = np.lib.format.open_memmap(args.work / "rows.npy", "w+", np.float32, (args.nodes, args.width))
    for part in range(args.partitions):
        with h5py.File(args.work / f"model/embeddings_node_{part}.v1.h5") as file:
            rows[part :: args.partitions] = file["embeddings"][:]
    rows.flush()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(json.dumps({"seconds": seconds, "worker_peak_rss_bytes": peak}))


if __name__ == "__main__":
    main()
