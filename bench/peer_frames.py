#!/usr/bin/env python3
"""Time `create` on a pandas frame of edges, with whichever capsule_gnn is found; print one JSON line."""

import argparse
import json
import time
from pathlib import Path

import capsule_gnn
import numpy as np
import pandas as pd

EDGES, NODES = 20_000_000, 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--ids", choices=["numbers", "texts"], default="numbers")
    args = parser.parse_args()
    ids = np.arange(NODES) if args.ids == "numbers" else np.array([f"user{n}" for n in range(NODES)], object)
    sources, targets = np.random.default_rng(0).integers(NODES, size=(2, EDGES))
    frame = pd.DataFrame({"src": ids[sources], "dst": ids[targets]})
    began = time.perf_counter()
    store = capsule_gnn.create(args.store, frame, force=True)
    print(json.dumps({"seconds": time.perf_counter() - began, "edges": store.num_edges}))


if __name__ == "__main__":
    main()
