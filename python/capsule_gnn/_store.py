"""A graph on disk, under the names that PyG gives a graph in memory."""

from __future__ import annotations

from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._nodes import Nodes
from ._types import EdgeKey, Types
from ._values import SPLITS, Error
from ._views import EdgeType, NodeType

# For what a script asks of a graph in memory.
_INSTEAD = {
    "x": "each batch has its rows, `num_features` is their width, and `features(nodes)` reads some",
    "ndata": "each block has `srcdata['feat']` and `dstdata['label']`, and `features(nodes)` reads rows",
    "edata": "each block has `edata['weight']`",
    **dict.fromkeys(["to", "cuda", "cpu"], "it stays on disk, so move each batch, or give the loader `device`"),
}


class PruningWarning(UserWarning):
    """A loader's neighbourhoods did not fit its budget, so its batches lack some of their nodes."""


class Store(Nodes):
    """Opening one reads only its manifest. An array is read from disk each time it is asked for, outside any budget."""

    # A script that sets `data.x` must hear that no batch will have it.
    __slots__ = ("_attributes", "_columns", "_graph", "_types")

    def __init__(self, path: str | PathLike[str]) -> None:
        self._graph = _native.Graph(path)
        self._columns = self._graph.columns
        self._attributes = self._graph.attributes
        self._types = Types.of(self._attributes, self._columns)

    def __repr__(self) -> str:
        sizes = f"num_nodes={self.num_nodes}, num_edges={self.num_edges}, num_features={self.num_features}"
        return f"Store({str(self.path)!r}, {sizes})"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f"a Store has no {name!r}" + (f"; {_INSTEAD[name]}" if name in _INSTEAD else ""))

    def __getitem__(self, key: str | tuple[str, ...]) -> Any:
        """A NodeType by its name; or an EdgeType by (source, relation, target), by its two ends or by its name."""
        types = self._typed(key)
        if isinstance(key, str) and key in types.nodes:
            return NodeType(self, types.node_named(key))
        return EdgeType(self, types.relation_named(key))

    __iter__ = None

    def __reduce__(self) -> tuple[type[Store], tuple[Path]]:
        return Store, (self.path,)

    @property
    def path(self) -> Path:
        return self._graph.path

    @property
    def num_nodes(self) -> int:
        return sum(self._types.nodes.values()) if self._types else self._rows("offsets") - 1

    @property
    def num_edges(self) -> int:
        """Directed."""
        if self._types and self._types.timed_examples:
            return self._types.directed_edges
        return int(self._read("offsets", self.num_nodes, 1)[0]) if self._types else self._rows("sources")

    @property
    def node_types(self) -> dict[str, int]:
        """A typed store's, with their counts. Its labels, ids and splits are of the type or table with the labels."""
        return dict(self._types.nodes) if self._types else {}

    @property
    def relations(self) -> dict[str, int]:
        """A typed store's, with the number of rows that each was given."""
        return dict(self._types.relations) if self._types else {}

    @property
    def edge_types(self) -> list[EdgeKey]:
        """A typed store's relations as PyG names them, with the reverses."""
        return [relation.key for relation in self._types.directed] if self._types else []

    def metadata(self) -> tuple[list[str], list[EdgeKey]]:
        """As `to_hetero` takes it."""
        return list(self.node_types), self.edge_types

    @property
    def num_steps(self) -> int:
        """Zero, unless it holds a series. The splits then belong to time steps."""
        return self._rows("series") if "series" in self._columns else 0

    @property
    def num_graphs(self) -> int:
        """Zero, unless it holds many graphs. Labels, ids and splits then belong to graphs."""
        return self._rows("graph_offsets") - 1 if "graph_offsets" in self._columns else 0

    @property
    def num_features(self) -> int:
        if self._types:
            return self._types.widest
        return self._columns["features"][2] if "features" in self._columns else int(self._attributes["feature_width"])

    num_node_features = num_features

    @property
    def num_edge_features(self) -> int:
        if self._types:
            return self._types.widest_relation
        return self._columns["edge_features"][2] if "edge_features" in self._columns else 0

    @property
    def num_classes(self) -> int:
        """What a model should give for each node: a score for each class or flag, or each of the amounts."""
        return self._columns["targets"][2] if "targets" in self._columns else int(self._attributes["classes"])

    @property
    def weighted(self) -> bool:
        return "weights" in self._columns

    @property
    def label_names(self) -> list[str]:
        """One for each of `num_classes`; or none, if the source only numbered them."""
        return self._texts("label_names") if "label_names" in self._columns else []

    @property
    def ids(self) -> NDArray[Any]:
        """What the source called each node: texts, or numbers. Labelled edges are called by their rows.

        In a store with times there is one for each example: its node's, or its row.
        """
        if self._types and (self._types.labels_edges or self._types.timed_examples == "links"):
            return np.arange(len(self._examples), dtype=np.int64)
        if self._types and self._types.labelled is not None:
            ids = self[self._types.labelled].ids
            return ids[self._read("example_nodes")] if "example_nodes" in self._columns else ids
        if "ids" in self._columns:
            return np.array(self._texts("ids"), dtype=object)
        return np.arange(self._rows("labels"), dtype=np.int64) + int(self._attributes.get("first_id", 0))

    @property
    def y(self) -> Any:
        """A class for each node, or -1; or a row of amounts or flags, or NaN. None if there are no labels."""
        rows = self._examples.start, len(self._examples)
        if "targets" in self._columns:
            return self._read("targets", *rows).reshape(-1, self.num_classes)
        return self._read("labels", *rows).astype(np.int64) if self.num_classes else None

    @property
    def edge_index(self) -> NDArray[np.int64]:
        """Sources above targets, by target and then source. `e_id` counts in this order, unless edges have ids."""
        self._require_untyped("edge_index")
        edges = np.empty((2, self.num_edges), np.int64)
        edges[0] = self._read("sources")
        edges[1] = np.repeat(np.arange(self.num_nodes, dtype=np.uint32), self.in_degrees())
        return edges

    @property
    def edge_weight(self) -> NDArray[np.float32] | None:
        self._require_untyped("edge_weight")
        return self._read("weights") if self.weighted else None

    @property
    def edge_attr(self) -> NDArray[np.float32] | None:
        """A row for each column of `edge_index`."""
        self._require_untyped("edge_attr")
        return self._read("edge_features").reshape(-1, self.num_edge_features) if self.num_edge_features else None

    def split(self, name: str) -> NDArray[np.int64]:
        """The nodes of `train`, `val` or `test`, ascending."""
        if name not in SPLITS:
            raise Error(f"there is no split called {name!r}; give 'train', 'val' or 'test'")
        return self._read(name).astype(np.int64) - self._examples.start

    def in_degrees(self) -> NDArray[np.int64]:
        if self._types:
            raise Error(f"{self.path} has types of node and relations; count in store[TYPE].edge_index")
        return np.diff(self._read("offsets")).view(np.int64)

    def features(self, nodes: ArrayLike | range | None = None) -> NDArray[np.float32]:
        """A row for each of these ids, or of a mask's nodes, or of all."""
        self._require_untyped("features()")
        wanted = self._nodes(nodes, "nodes")
        places = np.empty(0, np.int64)
        if np.any(wanted[1:] < wanted[:-1]):
            places = np.argsort(wanted)
            wanted = wanted[places]
        rows = np.empty((len(wanted), self.num_features), np.float32)
        self._graph.gather_features(wanted, places, rows)
        return rows

    @property
    def _examples(self) -> range:
        return self._types.examples if self._types else range(self._rows("labels"))

    @property
    def _shown(self) -> str:
        return str(self.path)

    @property
    def _mask_size(self) -> int:
        return len(self._examples)

    def _typed(self, asked: object) -> Types:
        if self._types is None:
            raise Error(f"{self.path} has no types, and so no {asked!r}; make it from a schema or a HeteroData")
        return self._types

    def _require_untyped(self, asked: str) -> None:
        if self._types:
            raise Error(f"{self.path} has types of node and relations; ask for store[TYPE].{asked}")

    def _rows(self, column: str) -> int:
        return self._columns[column][1]

    def _read(self, column: str, first: int = 0, count: int | None = None) -> NDArray[Any]:
        """Rows of a column, as they are stored."""
        element, rows, width = self._columns[column]
        count = rows - first if count is None else count
        out = np.empty(count * width, element)
        self._graph.read_bytes(column, first * width * out.itemsize, out.view(np.uint8))
        return out if width == 1 else out.reshape(count, width)

    def _texts(self, column: str, first: int = 0, count: int | None = None) -> list[str]:
        start = int(self._read(f"{column}_ends", first - 1, 1)[0]) if first else 0
        ends = [0, *(self._read(f"{column}_ends", first, count) - np.uint64(start)).tolist()]
        letters = self._read(column, start, ends[-1]).tobytes()
        return [letters[begin:end].decode(errors="surrogateescape") for begin, end in pairwise(ends)]


def open(path: str | PathLike[str]) -> Store:
    """A store that `create` or `capsule import` has made."""
    return Store(path)
