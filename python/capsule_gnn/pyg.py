"""Loaders that stand in for PyG's. Their other keywords, such as `batch_size` and `memory`, are in docs/python.md."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.sampler import NegativeSampling

from . import _native
from ._arguments import one_graph, positive, refuse_unsupported
from ._loader import Loader
from ._pyg.plain import PlainBatches, as_data
from ._pyg.sampling import Sampling
from ._pyg.typed import TypedBatches, part_of
from ._requests import Request, Subgraph, TypedRequest
from ._store import Store
from ._types import EdgeKey, Relation
from ._values import SPLITS, Error, as_numpy, is_mask, is_pandas, memory_budget

__all__ = ["ClusterLoader", "LinkNeighborLoader", "NeighborLoader"]

_Transform = Callable[[Any], Any] | None
_Fanouts = Iterable[int] | Mapping[EdgeKey, Iterable[int]]
_PLANNING_BYTES_A_LINK = 28  # At the least: its ends, and a Seed.


class _SamplingLoader(Loader[Any]):
    """Its batches are a Data, or for a typed store a HeteroData."""

    def __init__(
        self, data: Store, num_neighbors: Any, sampling: Sampling, names_type: bool, transform: _Transform
    ) -> None:
        self.data = one_graph(data)
        self.transform = transform
        self._maker = (
            TypedBatches(data, num_neighbors, sampling, names_type)
            if data._types
            else PlainBatches(data, num_neighbors, sampling)
        )

    def _start(self, request: Request | TypedRequest, options: Mapping[str, Any]) -> None:
        super().__init__(self.data, request, **options)

    def _assemble(self, subgraph: Any) -> Any:
        batch, examples, rows = self._maker.assemble(subgraph)
        times = self._maker.seed_times(examples) if isinstance(self._maker, TypedBatches) else None
        self._describe_examples(batch, examples, rows, times)
        return batch if self.transform is None else self.transform(batch)

    def _describe_examples(self, batch: Any, examples: torch.Tensor, rows: torch.Tensor, times: Any) -> None:
        """`rows` has each example's nodes, as rows of the batch."""
        raise NotImplementedError


class NeighborLoader(_SamplingLoader):
    """`input_nodes` are ids, a mask, a split's name, or None for all. They are the first rows of their batch.

    For a typed store, give `(TYPE, nodes)` or a type's name. With `time_attr`, a seed sees only what is no later than
    its `input_time`, and the batch has the times under that name.
    """

    def __init__(
        self,
        data: Store,
        num_neighbors: _Fanouts,
        input_nodes: Any = None,
        input_time: Any = None,
        *,
        time_attr: str | None = None,
        temporal_strategy: str = "uniform",
        disjoint: bool = False,
        transform: _Transform = None,
        **options: Any,
    ) -> None:
        if isinstance(input_nodes, str) and input_nodes in one_graph(data).node_types:
            input_nodes = input_nodes, None
        if isinstance(input_nodes, str) and len(data.node_types) > 1 and input_nodes not in SPLITS:
            data._typed("batches").node_named(input_nodes)  # It names the types.
        name, nodes = input_nodes if _is_named(input_nodes) else (None, input_nodes)
        sampling = Sampling(time_attr, temporal_strategy, disjoint)
        sampling.require_time_attr(input_time, "input_time")
        super().__init__(data, num_neighbors, sampling, name is not None, transform)
        self._type = name
        self._numbers: torch.Tensor | None = None  # What `input_id` calls the seeds, if not their places.
        self._labels: torch.Tensor | None = None
        self._start(self._request_for(nodes, input_time), options)

    def _request_for(self, given: Any, times: Any) -> Request | TypedRequest:
        data, maker = self.data, self._maker
        request: Request | TypedRequest
        if isinstance(maker, PlainBatches):
            if self._type is not None:
                data._typed(self._type)
            request = maker.nodes_request(given)
            nodes = request.examples[:, 0]
        else:
            kind, types = maker.seed_type(self._type), data._typed("batches")
            self._type = kind.name
            if types.timed_examples == "moments" and kind.name == types.labelled and isinstance(given, str):
                if times is not None:
                    raise Error("the examples of a split have times of their own; leave out input_time")
                self._numbers = torch.from_numpy(examples := data.split(given))
                self._labels = torch.from_numpy(data.y[examples])
                return maker.moments_request(kind, examples)
            nodes = data[kind.name]._nodes(given, "input_nodes")
            if times is not None and is_mask(given) and len(times) == kind.count:
                times = data[kind.name]._by_id(times)[nodes]
            request = maker.nodes_request(kind, nodes, times)
        if isinstance(given, str) or is_mask(given):  # A place in a mask is a node.
            self._numbers = torch.from_numpy(nodes.astype(np.int64))
        return request

    def _describe_examples(self, batch: Any, examples: torch.Tensor, rows: torch.Tensor, times: Any) -> None:
        seeds = part_of(batch, self._type)
        seeds.input_id = examples if self._numbers is None else self._numbers[examples.cpu()].to(examples.device)
        seeds.batch_size, seeds.seed_time = len(examples), times
        if self._labels is not None:
            seeds.y = self._labels[examples.cpu()].to(examples.device)


class LinkNeighborLoader(_SamplingLoader):
    """Samples around both ends of each of `edge_label_index`, or of every edge, and around random negatives.

    For a typed store, give `(EDGE_TYPE, edges)` or an edge type. With `time_attr`, an edge sees only what is no later
    than its `edge_label_time`.
    """

    def __init__(
        self,
        data: Store,
        num_neighbors: _Fanouts,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        *,
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        temporal_strategy: str = "uniform",
        disjoint: bool = False,
        transform: _Transform = None,
        **options: Any,
    ) -> None:
        if isinstance(edge_label_index, tuple) and all(isinstance(name, str) for name in edge_label_index):
            edge_label_index = edge_label_index, None
        key, pairs = edge_label_index if _is_named(edge_label_index) else (None, edge_label_index)
        sampling = Sampling(time_attr, temporal_strategy, disjoint)
        sampling.require_time_attr(edge_label_time, "edge_label_time")
        super().__init__(data, num_neighbors, sampling, key is not None, transform)
        if neg_sampling_ratio:
            neg_sampling = NegativeSampling("binary", neg_sampling_ratio)
        self.neg_sampling = negatives = NegativeSampling.cast(neg_sampling)
        amount = 0
        if negatives is not None:
            weights = {name: getattr(negatives, name, None) for name in ("src_weight", "dst_weight")}
            refuse_unsupported("LinkNeighborLoader's neg_sampling", weights)
            amount = math.ceil(negatives.amount)
        is_binary = negatives is not None and negatives.is_binary()

        request: Request | TypedRequest
        self._key: Any = (None, None, None)
        if isinstance(self._maker, TypedBatches):
            relation = self._maker.seed_relation(key)
            self._key = relation.key
            brought = [relation.source, relation.target] if is_binary else [relation.target]
            ends = _typed_ends(data, relation, pairs)
            request = self._maker.links_request(relation, ends, edge_label_time, brought * amount)
        else:
            if key is not None:
                data._typed(key)
            if edge_label is not None and pairs is None:
                raise Error(
                    "edge_label is given without edge_label_index, and a store does not keep its edges in the source's "
                    "order; give the edges that the labels belong to as edge_label_index"
                )
            count = amount * (2 if is_binary else 1)
            request = self._maker.links_request(_ends(data, pairs, count, memory_budget(options.get("memory"))), count)
        self._labels = _link_labels(edge_label, len(request.examples), negatives)
        self._start(request, options)

    def _prepare_epoch(self, number: int) -> None:
        """Where the links of a plain store bring every node as a negative, an epoch need only pair them anew."""
        examples = self._request.examples
        if isinstance(self._maker, PlainBatches):
            if not 0 < examples[:, 2:].size < self._store.num_nodes:
                return
            self._batches = None  # Its plan has only the neighbourhoods of the old ones.
            self._settings.keeps_plan = False
        self._maker.draw_negatives(examples, number)

    def _describe_examples(self, batch: Any, examples: torch.Tensor, rows: torch.Tensor, times: Any) -> None:
        negatives, links = self.neg_sampling, part_of(batch, self._key)
        links.input_id = examples
        if negatives is not None and negatives.is_triplet():
            sources, targets = part_of(batch, self._key[0]), part_of(batch, self._key[2])
            sources.src_index, targets.dst_pos_index = rows[:, :2].T.contiguous()
            targets.dst_neg_index = rows[:, 2:].squeeze(-1).contiguous()
            sources.seed_time = targets.seed_time = times
            return
        pairs = rows.reshape(len(rows), -1, 2).permute(2, 1, 0).reshape(2, -1)  # The given ones come first.
        labels = None if self._labels is None else self._labels[examples.cpu()].to(rows.device)
        if negatives is not None:
            count = math.ceil(len(rows) * negatives.amount)
            pairs = pairs[:, : len(rows) + count]
            labels = torch.ones(len(rows), device=rows.device) if labels is None else labels
            labels = torch.cat([labels, labels.new_zeros(count, *labels.shape[1:])])
            times = None if times is None else times.repeat(rows.shape[1] // 2)[: len(labels)]
        links.edge_label_index, links.edge_label, links.edge_label_time = pairs.contiguous(), labels, times


class ClusterLoader(Loader[Any]):
    """ClusterData and ClusterLoader in one: a batch is the subgraph that `batch_size` of `num_parts` parts induce."""

    def __init__(self, data: Store, num_parts: int, *, transform: _Transform = None, **options: Any) -> None:
        if one_graph(data)._types:
            raise Error(f"{data.path} has types of node and relations, which clusters would drop; use NeighborLoader")
        most = min(data.num_nodes, 1 << 20)
        if positive(num_parts, "num_parts") > most:
            raise Error(f"num_parts is {num_parts}; give at most {most}")
        if about_sampling := options.keys() & {"capsules", "pruner"}:
            raise TypeError(f"ClusterLoader has no argument {min(about_sampling)!r}")
        self.data = data
        self.transform = transform
        super().__init__(data, Request(clusters=int(num_parts)), **options)

    def _assemble(self, subgraph: Subgraph) -> Any:
        return as_data(subgraph) if self.transform is None else self.transform(as_data(subgraph))


def _is_named(given: Any) -> bool:
    """Whether it is a pair of a type and its nodes or edges. A plain store's only type is None."""
    if not isinstance(given, tuple) or len(given) != 2:
        return False
    name = given[0]
    return name is None or isinstance(name, str) or (isinstance(name, tuple) and isinstance(name[0], str))


def _two_rows(pairs: Any) -> NDArray[Any]:
    pairs = as_numpy(pairs)
    if pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind == "b":
        raise Error(f"edge_label_index is {pairs.dtype} of shape {pairs.shape}; give two rows of node numbers")
    return pairs


def _ends(store: Store, pairs: Any, negative_count: int, memory: int) -> list[NDArray[np.uint32]]:
    count = store.num_edges if pairs is None else _two_rows(pairs).shape[1]
    if (needed := count * (_PLANNING_BYTES_A_LINK + 4 * negative_count)) > memory:
        raise Error(
            f"{count} links need more than {_native.format_size(needed)}, and `memory` is "
            f"{_native.format_size(memory)}; give a sample of them as edge_label_index, or raise `memory`"
        )
    if pairs is None:
        return [store._read("sources"), np.repeat(store._nodes(None, ""), store.in_degrees())]
    return [store._nodes(row, "edge_label_index") for row in _two_rows(pairs)]


def _typed_ends(store: Store, relation: Relation, pairs: Any) -> list[NDArray[np.uint32]]:
    rows = _two_rows(store[relation.key].edge_index if pairs is None else pairs)
    kinds = relation.source, relation.target
    return [store[kind.name]._nodes(row, "edge_label_index") for kind, row in zip(kinds, rows, strict=True)]


def _link_labels(given: Any, count: int, negatives: NegativeSampling | None) -> torch.Tensor | None:
    if given is None:
        return None
    labels = torch.as_tensor(given.to_numpy(copy=True) if is_pandas(given) else given, device="cpu")
    if labels.ndim == 0 or len(labels) != count:
        raise Error(f"edge_label has the shape {tuple(labels.shape)}; give a label for each of the {count} edges")
    if negatives is None:
        return labels
    if negatives.is_triplet():
        raise Error("triplets have no edge_label; leave it out, or give neg_sampling='binary'")
    return labels + 1 if count and labels.min() == 0 else labels  # As in PyG: 0 is for the negatives.
