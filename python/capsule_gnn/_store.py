"""A graph on disk, under the names that PyG gives a graph in memory."""

from __future__ import annotations

import operator
import sys
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._native import Error as Error
from ._types import Types

SPLITS = ("train", "val", "test")

# For what a script asks of a graph in memory.
_INSTEAD = {
    "x": "each batch has its rows, `num_features` is their width, and `features(nodes)` reads some",
    "ndata": "each block has `srcdata['feat']` and `dstdata['label']`, and `features(nodes)` reads rows",
    "edata": "each block has `edata['weight']`",
    **dict.fromkeys(["to", "cuda", "cpu"], "it stays on disk, so move each batch, or give the loader `device`"),
}


class PruningWarning(UserWarning):
    """A loader's neighbourhoods did not fit its budget, so its batches lack some of their nodes."""


def size_in_bytes(size: float | str | None) -> int:
    """Zero leaves the choice to the library."""
    if size is None:
        return 0
    if isinstance(size, float) and size.is_integer():  # As 1e9.
        size = int(size)
    count = _native.parse_size(size) if isinstance(size, str) else operator.index(size)  # type: ignore[arg-type]
    if not 0 < count <= 1 << 60:
        raise Error(f"{size!r} is no budget; give a number of bytes, a size like '512MiB', or None")
    return count


def memory_budget(memory: float | str | None) -> int:
    """By default a quarter of the command's, since a script has several loaders and a model beside them."""
    return size_in_bytes(memory) or _native.default_budget() // 4


def as_numpy(values: Any) -> NDArray[Any]:
    """Also takes a torch tensor on any device."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def is_instance(thing: object, module: str, name: str) -> bool:
    """Imports nothing: a package that is not loaded has made no object."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(thing, kind)


def is_pandas(thing: object) -> bool:
    return is_instance(thing, "pandas", "Series") or is_instance(thing, "pandas", "DataFrame")


def has_own_index(thing: Any) -> bool:
    """Whether it is a Series or frame whose index says more than where each row is."""
    if not is_pandas(thing):
        return False
    return thing.index.name is not None or not thing.index.equals(sys.modules["pandas"].RangeIndex(len(thing)))


def is_mask(given: Any) -> bool:
    """torch takes its bytes for a mask too."""
    return str(getattr(given, "dtype", "")) == "torch.uint8" or as_numpy(given).dtype.kind == "b"


class Store:
    """Opening one reads only its manifest. An array is read from disk each time it is asked for, outside any budget."""

    # A script that sets `data.x` must hear that no batch will have it.
    __slots__ = ("_attributes", "_columns", "_graph", "_types")

    def __init__(self, path: str | PathLike[str]) -> None:
        self._graph = _native.Graph(path)
        self._columns = self._graph.columns
        self._attributes = self._graph.attributes
        self._types = Types.of(self._attributes)

    def __repr__(self) -> str:
        sizes = f"num_nodes={self.num_nodes}, num_edges={self.num_edges}, num_features={self.num_features}"
        return f"Store({str(self.path)!r}, {sizes})"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise AttributeError(f"a Store has no {name!r}" + (f"; {_INSTEAD[name]}" if name in _INSTEAD else ""))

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
        if self._types and (labelled := self._types.labelled) is not None:
            own = self._texts("ids")[self._types.first_labelled :][: self._types.nodes[labelled]]
            ids = np.array([text[len(labelled) + 1 :] for text in own], dtype=object)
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

    @property
    def train_mask(self) -> NDArray[np.bool_]:
        return self._mask("train")

    @property
    def val_mask(self) -> NDArray[np.bool_]:
        return self._mask("val")

    @property
    def test_mask(self) -> NDArray[np.bool_]:
        return self._mask("test")

    def split(self, name: str) -> NDArray[np.int64]:
        """The nodes of `train`, `val` or `test`, ascending."""
        if name not in SPLITS:
            raise Error(f"there is no split called {name!r}; give 'train', 'val' or 'test'")
        return self._read(name).astype(np.int64) - self._examples.start

    def in_degrees(self) -> NDArray[np.int64]:
        self._require_untyped("in_degrees()")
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

    def _require_untyped(self, asked: str) -> None:
        if self._types and self._types.timed_examples:
            raise Error(
                f"{self.path} has times, which {asked} would drop, and so show an example its future; "
                "train on it with capsule_gnn.train, or import it again without its times"
            )
        if self._types:
            raise Error(
                f"{self.path} has types of node and relations, which {asked} would drop; "
                "train on it with capsule_gnn.train"
            )

    def _nodes(self, given: Any, argument: str) -> NDArray[np.uint32]:
        """Checked ids, from ids, a mask, a split's name, or None for all."""
        if given is None:
            return np.arange(self.num_nodes, dtype=np.uint32)
        if isinstance(given, str):
            return self.split(given).astype(np.uint32)
        nodes = np.arange(given.start, given.stop, given.step) if isinstance(given, range) else as_numpy(given)
        if nodes.ndim != 1 or (nodes.size and nodes.dtype.kind not in "biu"):
            raise Error(f"{argument} is {nodes.dtype} of shape {nodes.shape}; give a vector of node numbers or a mask")
        if not isinstance(given, range) and is_mask(given):
            if len(nodes) != self.num_nodes:
                raise Error(f"{argument} is a mask of {len(nodes)}; give one entry for each of {self.num_nodes} nodes")
            nodes = np.flatnonzero(self._by_id(given) if has_own_index(given) else nodes)
        for node in (nodes.min(), nodes.max()) if nodes.size else ():
            if not 0 <= node < self.num_nodes:
                raise Error(f"{argument} holds {node}; the nodes of {self.path} are 0 to {self.num_nodes - 1}")
        return nodes.astype(np.uint32)

    def _by_id(self, series: Any) -> NDArray[Any]:
        """In the order of the nodes, if its index holds their ids; and else as it is."""
        ids = self.ids
        index = series.index.map(str) if ids.dtype == object else series.index.to_flat_index()
        if not index.is_unique or ((rows := index.get_indexer(ids)) < 0).any():
            return series.to_numpy()
        return series.to_numpy()[rows]

    def _rows(self, column: str) -> int:
        return self._columns[column][1]

    def _read(self, column: str, first: int = 0, count: int | None = None) -> NDArray[Any]:
        """Rows of a column, as they are stored."""
        element, rows, width = self._columns[column]
        count = rows - first if count is None else count
        out = np.empty(count * width, element)
        self._graph.read_bytes(column, first * width * out.itemsize, out.view(np.uint8))
        return out if width == 1 else out.reshape(count, width)

    def _texts(self, column: str) -> list[str]:
        letters = self._read(column).tobytes()
        ends = [0, *self._read(f"{column}_ends").tolist()]
        return [letters[begin:end].decode(errors="surrogateescape") for begin, end in pairwise(ends)]

    def _mask(self, split: str) -> NDArray[np.bool_]:
        mask = np.zeros(len(self._examples), np.bool_)
        mask[self.split(split)] = True
        return mask


def open(path: str | PathLike[str]) -> Store:
    """A store that `create` or `capsule import` has made."""
    return Store(path)
