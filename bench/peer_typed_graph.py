"""A typed capsule store as PyG's HeteroData, with the very features, edges and split that capsule trains on.

A type with no features gets one-hot ids, where capsule learns rows.
"""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from peer_graph import SPLITS, Store
from torch import Tensor
from torch_geometric.data import HeteroData

EDGES_AT_ONCE = 1 << 24  # So that loading takes little more memory than the graph.


@dataclass(frozen=True)
class TypedGraph:
    data: HeteroData  # each relation's edges are sorted by target
    labelled: str
    y: Tensor  # these two are of the labelled type, whose nodes count from 0
    splits: dict[str, Tensor]

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1


def listed(store: Store, kind: str) -> list[list[str]]:
    """The words that describe each type, or each relation."""
    count = sum(key.startswith(f"{kind}.") for key in store.attributes)
    return [shlex.split(store.attributes[f"{kind}.{number}"]) for number in range(count)]


def add_nodes(data: HeteroData, store: Store) -> None:
    node, column, value = 0, 0, 0
    for *sizes, name, is_featureless in listed(store, "type"):
        count, width = map(int, sizes)
        if "typed_features" in store.columns:
            rows = store.column("typed_features", slice(value, value + count * width)).reshape(count, width)
        else:
            rows = store.sparse_features(slice(node, node + count), slice(column, column + width))
        data[name].x = torch.eye(count) if is_featureless == "1" else torch.from_numpy(rows)
        node, column, value = node + count, column + width, value + count * width


def add_edges(data: HeteroData, store: Store, firsts: np.ndarray, with_features: bool) -> None:
    relations, offsets = listed(store, "relation"), store.integers("offsets").numpy()
    ends: list[list[np.ndarray]] = [[] for _ in relations]
    features: list[list[np.ndarray]] = [[] for _ in relations]
    for begin in range(0, offsets[-1], EDGES_AT_ONCE):
        part = slice(begin, begin + EDGES_AT_ONCE)
        targets = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets.clip(part.start, part.stop)))
        pairs = np.stack([store.column("sources", part).ravel(), targets])
        numbers = store.column("edge_relations", part).ravel()
        rows = store.column("edge_features", part) if with_features else np.empty((len(numbers), 0))
        for number, (source, target, _, width, *_) in enumerate(relations):
            own = np.flatnonzero(numbers == number)
            ends[number].append(pairs[:, own] - firsts[[[int(source)], [int(target)]]])
            features[number].append(rows[own, : int(width)])
    for source, target, *_, name in relations:
        edges = data[data.node_types[int(source)], name, data.node_types[int(target)]]
        edges.edge_index = torch.from_numpy(np.concatenate(ends.pop(0), 1)).contiguous()
        if with_features:
            edges.edge_attr = torch.from_numpy(np.concatenate(features.pop(0)))


def load_typed_store(folder: Path, edge_features: bool = False) -> TypedGraph:
    store, data = Store(folder), HeteroData()
    add_nodes(data, store)
    firsts = np.cumsum([0, *(len(nodes.x) for nodes in data.node_stores)])
    add_edges(data, store, firsts, edge_features)
    labelled = int(store.attributes["labelled_type"])
    first, end = firsts[labelled : labelled + 2].tolist()
    splits = {name: store.integers(name) - first for name in SPLITS}
    return TypedGraph(data, data.node_types[labelled], store.integers("labels")[first:end], splits)
