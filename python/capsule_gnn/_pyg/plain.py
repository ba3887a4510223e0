"""Batches of a store with no types, as a Data."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from .._arguments import fanout_of
from .._requests import Request, Subgraph
from .._store import Store
from .._values import SPLITS, Error
from .sampling import Sampling

_OF_NODES = {"features": "x", "classes": "y", "targets": "y", "node_ids": "n_id"}
_OF_EDGES = {"edge_weights": "edge_weight", "edge_features": "edge_attr", "edge_ids": "e_id"}


class PlainBatches:
    """With TypedBatches, one of the two ways in which a loader asks for batches and builds them."""

    def __init__(self, store: Store, num_neighbors: Iterable[int], sampling: Sampling) -> None:
        if sampling.time_attr is not None:
            raise Error(f"{store.path} has no times; create it with `time_attr` or `time_column`")
        if sampling.disjoint:
            raise TypeError("a store with no types or times does not support 'disjoint'; leave it out, or give False")
        self._store = store
        self._hops = fanout_of(num_neighbors, "num_neighbors")

    def request(self, examples: NDArray[np.uint32], negative_count: int = 0) -> Request:
        # A hop of 0 adds no node, so the hops after it have none to draw for.
        return Request(examples, negative_count, list(takewhile(bool, self._hops)))

    def nodes_request(self, input_nodes: Any) -> Request:
        return self.request(self._store._nodes(input_nodes, "input_nodes")[:, None])

    def links_request(self, ends: list[NDArray[np.uint32]], negative_count: int) -> Request:
        """A row for each: its source, its target, and the nodes that it brings for negatives."""
        examples = np.zeros((len(ends[0]), 2 + negative_count), np.uint32)
        examples[:, 0], examples[:, 1] = ends
        # The same in every run, so that the plan is found in the cache.
        self.draw_negatives(examples, zlib.crc32(examples.ravel().data))
        return self.request(examples, negative_count)

    def draw_negatives(self, examples: NDArray[np.uint32], seed: int) -> None:
        """Without repeats while there are enough nodes, so that as many as possible get their turn."""
        brought, nodes = examples[:, 2:], self._store.num_nodes
        drawn = np.random.default_rng(seed).choice(nodes, min(brought.size, nodes), replace=False).astype(np.uint32)
        brought.T[:] = np.resize(drawn, brought.T.shape)

    def assemble(self, subgraph: Subgraph) -> tuple[Data, torch.Tensor, torch.Tensor]:
        """With the examples' numbers, and a row of each one's nodes in the batch."""
        rows = subgraph.tensors["example_rows"]
        if rows.shape[1] == 1 and len(rows) != subgraph.nodes[0]:
            _repeat_seeds(subgraph)
        batch = as_data(subgraph)
        unused = [0] * (len(self._hops) + 1 - len(subgraph.nodes))
        batch.num_sampled_nodes = [end - begin for begin, end in pairwise([0, *subgraph.nodes])] + unused
        batch.num_sampled_edges = [end - begin for begin, end in pairwise(subgraph.edges)] + unused
        return batch, subgraph.tensors["example_ids"], rows


def as_data(subgraph: Subgraph) -> Data:
    names = {**_OF_NODES, **_OF_EDGES, "edge_ends": "edge_index"}
    batch = Data(**{names[name]: tensor for name, tensor in subgraph.tensors.items() if name in names})
    for split, mask in zip(SPLITS, subgraph.tensors["masks"], strict=True):
        batch[f"{split}_mask"] = mask
    return batch


def _repeat_seeds(subgraph: Subgraph) -> None:
    """Gives a seed a row, with its edges, for each time that it was given. Its neighbours hear the first."""
    tensors, nodes, edges = subgraph.tensors, subgraph.nodes, subgraph.edges
    seeds, ends = tensors["example_rows"][:, 0], tensors["edge_ends"]

    def count_up(*bounds: int) -> torch.Tensor:
        return torch.arange(*bounds, device=seeds.device)

    rows = torch.cat([seeds, count_up(nodes[0], nodes[-1])])
    places = seeds.new_empty(nodes[-1]).scatter_reduce_(0, rows, count_up(len(rows)), "amin", include_self=False)
    first_hop = edges[min(1, len(edges) - 1)]  # Those edges are in order of target.
    degrees = torch.bincount(ends[1, :first_hop], minlength=nodes[0])
    targets = torch.repeat_interleave(degrees[seeds])
    copies = count_up(len(targets)) + (degrees.cumsum(0)[seeds] - degrees[seeds].cumsum(0))[targets]
    picks = torch.cat([copies, count_up(first_hop, edges[-1])])

    tensors.update({name: tensors[name][rows] for name in _OF_NODES if name in tensors})
    tensors.update({name: tensors[name][picks] for name in _OF_EDGES if name in tensors})
    tensors["masks"] = tensors["masks"][:, rows]
    tensors["edge_ends"] = places[ends[:, picks]]
    tensors["edge_ends"][1, : len(targets)] = targets
    subgraph.nodes = [count + len(seeds) - nodes[0] for count in nodes]
    subgraph.edges = [0, *(count + len(targets) - first_hop for count in edges[1:])]
