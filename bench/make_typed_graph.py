#!/usr/bin/env python3
"""Write a synthetic database as Parquet tables and a schema.toml: 4 types, 8 relations, 3M nodes and 60M edges.

Its degrees and communities are those of make_graph.py, and a community has nodes of every type. Every node and every
edge has 8 features. As many accounts have labels as `medium` has.

An account's class is its community's kind together with a habit of its own. The kind shows faintly in the features of
all the community's nodes, and the habit only in those of the edges into the account. So a model needs both the
neighbours' features and the edges', and without the edges' is right half of the time at best. Memory use is O(nodes).
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from make_graph import SHAPES, community_bounds, draw_communities, draw_members

NODES = {"account": 1_500_000, "card": 1_000_000, "merchant": 400_000, "device": 100_000}
EDGES = {
    ("account", "pays", "account"): 24_000_000,
    ("merchant", "refunds", "account"): 6_000_000,
    ("card", "draws_on", "account"): 2_000_000,
    ("device", "logs_into", "account"): 6_000_000,
    ("card", "buys_at", "merchant"): 14_000_000,
    ("merchant", "supplies", "merchant"): 3_000_000,
    ("device", "serves", "merchant"): 2_000_000,
    ("device", "reads", "card"): 3_000_000,
}
LABELLED = "account"
FEATURES, KINDS, HABITS = 8, 4, 2
SIGNAL = 0.5  # The length of what a kind or a habit adds to features of deviation 1.
ROW_GROUP = 1 << 20  # pyarrow's default

Columns = dict[str, np.ndarray | pa.Array]


@dataclass(frozen=True)
class NodeType:
    bounds: np.ndarray  # where each community starts, before the ids are shuffled
    public_id: np.ndarray
    kinds: np.ndarray  # these two are by public id
    habits: np.ndarray


def make_type(count: int, shares: np.ndarray, kinds: np.ndarray, rng: np.random.Generator) -> NodeType:
    bounds = np.round(shares * count).astype(np.int64)
    public_id = rng.permutation(count).astype(np.int32)
    own = np.empty(count, np.int64)
    own[public_id] = np.repeat(kinds, np.diff(bounds))
    return NodeType(bounds, public_id, own, rng.integers(HABITS, size=count))


def draw_centres(count: int, rng: np.random.Generator) -> np.ndarray:
    """A column for each kind or habit, all at right angles."""
    return (SIGNAL * np.linalg.qr(rng.standard_normal((FEATURES, count)))[0]).astype(np.float32)


def features_of(classes: np.ndarray, centres: np.ndarray, rng: np.random.Generator) -> Columns:
    return {f"f{i}": row[classes] + rng.standard_normal(len(classes), np.float32) for i, row in enumerate(centres)}


def labels_of(nodes: NodeType, scale: float, rng: np.random.Generator) -> Columns:
    medium = SHAPES["medium"]
    sizes = [round(scale * size) for size in (medium.train, medium.held_out, medium.held_out)]
    split = rng.permutation(np.repeat(np.arange(4), [*sizes, len(nodes.kinds) - sum(sizes)]))
    labels = pa.array(nodes.kinds * HABITS + nodes.habits, mask=split == 3)
    return {"label": labels, "split": pa.array(["train", "val", "test", None]).take(split)}


def edge_rows(
    count: int, source: NodeType, target: NodeType, communities: NodeType, rng: np.random.Generator
) -> Iterator[Columns]:
    sizes = np.diff(communities.bounds)
    community = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    centres = draw_centres(HABITS, rng)
    for begin in range(0, count, ROW_GROUP):
        home, away = draw_communities(min(ROW_GROUP, count - begin), communities.bounds, community, rng)
        sources = source.public_id[draw_members(home, source.bounds, rng)]
        targets = target.public_id[draw_members(away, target.bounds, rng)]
        yield {"source": sources, "target": targets} | features_of(target.habits[targets], centres, rng)


def write_table(path: Path, parts: Iterator[Columns]) -> None:
    first = pa.table(next(parts))
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as out:
        out.write_table(first)
        for part in parts:
            out.write_table(pa.table(part))


def schema_text() -> str:
    tables = [
        f'[nodes.{name}]\nfiles = "{name}.parquet"\nid = "id"\n'
        + ('label = "label"\nsplit = "split"\n' if name == LABELLED else "")
        for name in NODES
    ]
    tables += [
        f'[edges.{name}]\nfiles = "{name}.parquet"\n'
        f'source = {{ column = "source", type = "{source}" }}\n'
        f'target = {{ column = "target", type = "{target}" }}\n'
        for source, name, target in EDGES
    ]
    return "\n".join(tables)


def write_database(folder: Path, scale: float, seed: int) -> None:
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    # The last community is a remnant, which might have no node of a small type.
    bounds = np.delete(community_bounds(round(scale * NODES[LABELLED]), rng), -2)
    kinds = rng.integers(KINDS, size=len(bounds) - 1)
    types = {name: make_type(round(scale * count), bounds / bounds[-1], kinds, rng) for name, count in NODES.items()}
    for name, nodes in types.items():
        columns: Columns = {"id": np.arange(len(nodes.kinds))}
        columns |= features_of(nodes.kinds, draw_centres(KINDS, rng), rng)
        columns |= labels_of(nodes, scale, rng) if name == LABELLED else {}
        write_table(folder / f"{name}.parquet", iter([columns]))
    for (source, name, target), count in EDGES.items():
        rows = edge_rows(round(scale * count), types[source], types[target], types[LABELLED], rng)
        write_table(folder / f"{name}.parquet", rows)
    (folder / "schema.toml").write_text(schema_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every count of nodes, edges and labels")
    args = parser.parse_args()
    if args.scale < 0.001:
        parser.error("below a scale of 0.001, a community has too few nodes of a type")
    write_database(args.folder, args.scale, args.seed)


if __name__ == "__main__":
    main()
