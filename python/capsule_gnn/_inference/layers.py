"""Tells what kind of layer each of the user's is, and how it might run on a chunk. The probe has the last word."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._values import Error, is_instance
from .chunks import Chunk

Run = Callable[[Tensor, Chunk], Tensor]

DGL_GRAPH_NAMES = ("graph", "g", "block", "mfg")
EDGES_NAME = re.compile(r"adj\w*|edges?|edge_i\w+|graph|g|block|mfg")


@dataclass(frozen=True)
class Step:
    """Gives a row for each target. A hop is given the rows of `chunk.nodes`, and any other step only the targets'."""

    run: Run
    is_hop: bool
    needs_out_degrees: bool = False


@dataclass(frozen=True)
class Layer:
    name: str
    whole: Run  # The user's own call, for a chunk that is a whole graph.
    ways: list[list[Step]]  # The fastest first.
    takes_weights: bool = False


def is_basic_gnn(thing: object) -> bool:
    return is_instance(thing, "torch_geometric.nn.models.basic_gnn", "BasicGNN")


def flatten(layers: Any) -> Iterator[Any]:
    """Takes lists and Sequentials apart, down to callables."""
    in_turn = type(layers) is torch.nn.Sequential or is_instance(layers, "dgl.nn.pytorch", "Sequential")
    if in_turn or isinstance(layers, torch.nn.ModuleList) or not callable(layers):
        if isinstance(layers, str) or not isinstance(layers, Iterable):
            raise Error(f"layers holds a {type(layers).__name__}; give a model, or a list of modules and functions")
        for layer in layers:
            yield from flatten(layer)
    else:
        yield layers


def parts_of_basic_gnn(model: Any) -> Iterator[Any]:
    if model.jk_mode not in (None, "last"):
        raise Error(f"jk={model.jk_mode!r} needs every layer's output at once; infer takes only jk=None or 'last'")
    for index, (conv, norm) in enumerate(zip(model.convs, model.norms, strict=True)):
        yield conv
        if index < model.num_layers - 1 or model.jk_mode is not None:
            after = (model.act, norm) if model.act_first else (norm, model.act)
            yield from (part for part in after if part is not None)
    if hasattr(model, "lin"):
        yield model.lin


def describe(layer: Any, place: str) -> Layer:
    name = f"{place} ({getattr(layer, '__name__', type(layer).__name__)})"
    try:
        parameters = inspect.signature(layer.forward if isinstance(layer, torch.nn.Module) else layer).parameters
    except ValueError:  # torch's built-in functions have none.
        return _row_wise(layer, name)
    required = [
        key
        for key, parameter in parameters.items()
        if parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    takes_weights = "edge_weight" in parameters
    if len(required) >= 2 and required[0] in DGL_GRAPH_NAMES:
        return _dgl(layer, name, takes_weights)
    may_take_edges = any(EDGES_NAME.fullmatch(key) for key in list(parameters)[1:])
    if len(required) >= 2 or may_take_edges or is_instance(layer, "torch_geometric.nn", "Sequential"):
        return _pyg(layer, name, takes_weights)
    return _row_wise(layer, name)


def _row_wise(layer: Any, name: str) -> Layer:
    def run(x: Tensor, _: Chunk) -> Tensor:
        return layer(x)

    return Layer(name, run, [[Step(run, is_hop=False)]])


def _pyg(layer: Any, name: str, takes_weights: bool) -> Layer:
    def call(given: Any, x: Tensor, chunk: Chunk) -> Tensor:
        edge_index = _beside(x, np.stack([chunk.source_rows(), chunk.target_rows()]))
        return layer(given, edge_index, **_weights_argument(x, chunk, takes_weights))

    def whole(x: Tensor, chunk: Chunk) -> Tensor:
        return call(x, x, chunk)

    ways = [[Step(lambda x, chunk: whole(x, chunk)[: chunk.size], is_hop=True)]]
    if is_instance(layer, "torch_geometric.nn", "GCNConv"):
        if layer.normalize:
            ways.insert(0, _gcn_conv(layer))
    elif is_instance(layer, "torch_geometric.nn", "MessagePassing"):
        # As a bipartite graph, so that no output is computed for the sources.
        ways.insert(0, [Step(lambda x, chunk: call((x, x[: chunk.size]), x, chunk), is_hop=True)])
    return Layer(name, whole, ways, takes_weights)


def _dgl(layer: Any, name: str, takes_weights: bool) -> Layer:
    import dgl

    def ends(x: Tensor, chunk: Chunk) -> tuple[Tensor, Tensor]:
        return _beside(x, chunk.source_rows()), _beside(x, chunk.target_rows())

    def whole(x: Tensor, chunk: Chunk) -> Tensor:
        return layer(dgl.graph(ends(x, chunk), num_nodes=len(x)), x, **_weights_argument(x, chunk, takes_weights))

    def on_block(x: Tensor, chunk: Chunk) -> Tensor:
        block = dgl.create_block(ends(x, chunk), num_src_nodes=len(x), num_dst_nodes=chunk.size, device=x.device)
        return layer(block, x, **_weights_argument(x, chunk, takes_weights))

    ways = [[Step(on_block, is_hop=True)]]
    if is_instance(layer, "dgl.nn.pytorch", "GraphConv") and layer._norm in ("both", "left"):
        ways.insert(0, _graph_conv(layer))
    return Layer(name, whole, ways, takes_weights)


# A chunk lacks its sources' degrees. So these two layers are split: each node scales its own row while it is a target
# of the stage before, and the hop only adds rows up. The matrix goes on whichever side makes the table narrower.


def _gcn_conv(conv: Any) -> list[Step]:
    def weights_and_loops(chunk: Chunk) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each edge's weight, each target's one self loop, and its degree to the power of -1/2."""
        weights = np.ones(len(chunk.sources), np.float32) if chunk.weights is None else chunk.weights.copy()
        targets = chunk.target_rows()
        loops = np.zeros(chunk.size)
        if conv.add_self_loops:
            loops += 2 if conv.improved and chunk.weights is not None else 1  # PyG improves only weighted graphs.
            stored = np.flatnonzero(chunk.sources == targets + chunk.first)
            loops[targets[stored]] = weights[stored]
            weights[stored] = 0
        degrees = np.bincount(targets, weights, chunk.size) + loops
        with np.errstate(divide="ignore", invalid="ignore"):
            return weights, loops, np.where(degrees == 0, 0, degrees**-0.5)

    def narrows() -> bool:
        return conv.lin.out_channels <= conv.lin.in_channels  # A lazy layer knows only once it has run.

    def send(x: Tensor, chunk: Chunk) -> Tensor:
        return (conv.lin(x) if narrows() else x) * _column(x, weights_and_loops(chunk)[2])

    def receive(x: Tensor, chunk: Chunk) -> Tensor:
        weights, loops, scales = weights_and_loops(chunk)
        out = (_sum_of_sources(x, chunk, weights) + x[: chunk.size] * _column(x, loops)) * _column(x, scales)
        out = out if narrows() else conv.lin(out)
        return out if conv.bias is None else out + conv.bias

    return [Step(send, is_hop=False), Step(receive, is_hop=True)]


def _graph_conv(conv: Any) -> list[Step]:
    narrows = conv._out_feats <= conv._in_feats

    def project(x: Tensor) -> Tensor:
        return x if conv.weight is None else x @ conv.weight

    def send(x: Tensor, chunk: Chunk) -> Tensor:
        assert chunk.out_degrees is not None
        scales = np.maximum(chunk.out_degrees, 1) ** (-0.5 if conv._norm == "both" else -1.0)
        return (project(x) if narrows else x) * _column(x, scales)

    def receive(x: Tensor, chunk: Chunk) -> Tensor:
        out = _sum_of_sources(x, chunk, chunk.weights)
        out = out if narrows else project(out)
        if conv._norm == "both":
            out = out * _column(x, np.maximum(np.diff(chunk.offsets), 1) ** -0.5)
        out = out if conv.bias is None else out + conv.bias
        return out if conv._activation is None else conv._activation(out)

    return [Step(send, is_hop=False, needs_out_degrees=True), Step(receive, is_hop=True)]


def _sum_of_sources(x: Tensor, chunk: Chunk, weights: NDArray[np.float32] | None) -> Tensor:
    """Makes no message for each edge."""
    return torch.nn.functional.embedding_bag(
        _beside(x, chunk.source_rows()),
        x,
        _beside(x, chunk.offsets[:-1]),
        mode="sum",
        per_sample_weights=None if weights is None else _beside(x, weights).to(x.dtype),
    )


def _weights_argument(x: Tensor, chunk: Chunk, taken: bool) -> dict[str, Tensor]:
    if not taken or chunk.weights is None:
        return {}
    return {"edge_weight": _beside(x, chunk.weights).to(x.dtype, copy=True)}  # A layer may change its copy.


def _beside(x: Tensor, values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(values).to(x.device)


def _column(x: Tensor, values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(values).to(x.device, x.dtype).unsqueeze(1)
