"""Exact inference with the user's torch layers: one hop at a time over all nodes, as in GraphSAGE's Algorithm 1."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

from ._sources import npy
from ._store import Store
from ._values import Error, memory_budget


def infer(
    store: Store,
    layers: Any,
    *,
    edge_weight: bool | None = None,
    memory: int | str | None = None,
    device: Any = None,
    out: str | PathLike[str] | None = None,
    scratch: str | PathLike[str] | None = None,
) -> Any:
    """What `layers` give on the whole graph, in eval mode: a row for each node, in memory or mapped from a file. Of a
    typed store, a dict of those by type.

    layers: a PyG model such as GraphSAGE, GCN, GAT or GIN, or a list of modules and functions. Each is called as its
        signature asks: `(x)`, `(x, edge_index)`, or with a DGL block as `(graph, x)`. One that would not be exact on
        a part of the graph is refused. For a typed store: a model from `to_hetero`, or layers of `(x)`, `(x_dict)`,
        `(x_dict, edge_index_dict)` or `(graph, x_dict)`.
    edge_weight: whether layers with an argument of this name get the store's weights. Left out, they do not.
    memory: the budget, in bytes or like "512MiB".
    device: where the layers are; by default, where their first parameter is.
    out: an .npy file to hold the result. It appears whole or not at all, and replaces only an earlier result.
    scratch: the folder for what does not fit the budget; by default the one that holds the store.
    """
    if not isinstance(store, Store):
        raise Error(f"store is a {type(store).__name__}; give what capsule_gnn.open returns")
    if store._types and store._types.clock:
        raise Error(f"{store.path} has times, so each example sees a graph of its own; predict with a NeighborLoader")
    if not isinstance(edge_weight, bool | None):
        raise Error(f"edge_weight is a {type(edge_weight).__name__}; give True to use the store's weights, or False")
    if store.num_edge_features and _reads_edge_features(layers):
        raise Error("a layer has an `edge_dim`, and infer gives no edge features; predict with a NeighborLoader")
    if out is not None:
        _check_replaceable(Path(out), store)
    budget = memory_budget(memory)
    folder = store.path.resolve().parent if scratch is None else Path(scratch)

    from ._inference.passes import run  # It imports torch, which the rest of the package does without.

    return run(store, layers, budget, device, edge_weight, None if out is None else Path(out), folder)


def _reads_edge_features(layers: Any) -> bool:
    """Such a layer would run without them, and give other rows than it was trained to."""
    items = layers if isinstance(layers, list | tuple) else [layers]
    return any(getattr(part, "edge_dim", None) for item in items for part in getattr(item, "modules", tuple)())


def _check_replaceable(out: Path, store: Store) -> None:
    if out.is_dir():
        raise Error(f"out is the folder {out}; give the name of an .npy file")
    if out.parent.resolve() == store.path.resolve():
        raise Error(f"out is inside the store {store.path}; choose another place")
    if out.is_file():
        with out.open("rb") as file:
            if file.read(len(npy.START)) == npy.START:
                return
    if out.exists():
        raise Error(f"{out} is there, and infer did not write it; remove it, or give another `out`")
