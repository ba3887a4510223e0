"""What a loader asks of the library, and the tensors that the library then fills. python/native/batches.hpp reads these
by the names of their members."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import _native
from ._store import Store
from ._views import EdgeType

Tensors = dict[str, torch.Tensor]
Forms = dict[str, tuple[str, tuple[int, ...]]]
Allocate = Callable[[Forms], Tensors]


@dataclass
class Settings:
    """Zero leaves a choice to the library."""

    batch_size: int
    in_order: bool
    memory: int
    device_memory: int
    disk: int
    threads: int
    capsules: int
    cache: str
    gpu: int | None
    may_prune: bool
    keeps_plan: bool = True


@dataclass
class Subgraph:
    """`nodes` and `edges` count those so far, before the first hop and after each."""

    nodes: list[int]
    edges: list[int]
    tensors: Tensors


@dataclass(frozen=True)
class Request:
    """The neighbourhoods of examples, each a row of nodes; or clusters. See ExportRequest in train/exporter.hpp."""

    examples: NDArray[np.uint32] = field(default_factory=lambda: np.empty((0, 1), np.uint32))
    negative_count: int = 0
    fanout: list[int] = field(default_factory=list)
    redraws: bool = False
    clusters: int = 0

    def open(self, store: Store, settings: Settings) -> Any:
        return _native.Batches(store._graph, self, settings)

    def take(self, store: Store, batches: Any, allocate: Allocate) -> Subgraph:
        sizes = batches.next()
        nodes, edges = sizes.nodes[-1], sizes.edges[-1]
        forms: Forms = {
            "node_ids": ("int64", (nodes,)),
            "features": ("float32", (nodes, store.num_features)),
            "masks": ("bool", (3, nodes)),
            "edge_ends": ("int64", (2, edges)),
            **_label_forms(store, nodes),
        }
        if store.weighted:
            forms["edge_weights"] = "float32", (edges,)
        if store.num_edge_features:
            forms["edge_features"] = "float32", (edges, store.num_edge_features)
        if not self.clusters:
            forms["edge_ids"] = "int64", (edges,)
            forms["example_ids"] = "int64", (sizes.examples,)
            forms["example_rows"] = "int64", (sizes.examples, self.examples.shape[1])
        tensors = allocate(forms)
        batches.fill(_with_room(tensors))
        return Subgraph(sizes.nodes, sizes.edges, tensors)


@dataclass
class TypedSubgraph:
    """A list has an entry for each type or relation. `nodes` and `edges` count what each hop adds."""

    nodes: list[list[int]]
    edges: list[list[int]]
    types: list[Tensors]
    relations: list[Tensors]
    examples: Tensors

    def to(self, device: torch.device) -> TypedSubgraph:
        for tensors in (*self.types, *self.relations, self.examples):
            tensors.update({name: tensor.to(device, non_blocking=True) for name, tensor in tensors.items()})
        return self


@dataclass(frozen=True)
class TypedRequest:
    """Its nodes count in the whole store. See TypedExportRequest in train/typed_exporter.hpp."""

    examples: NDArray[np.uint32]
    fanouts: list[list[int]]
    times: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    takes_newest: bool = False
    disjoint: bool = False
    redraws: bool = False
    negative_count = 0  # The loader draws them itself, anew for each epoch.
    clusters = 0

    def open(self, store: Store, settings: Settings) -> Any:
        return _native.TypedBatches(store._graph, self, settings)

    def take(self, store: Store, batches: Any, allocate: Allocate) -> TypedSubgraph:
        types, sizes = store._typed("batches"), batches.next()
        taken = TypedSubgraph(sizes.nodes, sizes.edges, [], [], {})
        for kind in types.kinds:
            nodes = sum(taken.nodes[kind.number])
            forms: Forms = {"ids": ("int64", (nodes,)), **(_label_forms(store, nodes) if kind.has_labels else {})}
            if self.disjoint:
                forms["examples"] = "int64", (nodes,)
            if kind.width:
                forms["features"] = "float32", (nodes, kind.width)
            if kind.has_times:
                forms["times"] = "int64", (nodes,)
            taken.types.append(allocate(forms))
        for relation in types.directed:
            edges = sum(taken.edges[relation.number])
            forms = {"ends": ("int64", (2, edges)), "ids": ("int64", (edges,))}
            if relation.width:
                forms["features"] = "float32", (edges, relation.width)
            if EdgeType(store, relation)._is_weighted:
                forms["weights"] = "float32", (edges,)
            if relation.has_times:
                forms["times"] = "int64", (edges,)
            taken.relations.append(allocate(forms))
        rows = self.examples.shape[1], sizes.examples
        taken.examples = allocate({"ids": ("int64", (sizes.examples,)), "rows": ("int64", rows)})
        batches.fill([*map(_with_room, taken.types)], [*map(_with_room, taken.relations)], taken.examples)
        return taken


def _label_forms(store: Store, nodes: int) -> Forms:
    if "targets" in store._columns:
        return {"targets": ("float32", (nodes, store.num_classes))}
    return {"classes": ("int64", (nodes,))} if store.num_classes else {}


def _with_room(tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if tensor.numel()}
