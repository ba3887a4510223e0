"""PyG's and DGL's graphs in memory."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

from .._types import EdgeKey
from .._values import Error, is_instance, warn
from . import npy
from .arrays import SPLIT_NAMES, first_among, stage_array, stage_arrays, stage_node_count
from .stage import ImportCall, Stage, announce_left_out
from .typed import EdgeArrays, NodeArrays, stage_typed

DGL_NODE_NAMES = {"x": ("feat", "features", "feature", "x"), "y": ("label", "labels", "y")}
DGL_WEIGHT_NAMES = ("weight", "edge_weight", "w")


def time_name(stage: Stage) -> str | None:
    """The attribute that holds a typed graph's times."""
    return "time" if stage.time_attr is True else stage.time_attr or None


def stage_pyg(data: Any, stage: Stage) -> ImportCall:
    if is_instance(data, "torch_geometric.data", "Batch"):
        raise _batch_of_graphs()
    if is_instance(data, "torch_geometric.data", "HeteroData"):
        nodes = {name: (data[name].num_nodes, data[name].to_dict(), f"data[{name!r}]") for name in data.node_types}
        edges = {key: (data[key].to_dict(), f"data[{key!r}]") for key in data.edge_types}
    elif isinstance(stage.time_attr, str):
        of_edges = {name: data[name] for name in data.edge_attrs()}
        of_nodes = {name: values for name, values in data.items() if name not in of_edges}
        nodes, edges = {"node": (data.num_nodes, of_nodes, "data")}, {("node", "edge", "node"): (of_edges, "data")}
    else:
        return stage_arrays(data.to_dict(), stage, "data.{}")
    for attributes, shown in edges.values():
        ends = npy.as_array(attributes.pop("edge_index", []), f"{shown}.edge_index")
        if ends.ndim != 2 or len(ends) != 2:
            raise Error(f"{shown} has no edge_index of two rows; give it one")
        attributes["_ends"] = ends
    return _stage_attributes(nodes, edges, ("x",), ("edge_attr",), stage)


def _stage_heterograph(graph: Any, stage: Stage) -> ImportCall:
    nodes = {name: (graph.num_nodes(name), dict(graph.nodes[name].data), f"nodes[{name!r}]") for name in graph.ntypes}
    edges = {
        key: ({**graph.edges[key].data, "_ends": graph.edges(etype=key)}, f"edges[{key!r}]")
        for key in graph.canonical_etypes
    }
    return _stage_attributes(nodes, edges, DGL_NODE_NAMES["x"], DGL_NODE_NAMES["x"], stage)


def _stage_attributes(
    nodes: Mapping[str, tuple[int | None, dict[str, Any], str]],
    edges: Mapping[EdgeKey, tuple[dict[str, Any], str]],
    node_features: tuple[str, ...],
    edge_features: tuple[str, ...],
    stage: Stage,
) -> ImportCall:
    """Each type has its count, its attributes and its name in messages; each relation the last two."""

    def take(attributes: dict[str, Any], names: tuple[str | None, ...]) -> Any:
        return next((attributes.pop(name) for name in names if name in attributes), None)

    def features_of(attributes: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        return {name: attributes.pop(name)} if (name := first_among(names, attributes)) else {}

    times = (time_name(stage),)
    types, relations = {}, {}
    for name, (count, attributes, shown) in nodes.items():
        if count is None:
            raise Error(f"{shown} does not say how many nodes it has; set its num_nodes")
        attributes.pop("num_nodes", None)
        splits = {split: take(attributes, names) for split, names in SPLIT_NAMES.items()}
        types[name] = NodeArrays(
            shown,
            features_of(attributes, node_features),
            take(attributes, times),
            count,
            take(attributes, DGL_NODE_NAMES["y"][::-1]),
            {split: members for split, members in splits.items() if members is not None},
        )
    for key, (attributes, shown) in edges.items():
        features, (sources, targets) = features_of(attributes, edge_features), attributes.pop("_ends")
        time, weights = take(attributes, times), take(attributes, DGL_WEIGHT_NAMES)
        relations[key] = EdgeArrays(shown, features, time, sources, targets, weights)
    if isinstance(stage.time_attr, str) and all(part.time is None for part in (*types.values(), *relations.values())):
        raise Error(f"no node or edge of the source has {stage.time_attr!r}; give `time_attr` the name of its times")
    rest = [*(part[1:] for part in nodes.values()), *edges.values()]
    announce_left_out(f"{name!r} of {shown}" for attributes, shown in rest for name in attributes)
    return stage_typed(types, relations, stage)


def stage_dgl(graph: Any, stage: Stage) -> ImportCall:
    if graph.is_block:
        raise Error("the source is a block; give the graph that it was sampled from")
    if graph.batch_size > 1:
        raise _batch_of_graphs()
    if not graph.is_homogeneous:
        return _stage_heterograph(graph, stage)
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
