"""A loader that stands in for DGL's. Its other keywords, such as `batch_size` and `memory`, are in docs/python.md."""

from __future__ import annotations

from typing import Any

import dgl
import torch
from dgl.dataloading import MultiLayerFullNeighborSampler, NeighborSampler

from . import _native
from ._arguments import fanout_of, one_graph, refuse_unsupported, seeds_of
from ._loader import Loader, Request, Tensors
from ._store import SPLITS, Store

__all__ = ["DataLoader"]

_Batch = tuple[torch.Tensor, torch.Tensor, list[dgl.DGLGraph]]
_NODE_DATA = {"node_ids": dgl.NID, "features": "feat", "classes": "label", "targets": "label"}
_EDGE_DATA = {"edge_ids": dgl.EID, "edge_weights": "weight", "edge_features": "feat"}
_MASKS = [f"{split}_mask" for split in SPLITS]


class DataLoader(Loader[_Batch]):
    """Yields `(input_nodes, output_nodes, blocks)`. `graph_sampler` is DGL's NeighborSampler or its full form."""

    def __init__(self, graph: Store, indices: Any, graph_sampler: Any, device: Any = None, **options: Any) -> None:
        self.graph = one_graph(graph)
        # DGL lists the input layer's fanout first, and we the seeds'.
        fanout = fanout_of(_checked(graph_sampler).fanouts, "fanouts")[::-1]
        request = Request(seeds_of(graph, indices, "indices"), fanout=fanout, redraws=True)
        super().__init__(graph, request, device=device, **options)

    def _assemble(self, sizes: _native.Sizes, tensors: Tensors) -> _Batch:
        node_data = {key: tensors[name] for name, key in _NODE_DATA.items() if name in tensors}
        node_data.update(zip(_MASKS, tensors["masks"], strict=True))
        edge_data = {key: tensors[name] for name, key in _EDGE_DATA.items() if name in tensors}
        nodes, edges = sizes.nodes, sizes.edges
        blocks = []
        for hop in reversed(range(len(nodes) - 1)):
            own = slice(edges[hop], edges[hop + 1])
            ends = tuple(tensors["edge_ends"][:, own])
            block = dgl.create_block(ends, nodes[hop + 1], nodes[hop], node_count_check=False)
            block.srcdata.update({key: rows[: nodes[hop + 1]] for key, rows in node_data.items()})
            block.dstdata.update({key: rows[: nodes[hop]] for key, rows in node_data.items()})
            block.edata.update({key: rows[own] for key, rows in edge_data.items()})
            blocks.append(block)
        return tensors["node_ids"], tensors["node_ids"][: nodes[0]], blocks


def _checked(sampler: Any) -> NeighborSampler:
    # A subclass may sample in its own way.
    if type(sampler) not in (NeighborSampler, MultiLayerFullNeighborSampler):
        name = type(sampler).__name__
        raise TypeError(f"DataLoader does not support {name}; give a NeighborSampler or MultiLayerFullNeighborSampler")
    settings = ("edge_dir", "prob", "replace", "output_device")
    refuse_unsupported("DataLoader's sampler", {name: getattr(sampler, name) for name in settings})
    known = ["feat", "label", "weight", *_MASKS]
    for name in (*sampler.prefetch_node_feats, *sampler.prefetch_labels, *sampler.prefetch_edge_feats):
        if name not in known:
            raise TypeError(f"the sampler prefetches {name!r}; a store's blocks have {', '.join(known)}")
    return sampler
