#!/usr/bin/env python3
"""Write a graph with no features as edges.npy, and 10,000 more of its edges as test.npy.

At a scale of 1 it has 20M nodes and 200M edges. Nine edges in ten stay inside a community of 1,000 nodes, and some
members of each are far more popular than others. The nodes' numbers say nothing of either.
"""

import argparse
from pathlib import Path

import numpy as np

COMMUNITY, HELD_OUT, CHUNK = 1000, 10_000, 1 << 22


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1)
    args = parser.parse_args()
    nodes = round(20_000 * args.scale) * COMMUNITY
    random = np.random.default_rng(0)
    names = random.permutation(nodes).astype(np.int32)

    def draw(count: int) -> np.ndarray:
        sources = random.integers(nodes, size=count)
        homes = np.where(random.random(count) < 0.9, sources, random.integers(nodes, size=count)) // COMMUNITY
        targets = homes * COMMUNITY + (COMMUNITY * random.random(count) ** 3).astype(np.int64)
        targets = np.where(targets == sources, targets ^ 1, targets)
        return names[np.stack([sources, targets], axis=1)]

    args.folder.mkdir(parents=True, exist_ok=True)
    edges = np.lib.format.open_memmap(args.folder / "edges.npy", "w+", np.int32, (10 * nodes, 2))
    for first in range(0, len(edges), CHUNK):
        edges[first : first + CHUNK] = draw(min(CHUNK, len(edges) - first))
    edges.flush()
    np.save(args.folder / "test.npy", draw(HELD_OUT))


if __name__ == "__main__":
    main()
