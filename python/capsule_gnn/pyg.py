"""Loaders that stand in for PyG's. Their other keywords, such as `batch_size` and `memory`, are in docs/python.md."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data
from torch_geometric.sampler import NegativeSampling

from . import _native
from ._arguments import fanout_of, one_graph, positive, refuse_unsupported, seeds_of, untyped
from ._loader import Loader, Request, Tensors
from ._store import SPLITS, Error, Store, as_numpy, is_mask, is_pandas, memory_budget

__all__ = ["ClusterLoader", "LinkNeighborLoader", "NeighborLoader"]

_Transform = Callable[[Data], Any] | None
_PLANNING_BYTES_A_LINK = 28  # At the least: its ends, and a Seed.
_ATTRIBUTES = {
    "features": "x",
    "edge_ends": "edge_index",
    "edge_weights": "edge_weight",
    "edge_features": "edge_attr",
    "classes": "y",
    "targets": "y",
    "node_ids": "n_id",
    "edge_ids": "e_id",
    "example_ids": "input_id",
}


class _DataLoader(Loader[Data]):
    def __init__(self, data: Store, request: Request, transform: _Transform, options: dict[str, Any]) -> None:
        self.data = data
        self.transform = transform
        super().__init__(data, request, **options)

    def _assemble(self, sizes: _native.Sizes, tensors: Tensors) -> Data:
        batch = Data(**{_ATTRIBUTES[name]: tensor for name, tensor in tensors.items() if name in _ATTRIBUTES})
        for split, mask in zip(SPLITS, tensors["masks"], strict=True):
            batch[f"{split}_mask"] = mask
        if "example_rows" in tensors:
            batch.num_sampled_nodes = [end - begin for begin, end in pairwise([0, *sizes.nodes])]
            batch.num_sampled_edges = [end - begin for begin, end in pairwise(sizes.edges)]
            self._describe_examples(batch, tensors["example_rows"])
        return batch if self.transform is None else self.transform(batch)

    def _describe_examples(self, batch: Data, rows: torch.Tensor) -> None:
        """`rows` has each example's nodes, as rows of the batch. Clusters have no examples."""


class NeighborLoader(_DataLoader):
    """`input_nodes` are ids, a mask, a split's name, or None for all. They are the first rows of their batch."""

    def __init__(
        self,
        data: Store,
        num_neighbors: Iterable[int],
        input_nodes: Any = None,
        *,
        transform: _Transform = None,
        **options: Any,
    ) -> None:
        input_nodes = untyped(input_nodes)
        seeds = seeds_of(one_graph(data), input_nodes, "input_nodes")
        self._masked = isinstance(input_nodes, str) or is_mask(input_nodes)
        super().__init__(data, Request(seeds, fanout=fanout_of(num_neighbors, "num_neighbors")), transform, options)

    def _describe_examples(self, batch: Data, rows: torch.Tensor) -> None:
        batch.batch_size = len(rows)
        if self._masked:  # A place in a mask is a node.
            batch.input_id = batch.n_id[: len(rows)].clone()


class LinkNeighborLoader(_DataLoader):
    """Samples around both ends of each of `edge_label_index`, or of every edge, and around random negatives."""

    def __init__(
        self,
        data: Store,
        num_neighbors: Iterable[int],
        edge_label_index: Any = None,
        edge_label: Any = None,
        *,
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        transform: _Transform = None,
        **options: Any,
    ) -> None:
        if edge_label is not None and untyped(edge_label_index) is None:
            raise Error(
                "edge_label is given without edge_label_index, and a store does not keep its edges in the source's "
                "order; give the edges that the labels belong to as edge_label_index"
            )
        if neg_sampling_ratio:
            neg_sampling = NegativeSampling("binary", neg_sampling_ratio)
        self.neg_sampling = negatives = NegativeSampling.cast(neg_sampling)
        negative_count = 0
        if negatives is not None:
            weights = {name: getattr(negatives, name, None) for name in ("src_weight", "dst_weight")}
            refuse_unsupported("LinkNeighborLoader's neg_sampling", weights)
            negative_count = math.ceil(negatives.amount) * (2 if negatives.is_binary() else 1)
        memory = memory_budget(options.get("memory"))
        examples = _link_examples(one_graph(data), untyped(edge_label_index), negative_count, memory)
        self._labels = _link_labels(edge_label, len(examples), negatives)
        super().__init__(
            data, Request(examples, negative_count, fanout_of(num_neighbors, "num_neighbors")), transform, options
        )

    def _prepare_epoch(self, number: int) -> None:
        """Where the links bring every node as a negative, an epoch need only pair them anew."""
        brought = self._request.examples[:, 2:]
        if 0 < brought.size < self._store.num_nodes:
            self._batches = None  # Its plan has only the neighbourhoods of the old ones.
            self._settings["keeps_plan"] = False
            _draw_negatives(brought, self._store.num_nodes, number)

    def _describe_examples(self, batch: Data, rows: torch.Tensor) -> None:
        negatives = self.neg_sampling
        if negatives is not None and negatives.is_triplet():
            batch.src_index, batch.dst_pos_index = rows[:, :2].T.contiguous()
            batch.dst_neg_index = rows[:, 2:].squeeze(-1).contiguous()
            return
        pairs = rows.view(len(rows), -1, 2).permute(2, 1, 0).reshape(2, -1)  # The given ones come first.
        labels = None if self._labels is None else self._labels[batch.input_id.cpu()].to(rows.device)
        if negatives is not None:
            count = math.ceil(len(rows) * negatives.amount)
            pairs = pairs[:, : len(rows) + count]
            labels = torch.ones(len(rows), device=rows.device) if labels is None else labels
            labels = torch.cat([labels, labels.new_zeros(count, *labels.shape[1:])])
        batch.edge_label_index, batch.edge_label = pairs.contiguous(), labels


class ClusterLoader(_DataLoader):
    """ClusterData and ClusterLoader in one: a batch is the subgraph that `batch_size` of `num_parts` parts induce."""

    def __init__(self, data: Store, num_parts: int, *, transform: _Transform = None, **options: Any) -> None:
        most = min(one_graph(data).num_nodes, 1 << 20)
        if positive(num_parts, "num_parts") > most:
            raise Error(f"num_parts is {num_parts}; give at most {most}")
        if about_sampling := options.keys() & {"capsules", "pruner"}:
            raise TypeError(f"ClusterLoader has no argument {min(about_sampling)!r}")
        super().__init__(data, Request(clusters=int(num_parts)), transform, options)


def _link_examples(store: Store, pairs: Any, negative_count: int, memory: int) -> NDArray[np.uint32]:
    """A row for each: its source, its target, and the nodes that it brings for negatives."""
    if pairs is not None:
        pairs = as_numpy(pairs)
        if pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind == "b":
            raise Error(f"edge_label_index is {pairs.dtype} of shape {pairs.shape}; give two rows of node numbers")
    count = store.num_edges if pairs is None else pairs.shape[1]
    if (needed := count * (_PLANNING_BYTES_A_LINK + 4 * negative_count)) > memory:
        raise Error(
            f"{count} links need more than {_native.format_size(needed)}, and `memory` is "
            f"{_native.format_size(memory)}; give a sample of them as edge_label_index, or raise `memory`"
        )
    if pairs is None:
        ends = [store._read("sources"), np.repeat(store._nodes(None, ""), store.in_degrees())]
    else:
        ends = [store._nodes(row, "edge_label_index") for row in pairs]
    examples = np.zeros((count, 2 + negative_count), np.uint32)
    examples[:, 0], examples[:, 1] = ends
    # The same in every run, so that the plan is found in the cache.
    _draw_negatives(examples[:, 2:], store.num_nodes, zlib.crc32(examples.ravel().data))
    return examples


def _draw_negatives(brought: NDArray[np.uint32], nodes: int, seed: int) -> None:
    """Without repeats while there are enough nodes, so that as many as possible get their turn."""
    drawn = np.random.default_rng(seed).choice(nodes, min(brought.size, nodes), replace=False).astype(np.uint32)
    brought.T[:] = np.resize(drawn, brought.T.shape)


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
