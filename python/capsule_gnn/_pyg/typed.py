"""Batches of a typed store, with or without times, as a HeteroData."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NumNeighbors

from .._arguments import fanout_of
from .._requests import TypedRequest, TypedSubgraph
from .._store import Store
from .._typed_batches import Finisher
from .._types import NodeKind, Relation
from .._values import SPLITS, Error
from .sampling import Sampling

_OF_NODES = {"ids": "n_id", "examples": "batch", "features": "x", "classes": "y", "targets": "y"}
_OF_EDGES = {"ends": "edge_index", "ids": "e_id", "features": "edge_attr", "weights": "edge_weight"}


def part_of(batch: Data | HeteroData, key: Any) -> Any:
    return batch if isinstance(batch, Data) else batch[key]


class TypedBatches:
    """With PlainBatches, one of the two ways in which a loader asks for batches and builds them.

    A store of one type and one relation gives a Data, unless the caller names either.
    """

    def __init__(self, store: Store, num_neighbors: Any, sampling: Sampling, names_type: bool) -> None:
        self._store = store
        self._types = types = store._typed("batches")
        if types.clock and sampling.time_attr is None:
            raise Error(
                f"{store.path} has times, and without them a batch would show an example its future; give "
                "time_attr='time', or create the store without its times"
            )
        if sampling.time_attr is not None and not types.clock:
            raise Error(f"{store.path} has no times; create it with `time_attr`, `time_column` or a schema's `time`")
        self._sampling = sampling
        self._is_plain = len(types.kinds) == len(types.directed) == 1 and not names_type
        self._finisher = Finisher(store)
        self._negatives: list[_Candidates] = []
        self._ticks = np.empty(0, np.int64)
        self._fanouts = self._fanouts_of(num_neighbors)

    def _fanouts_of(self, given: Any) -> list[list[int]]:
        """A count for each relation, at each hop."""
        values = given.values if isinstance(given, NumNeighbors) else given
        if not isinstance(values, dict):
            return [[count] * len(self._types.directed) for count in fanout_of(values, "num_neighbors")]
        named = {self._types.relation_named(key): hops for key, hops in values.items()}
        lists = []
        for relation in self._types.directed:
            if (hops := named.get(relation, getattr(given, "default", None))) is None:
                raise Error(f"num_neighbors has none for {relation.key}; give a list for each relation")
            lists.append(fanout_of(hops, "num_neighbors"))
        if len(set(map(len, lists))) > 1:
            raise Error("the lists of num_neighbors differ in length; give each relation as many hops, some perhaps 0")
        return [list(counts) for counts in zip(*lists, strict=True)]

    def seed_type(self, name: str | None) -> NodeKind:
        """By default the only type, or that with the labels."""
        only = self._types.kinds[0].name if len(self._types.kinds) == 1 else None
        labelled = None if self._types.labels_edges else self._types.labelled
        if (name := name or only or labelled) is None:
            raise Error(f"{self._store.path} has several types of node; give input_nodes as (TYPE, nodes)")
        return self._types.node_named(name)

    def seed_relation(self, key: Any) -> Relation:
        given = [relation for relation in self._types.directed if relation.role != "reverse"]
        if key is None and len(given) != 1:
            raise Error(f"{self._store.path} has several relations; give edge_label_index as (EDGE_TYPE, edges)")
        return given[0] if key is None else self._types.relation_named(key)

    def nodes_request(self, kind: NodeKind, nodes: NDArray[np.uint32], times: Any) -> TypedRequest:
        if times is None and self._types.clock and not kind.has_times:
            raise Error(f"the type {kind.name!r} has no times of its own; give each seed one with input_time")
        if times is not None:
            self._set_times(times, len(nodes), "input_time")
        elif self._types.clock:
            self._ticks = self._store[kind.name]._ticks()[nodes]
        return self._request(nodes[:, None] + np.uint32(kind.first), self._ticks)

    def moments_request(self, kind: NodeKind, examples: NDArray[np.int64]) -> TypedRequest:
        """Of rows of the store's table of examples. As in capsule.train, they see only what is before their times."""
        self._ticks = self._store._read("example_times")[examples]
        nodes = self._store._read("example_nodes")[examples]
        return self._request(nodes[:, None] + np.uint32(kind.first), self._ticks - 1)

    def links_request(
        self, relation: Relation, ends: list[NDArray[np.uint32]], times: Any, negatives: list[NodeKind]
    ) -> TypedRequest:
        """A row for each: its source, its target, and a negative of each of these types."""
        if self._types.clock:
            if times is None:
                raise Error("time_attr is given with no edge_label_time; give each edge of edge_label_index a time")
            self._set_times(times, len(ends[0]), "edge_label_time")
        examples = np.zeros((len(ends[0]), 2 + len(negatives)), np.uint32)
        examples[:, 0], examples[:, 1] = ends[0] + relation.source.first, ends[1] + relation.target.first
        candidates = {kind: _Candidates(self._store, kind) for kind in set(negatives)}
        self._negatives = [candidates[kind] for kind in negatives]
        self.draw_negatives(examples, 0)
        return self._request(examples, self._ticks)

    def draw_negatives(self, examples: NDArray[np.uint32], seed: int) -> None:
        random = np.random.default_rng(seed)
        for column, candidates in enumerate(self._negatives, 2):
            examples[:, column] = candidates.draw(len(examples), self._ticks, random)

    def assemble(self, subgraph: TypedSubgraph) -> tuple[Data | HeteroData, torch.Tensor, torch.Tensor]:
        """With the examples' numbers, and a row of each one's nodes among those of their types."""
        self._finisher.finish(subgraph)
        batch = Data() if self._is_plain else HeteroData()
        times = {"times": self._sampling.time_attr}
        masks = {f"{split}_mask": f"{split}_mask" for split in SPLITS}
        for kind, tensors, counts in zip(self._types.kinds, subgraph.types, subgraph.nodes, strict=False):
            part, names = part_of(batch, kind.name), _OF_NODES | masks | times
            for name, tensor in tensors.items():
                part[names[name]] = tensor
            part.num_sampled_nodes = counts
            if not kind.width:
                part.num_nodes = sum(counts)
        for key, tensors, counts in zip(self._store.edge_types, subgraph.relations, subgraph.edges, strict=False):
            part, names = part_of(batch, key), _OF_EDGES | times
            for name, tensor in tensors.items():
                part[names[name]] = tensor
            part.num_sampled_edges = counts
        return batch, subgraph.examples["ids"], subgraph.examples["rows"].T

    def seed_times(self, examples: torch.Tensor) -> torch.Tensor | None:
        if self._types.clock is None:
            return None
        return self._types.clock.times_of(torch.from_numpy(self._ticks)[examples.cpu()].to(examples.device))

    def _set_times(self, times: Any, count: int, argument: str) -> None:
        assert self._types.clock is not None
        self._ticks = np.ascontiguousarray(self._types.clock.ticks_of(times, argument))
        if self._ticks.shape != (count,):
            raise Error(f"{argument} has the shape {self._ticks.shape}; give a time for each of the {count} seeds")

    def _request(self, examples: NDArray[np.uint32], ticks: NDArray[np.int64]) -> TypedRequest:
        newest, disjoint = self._sampling.temporal_strategy == "last", self._sampling.disjoint
        return TypedRequest(examples, self._fanouts, ticks, newest, bool(disjoint or self._types.clock))


class _Candidates:
    """The nodes of a type that a negative is drawn from: as in PyG, those that are there by its link's time."""

    def __init__(self, store: Store, kind: NodeKind) -> None:
        self._kind = kind
        self._ticks = store[kind.name]._ticks() if kind.has_times else np.empty(0, np.int64)
        self._by_time = np.argsort(self._ticks, kind="stable").astype(np.uint32)
        self._ticks.sort()

    def draw(self, count: int, ticks: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.uint32]:
        if not self._kind.has_times:
            return random.integers(self._kind.count, size=count, dtype=np.uint32) + np.uint32(self._kind.first)
        known = np.maximum(np.searchsorted(self._ticks, ticks, "right"), 1)
        return self._by_time[random.integers(known)] + np.uint32(self._kind.first)
