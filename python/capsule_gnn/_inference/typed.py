"""Layers that take dicts by type. A typed store is still one graph, so the passes see rows that are padded to the
widest type's, and only the call of a layer takes them apart."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._types import Types
from .._values import Error
from .chunks import Chunk, NodeRanges
from .layers import DGL_GRAPH_NAMES, EDGES_NAME, Layer, Step

Shapes = dict[str, tuple[int, ...]]


class TypedLayers:
    """Describes a model's layers in turn. `shapes` has the row of each type that the latest one gives."""

    def __init__(self, types: Types) -> None:
        self.types = types
        self.shapes: Shapes = {kind.name: (kind.width,) for kind in types.kinds if kind.width}

    def describe(self, layer: Any, place: str) -> Layer:
        name = f"{place} ({getattr(layer, '__name__', type(layer).__name__)})"
        try:
            names = list(inspect.signature(layer.forward if isinstance(layer, torch.nn.Module) else layer).parameters)
        except ValueError:  # torch's built-in functions have none.
            names = ["input"]
        before, after = self.shapes, Shapes()
        self.shapes = after  # Its first call fills them in.
        takes_graph = len(names) > 1 and names[0] in DGL_GRAPH_NAMES
        takes_edges = any(EDGES_NAME.fullmatch(key) or key == "args_dict" for key in names)
        is_hop = takes_graph or takes_edges

        def call(x: Tensor, chunk: Chunk, is_whole: bool = False) -> Tensor:
            parts = _Parts(self.types, chunk, chunk.nodes if is_hop else chunk.targets, x.device)
            rows = {
                kind: x[parts.rows[kind], : math.prod(shape)].unflatten(1, shape or (1,))
                for kind, shape in before.items()
            }
            rows = {kind: own if before[kind] else own[:, 0] for kind, own in rows.items()}
            extra = {"n_id_dict": parts.ids()} if "n_id_dict" in names else {}
            if takes_graph:
                out = layer(parts.dgl_graph(is_whole), rows, **extra)
            elif takes_edges:
                out = layer(rows, parts.edges(), **extra)
            elif names[0].endswith("dict"):
                out = layer(rows, **extra)
            else:
                out = {kind: layer(own) for kind, own in rows.items()}
            return parts.join(out, after, name)

        return Layer(name, lambda x, chunk: call(x, chunk, is_whole=True), [[Step(call, is_hop)]])

    def split(self, rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """The last layer's padded rows, as a view for each type that it gives."""
        kinds = [kind for kind in self.types.kinds if kind.name in self.shapes]
        return {
            kind.name: rows[kind.first : kind.first + kind.count, : math.prod(shape)].reshape(kind.count, *shape)
            for kind, shape in ((kind, self.shapes[kind.name]) for kind in kinds)
        }

    def trial_graph(self, random: np.random.Generator, isolated: bool) -> Chunk:
        """No two types have as many nodes, so a tensor's length tells its type."""
        counts = 12 + np.arange(len(self.types.kinds))
        ranges = NodeRanges(np.cumsum(counts) - counts, np.arange(len(counts)))
        degrees, sources, relations = [], [], []
        for kind in self.types.kinds:
            incoming = [relation for relation in self.types.directed if relation.target is kind]
            for node in range(counts[kind.number]):
                repeats = random.integers(1, 4, len(incoming)) * (not isolated or node % 5 != 0)
                heard = [relation for relation, times in zip(incoming, repeats, strict=True) for _ in range(times)]
                degrees.append(len(heard))
                sources += [ranges.starts[each.source.number] + random.integers(12) for each in heard]
                relations += [each.number for each in heard]
        offsets = np.append(0, np.cumsum(degrees))
        return Chunk(0, offsets, np.array(sources, np.uint32), None, None, np.array(relations, np.uint16), ranges)

    def stars(self) -> list[Callable[[Chunk], Chunk]]:
        """For each two types that a relation joins, what gives a chunk's targets and sources those types."""
        ends = {(each.target.number, each.source.number): each.number for each in self.types.directed}

        def typing(types: tuple[int, int], relation: int) -> Callable[[Chunk], Chunk]:
            def typed(chunk: Chunk) -> Chunk:
                ranges = NodeRanges(np.array([0, chunk.size]), np.array(types))
                relations = np.full(len(chunk.sources), relation, np.uint16)
                return Chunk(0, chunk.offsets, chunk.sources, None, None, relations, ranges)

            return typed

        return [typing(types, relation) for types, relation in ends.items()]


class _Parts:
    """Some of a chunk's nodes, by type. In each, the targets come first."""

    def __init__(self, types: Types, chunk: Chunk, nodes: NDArray[np.uint32], device: torch.device) -> None:
        assert chunk.ranges is not None
        self._types = types
        self._chunk = chunk
        self._device = device
        numbers, self._in_type = chunk.ranges.locate(nodes)
        self._places = np.empty(len(nodes), np.int64)
        self._own = {kind.name: np.flatnonzero(numbers == kind.number) for kind in types.kinds}
        for own in self._own.values():
            self._places[own] = np.arange(len(own))
        self._targets = {name: int(np.searchsorted(own, chunk.size)) for name, own in self._own.items()}
        self.rows = {name: self._tensor(own) for name, own in self._own.items()}

    def ids(self) -> dict[str, Tensor]:
        """A trial graph may have more nodes than the store."""
        return {kind.name: self._tensor(self._in_type[self._own[kind.name]] % kind.count) for kind in self._types.kinds}

    def edges(self) -> dict[tuple[str, str, str], Tensor]:
        assert self._chunk.relations is not None
        order = np.argsort(self._chunk.relations, kind="stable")
        ends = self._places[np.stack([self._chunk.source_rows(), self._chunk.target_rows()])[:, order]]
        starts = np.searchsorted(self._chunk.relations[order], np.arange(len(self._types.directed) + 1))
        return {
            relation.key: self._tensor(np.ascontiguousarray(ends[:, starts[place] : starts[place + 1]]))
            for place, relation in enumerate(self._types.directed)
        }

    def dgl_graph(self, is_whole: bool) -> Any:
        import dgl

        ends = {key: tuple(edges) for key, edges in self.edges().items()}
        counts = {name: len(own) for name, own in self._own.items()}
        if is_whole:
            return dgl.heterograph(ends, counts)
        return dgl.create_block(ends, counts, self._targets, device=self._device)

    def join(self, out: Any, shapes: Shapes, layer: str) -> Tensor:
        """The targets' rows, padded."""
        given = {name: rows for name, rows in out.items() if rows is not None} if isinstance(out, Mapping) else {}
        if not given or not all(name in self._own and isinstance(rows, Tensor) for name, rows in given.items()):
            raise Error(f"{layer} does not give a dict of tensors by type; give layers that do")
        if not shapes:
            shapes.update({name: tuple(rows.shape[1:]) for name, rows in given.items()})
        joined = next(iter(given.values())).new_zeros(self._chunk.size, max(map(math.prod, shapes.values())))
        for name, rows in given.items():
            count, width = self._targets[name], math.prod(shapes[name])
            joined[self.rows[name][:count], :width] = rows[:count].reshape(count, width)
        return joined

    def _tensor(self, values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values).to(self._device)
