"""A loader that stands in for DGL's. Its other keywords, such as `batch_size` and `memory`, are in docs/python.md."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import dgl
import numpy as np
from dgl.dataloading import MultiLayerFullNeighborSampler, NeighborSampler

from ._arguments import distinct_seeds, fanout_of, one_graph, refuse_unsupported
from ._loader import Loader
from ._requests import Request, Subgraph, Tensors, TypedRequest, TypedSubgraph
from ._store import Store
from ._typed_batches import Finisher
from ._types import Types
from ._values import SPLITS, Error

__all__ = ["DataLoader"]

_Batch = tuple[Any, Any, list[dgl.DGLGraph]]
_MASKS = [f"{split}_mask" for split in SPLITS]
_NODE_DATA = {"features": "feat", "classes": "label", "targets": "label", **{mask: mask for mask in _MASKS}}
_EDGE_DATA = {"ids": dgl.EID, "weights": "weight", "features": "feat"}


class DataLoader(Loader[_Batch]):
    """Yields `(input_nodes, output_nodes, blocks)`. `graph_sampler` is DGL's NeighborSampler or its full form.

    For a typed store, `indices` is a dict from each type to its seeds, and a layer's fanout may be a dict too.
    """

    def __init__(self, graph: Store, indices: Any, graph_sampler: Any, device: Any = None, **options: Any) -> None:
        self.graph = one_graph(graph)
        layers = _checked(graph_sampler).fanouts[::-1]  # DGL lists the input layer's fanout first, and we the seeds'.
        request: Request | TypedRequest
        if graph._types is None:
            self._fanout = fanout_of(layers, "fanouts")
            drawing = [count for count in self._fanout if count != 0]
            request = Request(distinct_seeds(graph, indices, "indices")[:, None], fanout=drawing, redraws=True)
        else:
            if graph._types.clock:
                raise Error(f"{graph.path} has times, and blocks would show an example its future; use capsule_gnn.pyg")
            self._finisher = Finisher(graph)
            self._by_type = isinstance(indices, Mapping) or len(graph.node_types) > 1
            fanouts = [_by_relation(layer, graph._types) for layer in layers]
            request = TypedRequest(_typed_seeds(graph, indices)[:, None], fanouts, redraws=True)
        super().__init__(graph, request, device=device, **options)

    def _assemble(self, subgraph: Subgraph | TypedSubgraph) -> _Batch:
        blocks = self._blocks(subgraph) if isinstance(subgraph, Subgraph) else self._typed_blocks(subgraph)
        seeds = blocks[-1].dstdata[dgl.NID]
        if isinstance(subgraph, TypedSubgraph) and self._by_type:
            by_type = {name: blocks[-1].dstnodes[name].data[dgl.NID] for name in self.graph.node_types}
            seeds = {name: nodes for name, nodes in by_type.items() if len(nodes)}
        return blocks[0].srcdata[dgl.NID], seeds, blocks

    def _blocks(self, subgraph: Subgraph) -> list[dgl.DGLGraph]:
        tensors, nodes, edges = subgraph.tensors, subgraph.nodes, subgraph.edges
        node_data = _node_data({**tensors, **dict(zip(_MASKS, tensors["masks"], strict=True))}, "node_ids")
        edge_data = {key: tensors[f"edge_{name}"] for name, key in _EDGE_DATA.items() if f"edge_{name}" in tensors}
        blocks, hop = [], 0
        for count in self._fanout:
            after = hop + (count != 0)
            own = slice(edges[hop], edges[after])
            block = dgl.create_block(
                tuple(tensors["edge_ends"][:, own]), nodes[after], nodes[hop], node_count_check=False
            )
            block.srcdata.update({key: rows[: nodes[after]] for key, rows in node_data.items()})
            block.dstdata.update({key: rows[: nodes[hop]] for key, rows in node_data.items()})
            block.edata.update({key: rows[own] for key, rows in edge_data.items()})
            blocks.append(block)
            hop = after
        return blocks[::-1]

    def _typed_blocks(self, subgraph: TypedSubgraph) -> list[dgl.DGLGraph]:
        self._finisher.finish(subgraph)
        names, keys = self.graph.metadata()
        nodes = [list(accumulate(counts)) for counts in subgraph.nodes]
        edges = [[0, *accumulate(counts)] for counts in subgraph.edges]
        blocks = []
        for hop in reversed(range(len(nodes[0]) - 1)):
            own = [slice(starts[hop], starts[hop + 1]) for starts in edges]
            ends = {key: tuple(subgraph.relations[r]["ends"][:, own[r]]) for r, key in enumerate(keys)}
            sizes = ({name: nodes[t][level] for t, name in enumerate(names)} for level in (hop + 1, hop))
            block = dgl.create_block(ends, *sizes, node_count_check=False)
            for t, name in enumerate(names):
                for key, rows in _node_data(subgraph.types[t], "ids").items():
                    block.srcnodes[name].data[key] = rows[: nodes[t][hop + 1]]
                    block.dstnodes[name].data[key] = rows[: nodes[t][hop]]
            for r, (edge_key, tensors) in enumerate(zip(keys, subgraph.relations, strict=True)):
                kept = {key: tensors[name][own[r]] for name, key in _EDGE_DATA.items() if name in tensors}
                block.edges[edge_key].data.update(kept)
            blocks.append(block)
        return blocks


def _node_data(tensors: Tensors, ids: str) -> Tensors:
    return {dgl.NID: tensors[ids], **{key: tensors[name] for name, key in _NODE_DATA.items() if name in tensors}}


def _typed_seeds(store: Store, indices: Any) -> Any:
    types = store._typed("indices")
    if not isinstance(indices, Mapping):
        only = types.kinds[0].name if len(types.kinds) == 1 else types.labelled if isinstance(indices, str) else None
        if only is None:
            raise Error(f"{store.path} has several types of node; give indices as {{TYPE: nodes}}")
        indices = {only: indices}
    kinds = [types.node_named(name) for name in indices]
    seeds = [distinct_seeds(store[kind.name], indices[kind.name], "indices") + np.uint32(kind.first) for kind in kinds]
    return np.concatenate([np.empty(0, np.uint32), *seeds])


def _by_relation(fanout: Any, types: Types) -> list[int]:
    if not isinstance(fanout, Mapping):
        return fanout_of([fanout] * len(types.directed), "fanouts")
    counts = {types.relation_named(key): count for key, count in fanout.items()}
    if missing := [relation.key for relation in types.directed if relation not in counts]:
        raise Error(f"a layer of fanouts has none for {missing[0]}; give one for each relation, or 0")
    return fanout_of([counts[relation] for relation in types.directed], "fanouts")


def _checked(sampler: Any) -> NeighborSampler:
    # A subclass may sample in its own way.
    if type(sampler) not in (NeighborSampler, MultiLayerFullNeighborSampler):
        name = type(sampler).__name__
        raise TypeError(f"DataLoader does not support {name}; give a NeighborSampler or MultiLayerFullNeighborSampler")
    settings = ("edge_dir", "prob", "replace", "output_device")
    refuse_unsupported("DataLoader's sampler", {name: getattr(sampler, name) for name in settings})
    known = ["feat", "label", "weight", *_MASKS]
    for names in (sampler.prefetch_node_feats, sampler.prefetch_labels, sampler.prefetch_edge_feats):
        for name in (each for own in names.values() for each in own) if isinstance(names, Mapping) else names:
            if name not in known:
                raise TypeError(f"the sampler prefetches {name!r}; a store's blocks have {', '.join(known)}")
    return sampler
