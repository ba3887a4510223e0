"""What `store[...]` gives: one type of node or one relation, under the names that a HeteroData has for them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._nodes import Nodes
from ._types import NodeKind, Relation
from ._values import Error

if TYPE_CHECKING:
    from ._store import Store


class NodeType(Nodes):
    """Its nodes count from 0. An array is read from disk each time it is asked for, outside any budget."""

    __slots__ = ("_kind", "_store")

    def __init__(self, store: Store, kind: NodeKind) -> None:
        self._store = store
        self._kind = kind

    def __repr__(self) -> str:
        return f"NodeType({self._kind.name!r}, num_nodes={self.num_nodes}, num_features={self.num_features})"

    @property
    def num_nodes(self) -> int:
        return self._kind.count

    @property
    def num_features(self) -> int:
        """Zero if the source gave it none. Its batches then have no `x`."""
        return self._kind.width

    num_node_features = num_features

    @property
    def ids(self) -> NDArray[Any]:
        """What the source called each, as texts."""
        own = self._store._texts("ids", self._kind.first, self._kind.count)
        return np.array([text[len(self._kind.name) + 1 :] for text in own], dtype=object)

    @property
    def y(self) -> Any:
        return self._store.y if self._kind.has_labels else None

    @property
    def time(self) -> NDArray[Any] | None:
        return _times_in(self._store, self._ticks()) if self._kind.has_times else None

    def split(self, name: str) -> NDArray[np.int64]:
        if not self._kind.has_labels:
            raise Error(f"{self._shown} has no labels of its own, and so no split {name!r}; give nodes or a mask")
        return self._store.split(name)

    def features(self, nodes: ArrayLike | range | None = None) -> NDArray[np.float32]:
        """A row for each of these nodes, or of a mask's, or of all."""
        wanted, places = np.unique(self._nodes(nodes, "nodes"), return_inverse=True)
        rows = np.zeros((len(wanted), self.num_features), np.float32)
        if rows.size:
            self._store._graph.gather_typed_features(wanted + np.uint32(self._kind.first), rows)
        return rows if np.array_equal(places, np.arange(len(wanted))) else rows[places]

    @property
    def _shown(self) -> str:
        return f"the type {self._kind.name!r}"

    def _ticks(self) -> NDArray[np.int64]:
        return self._store._read(f"node_times.{self._kind.number}")


class EdgeType:
    """Its edges are in the order in which they were given. Those of an undirected relation are listed one way."""

    __slots__ = ("_relation", "_store")

    def __init__(self, store: Store, relation: Relation) -> None:
        self._store = store
        self._relation = relation

    def __repr__(self) -> str:
        return f"EdgeType({self._relation.key}, num_edges={self.num_edges}, num_edge_features={self.num_edge_features})"

    @property
    def num_edges(self) -> int:
        return self._relation.count

    @property
    def num_edge_features(self) -> int:
        return self._relation.width

    @property
    def edge_index(self) -> NDArray[np.int64]:
        """Sources above targets, each counted in its type. `e_id` counts in this order."""
        store, relation = self._store, self._relation
        if relation.log is not None:
            ends = self._column("ends", "").T.astype(np.int64)
            return np.ascontiguousarray(ends[::-1] if relation.role == "reverse" else ends)
        places = self._places()
        targets = np.searchsorted(store._read("offsets").view(np.int64), places, "right") - 1
        return np.stack(
            [store._read("sources")[places] - np.int64(relation.source.first), targets - relation.target.first]
        )

    @property
    def edge_attr(self) -> NDArray[np.float32] | None:
        width = self.num_edge_features
        if width == 0:
            return None
        rows = self._column("features", "edge_features")
        return np.ascontiguousarray(rows[:, None] if rows.ndim == 1 else rows[:, :width])

    @property
    def edge_weight(self) -> NDArray[np.float32] | None:
        return self._column("weights", "weights") if self._is_weighted else None

    @property
    def time(self) -> NDArray[Any] | None:
        return _times_in(self._store, self._column("times", "")) if self._relation.has_times else None

    @property
    def _is_weighted(self) -> bool:
        return self._name_of("weights", "weights") in self._store._columns

    def _name_of(self, in_log: str, in_adjacency: str) -> str:
        return in_adjacency if self._relation.log is None else f"events.{self._relation.log}.{in_log}"

    def _column(self, in_log: str, in_adjacency: str) -> NDArray[Any]:
        return self._store._read(self._name_of(in_log, in_adjacency))[self._places()]

    def _places(self) -> Any:
        """Of its edges, in the store's columns."""
        store, relation = self._store, self._relation
        if relation.log is None:
            own = np.flatnonzero(store._read("edge_relations") == relation.number)
            return own[np.unique(store._read("edge_ids")[own], return_index=True)[1]]
        if (column := self._name_of("relations", "")) not in store._columns:
            return slice(None)
        given = str(relation.number - (relation.role == "reverse"))
        return store._read(column) == store._attributes[f"events.{relation.log}"].split().index(given)


def _times_in(store: Store, ticks: NDArray[np.int64]) -> NDArray[Any]:
    clock = store._typed("times").clock
    assert clock is not None
    return clock.times_of(ticks)
