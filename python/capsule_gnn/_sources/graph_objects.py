"""PyG's and DGL's graphs in memory."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any

from .._command import warn
from .._store import Error, is_instance
from . import npy
from .arrays import SPLIT_NAMES, first_among, stage_array, stage_arrays, stage_node_count
from .stage import ImportCall, Stage, announce_left_out

DGL_NODE_NAMES = {"x": ("feat", "features", "feature", "x"), "y": ("label", "labels", "y")}
DGL_WEIGHT_NAMES = ("weight", "edge_weight", "w")


def heterogeneous(types: Iterable[object], remedy: str) -> Error:
    listed = ", ".join(map(str, types))
    return Error(f"the graph is heterogeneous ({listed}), and a store has one type of node and of edge; {remedy}")


def stage_pyg(data: Any, stage: Stage) -> ImportCall:
    if is_instance(data, "torch_geometric.data", "HeteroData"):
        raise heterogeneous([*data.node_types, *data.edge_types], "convert it with to_homogeneous()")
    if is_instance(data, "torch_geometric.data", "Batch"):
        raise _batch_of_graphs()
    return stage_arrays(data.to_dict(), stage, "data.{}")


def stage_dgl(graph: Any, stage: Stage) -> ImportCall:
    if not graph.is_homogeneous or graph.is_block:
        raise heterogeneous([*graph.ntypes, *graph.etypes], "convert it with dgl.to_homogeneous()")
    if graph.batch_size > 1:
        raise _batch_of_graphs()
    kept = {name: key for name, keys in DGL_NODE_NAMES.items() if (key := first_among(keys, graph.ndata))}
    for keys in SPLIT_NAMES.values():
        if key := first_among(tuple(key for key in keys if "mask" in key), graph.ndata):
            kept[key] = key
    weight = first_among(DGL_WEIGHT_NAMES, graph.edata)
    announce_left_out(
        [f"ndata[{key!r}]" for key in graph.ndata if key not in kept.values()]
        + [f"edata[{key!r}]" for key in graph.edata if key != weight]
    )

    for key, called in ((kept.get("x"), "feat"), (kept.get("y"), "label"), (weight, "weight")):
        if key not in (None, called):
            warn(f"a loader's blocks will have the graph's {key!r} under the name {called!r}")

    _stage_dgl_edges(graph, weight, stage)
    for name, key in kept.items():
        stage_array(name, graph.ndata[key], f"ndata[{key!r}]", stage)
    if "x" not in kept:
        stage_node_count(graph.num_nodes(), stage)
    return ImportCall(paths=[stage.folder])


def _stage_dgl_edges(graph: Any, weight: str | None, stage: Stage) -> None:
    # In whatever order the graph holds them: one that is only CSC cannot give them by id.
    sources, targets, ids = (
        npy.pieces_of(npy.as_array(vector, "the edges"), stage.piece_bytes) for vector in graph.edges("all", order=None)
    )
    npy.write(stage.file("edge_index.npy", "the graph's edges"), chain(sources, targets), (2, graph.num_edges()))
    if weight:
        shown = f"edata[{weight!r}]"
        weights = npy.as_array(graph.edata[weight], shown)
        pieces = chain.from_iterable(npy.pieces_of(weights[some], stage.piece_bytes) for some in ids)
        npy.write(stage.file("edge_weight.npy", shown), pieces, weights.shape)


def _batch_of_graphs() -> Error:
    return Error("the source is a batch of graphs; give one graph, or for many, the folder of a TU or OGB data set")
