"""Cuts a graph into chunks: runs of targets with all their incoming edges, which is what one hop needs to be exact."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._store import Store
from .tables import Table


@dataclass(frozen=True)
class NodeRanges:
    """The nodes from `starts[i]` on are of the type `types[i]`."""

    starts: NDArray[np.int64]
    types: NDArray[np.int64]

    def locate(self, nodes: NDArray[np.uint32]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each one's type, and its number there."""
        places = np.searchsorted(self.starts, nodes, "right") - 1
        return self.types[places], nodes - self.starts[places]


@dataclass(frozen=True)
class Chunk:
    """Target `first + i` hears from `sources[offsets[i] : offsets[i + 1]]`."""

    first: int
    offsets: NDArray[np.int64]
    sources: NDArray[np.uint32]
    weights: NDArray[np.float32] | None
    out_degrees: NDArray[np.float32] | None  # The targets', in the whole graph.
    relations: NDArray[np.uint16] | None = None  # These two are a typed store's.
    ranges: NodeRanges | None = None

    @property
    def size(self) -> int:
        return len(self.offsets) - 1

    @property
    def targets(self) -> NDArray[np.uint32]:
        return np.arange(self.first, self.first + self.size, dtype=np.uint32)

    @property
    def nodes(self) -> NDArray[np.uint32]:
        """Whose rows a hop is given: the targets, and then the other sources, ascending."""
        return self._numbering[0]

    def source_rows(self) -> NDArray[np.int64]:
        """For each edge, where its source is in `nodes`."""
        return self._numbering[1].astype(np.int64)

    def target_rows(self) -> NDArray[np.int64]:
        return np.repeat(np.arange(self.size), np.diff(self.offsets))

    @property
    def held_bytes(self) -> int:
        arrays = (self.offsets, self.sources, self.weights, self.out_degrees, self.relations, *self._numbering)
        return sum(array.nbytes for array in arrays if array is not None)

    @cached_property
    def _numbering(self) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
        rows = self.sources - np.uint32(self.first)  # Those before `first` wrap around, and so count as outside.
        outside = rows >= self.size
        others, places = np.unique(self.sources[outside], return_inverse=True)
        rows[outside] = places + self.size
        return np.concatenate([self.targets, others]), rows


@dataclass(frozen=True)
class Cost:
    """The bytes that a chunk takes while it is computed, if no two of its edges share a source."""

    fixed: int
    per_target: int
    per_edge: int

    def of_node(self, in_degree: int) -> int:
        return self.fixed + self.per_target + self.per_edge * in_degree


class ChunkReader:
    def __init__(self, store: Store, weighted: bool, window_bytes: int) -> None:
        self._store = store
        self._weighted = weighted
        self._numbers_at_once = window_bytes // 32  # Each has a few 8-byte temporaries.
        self.out_degrees: Table | None = None

    def busiest_node(self) -> tuple[int, int]:
        """The node with the most incoming edges, and their number."""
        node, most = 0, 0
        for first, offsets in self._offset_blocks():
            degrees = np.diff(offsets)
            if degrees.max() > most:
                node, most = first + int(degrees.argmax()), int(degrees.max())
        return node, most

    def count_out_degrees(self, table: Table, memory: int) -> None:
        """One pass over the edges for each run of nodes whose counts fit."""
        store, run = self._store, memory // 16
        for first in range(0, store.num_nodes, run):
            counts = np.zeros(min(run, store.num_nodes - first), np.int64)
            for edge in range(0, store.num_edges, self._numbers_at_once):
                places = store._read("sources", edge, min(self._numbers_at_once, store.num_edges - edge))
                places -= np.uint32(first)
                np.add.at(counts, places[places < len(counts)], 1)
            table.write(first, counts.astype(np.float32))
        self.out_degrees = table

    def chunks(self, cost: Cost, memory: int) -> Iterator[Chunk]:
        """Every node once, in order. `memory` must hold the busiest node."""
        for first, offsets in self._offset_blocks():
            bytes_before = (offsets - offsets[0]) * cost.per_edge + np.arange(len(offsets)) * cost.per_target
            begin = 0
            while begin < len(offsets) - 1:
                end = int(np.searchsorted(bytes_before, bytes_before[begin] + memory - cost.fixed, "right")) - 1
                assert end > begin
                yield self._read(first + begin, offsets[begin : end + 1])
                begin = end

    def _offset_blocks(self) -> Iterator[tuple[int, NDArray[np.int64]]]:
        for first in range(0, self._store.num_nodes, self._numbers_at_once):
            count = min(self._numbers_at_once, self._store.num_nodes - first)
            yield first, self._store._read("offsets", first, count + 1).view(np.int64)

    def _read(self, first: int, offsets: NDArray[np.int64]) -> Chunk:
        edge, count = int(offsets[0]), int(offsets[-1] - offsets[0])
        weights = None
        if self._weighted:
            weights = self._store._read("weights", edge, count) if self._store.weighted else np.ones(count, np.float32)
        out_degrees = self.out_degrees.read(first, len(offsets) - 1) if self.out_degrees else None
        relations = ranges = None
        if types := self._store._types:
            relations = self._store._read("edge_relations", edge, count)
            ranges = NodeRanges(np.array([kind.first for kind in types.kinds]), np.arange(len(types.kinds)))
        sources = self._store._read("sources", edge, count)
        return Chunk(first, offsets - edge, sources, weights, out_degrees, relations, ranges)
