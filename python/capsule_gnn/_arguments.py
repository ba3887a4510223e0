"""Checks of what the loaders are given, in the words of PyG and DGL."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._nodes import Nodes
from ._store import Store
from ._values import Error

# They say how torch's workers share the loading. Our threads do all of it, and no batch depends on them.
_ABOUT_WORKERS = frozenset(
    {
        "filter_per_worker",
        "is_sorted",
        "num_workers",
        "persistent_workers",
        "pin_prefetcher",
        "prefetch_factor",
        "use_alternate_streams",
        "use_prefetch_thread",
    }
)

# What PyG, DGL and torch do when these are left out, which is what we do.
_DEFAULTS: dict[str, object] = {
    "ddp_seed": 0,
    "directed": True,
    "disjoint": False,
    "edge_dir": "in",
    "replace": False,
    "subgraph_type": "directional",
    "timeout": 0,
    "use_ddp": False,
    "use_uva": False,
    **dict.fromkeys(["batch_sampler", "gpu_cache", "neighbor_sampler", "prob"]),
    **dict.fromkeys(["output_device", "sampler", "transform_sampler_output", "weight_attr"]),
    **dict.fromkeys(["collate_fn", "dst_weight", "src_weight", "worker_init_fn"]),
}


def refuse_unsupported(owner: str, arguments: Mapping[str, Any]) -> None:
    for name, given in arguments.items():
        if name in _ABOUT_WORKERS:
            continue
        if name not in _DEFAULTS:
            raise TypeError(f"{owner} has no argument {name!r}")
        value, default = getattr(given, "value", given), _DEFAULTS[name]  # PyG has enums for some.
        if not (isinstance(value, type(default)) and value == default):
            raise TypeError(f"{owner} does not support {name!r}; leave it out, or give {default!r}")


def one_graph(store: object) -> Store:
    if not isinstance(store, Store):
        raise TypeError(f"a loader needs a Store, not {type(store).__name__}; make one with capsule_gnn.create")
    if store.num_graphs or store.num_steps:
        held = "many graphs" if store.num_graphs else "a series"
        raise Error(f"{store.path} holds {held}; train on it with capsule_gnn.train")
    return store


def positive(count: int, argument: str) -> int:
    if not 0 < operator.index(count) < 1 << 31:
        raise Error(f"{argument} is {count}; give a number from 1 to {(1 << 31) - 1}")
    return operator.index(count)


def fanout_of(hops: Iterable[int], argument: str) -> list[int]:
    if isinstance(hops, Mapping) or not isinstance(hops, Iterable):
        raise TypeError(f"{argument} is {hops!r}; give a list with a number for each hop")
    return [
        int(count) if count in (0, -1) else positive(count, f"a hop of {argument}, unless 0 or -1 for all,")
        for count in hops
    ]


def distinct_seeds(nodes: Nodes, given: Any, argument: str) -> NDArray[np.uint32]:
    seeds = nodes._nodes(given, argument)
    ascending = np.sort(seeds)
    if (repeated := ascending[1:][ascending[1:] == ascending[:-1]]).size:
        raise Error(f"{argument} holds {repeated[0]} more than once; give each node once")
    return seeds
