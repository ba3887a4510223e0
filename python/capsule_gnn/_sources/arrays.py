"""Arrays under PyG's names, staged as a folder of .npy files. The other sources of arrays end here."""

from __future__ import annotations

import operator
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from .._values import Error, is_pandas
from . import npy
from .by_index import arrays_by_index
from .stage import ImportCall, Stage, announce_left_out

# What each part may be called. As in the command, the first name that is present is used.
_IDS = ("{}_idx", "idx_{}", "{}_index", "{}_indices", "{}_ids", "{}_id", "{}_nodes", "{}_nid", "{}_nids")
_MASKS = ("{}_mask", "{}_masks", "mask_{}")
SPLIT_NAMES = {
    words[0]: tuple(form.format(word) for form in (*_IDS, *_MASKS) for word in words)
    for words in (["train"], ["val", "valid", "validation", "dev"], ["test"])
}
_NAMES = {
    "edges": ("edge_index", "edges", "edge_list", "edgelist", "adj"),
    "weights": ("edge_weight", "edge_weights", "weights", "weight"),
    "edge features": ("edge_attr", "edge_features", "edge_feat", "edge_feats"),
    "features": (
        *("x", "node_features", "attr_matrix", "features", "feature"),
        *("feats", "feat", "node_feat", "node_feats", "node_attr", "X"),
    ),
    "labels": ("y", "node_labels", "labels", "label", "node_label", "Y", "target", "targets"),
    **SPLIT_NAMES,
}


def stage_arrays(source: Mapping[str, Any], stage: Stage, shown_as: str = "source[{!r}]") -> ImportCall:
    given = [name for name in source if not isinstance(source, dict) or source[name] is not None]  # Reads no .npz.
    chosen = {part: name for part, names in _NAMES.items() if (name := first_among(names, given))}
    if "edges" not in chosen:
        raise Error(f"the source has no edge_index (it has: {', '.join(map(str, given)) or 'nothing'}); give it one")
    if not chosen.keys() & SPLIT_NAMES.keys() and (codes := first_among(("splits", "split"), given)):
        chosen["codes"] = codes
    announce_left_out(shown_as.format(name) for name in given if name not in (*chosen.values(), "num_nodes"))

    nodes = operator.index(source["num_nodes"]) if "num_nodes" in given else None
    if isinstance(source, dict) and any(map(is_pandas, source.values())):
        source = arrays_by_index(source, chosen, shown_as)
    for part, name in chosen.items():
        if name == "adj" and not is_sparse(source[name]):
            raise Error(f"{shown_as.format(name)} is dense; give a SciPy matrix, or call it 'adjacency'")
        called = "adj" if part == "edges" and is_sparse(source[name]) else name
        stage_array(called, source[name], shown_as.format(name), stage, rows=nodes if part == "features" else None)
    if nodes is not None and "features" not in chosen:
        stage_node_count(nodes, stage)
    return ImportCall(paths=[stage.folder])


def first_among(names: tuple[str, ...], given: Collection[str]) -> str | None:
    return next((name for name in names if name in given), None)


def is_sparse(values: object) -> bool:
    """Whether it is a SciPy matrix."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(values))


def stage_matrix(matrix: Any, stage: Stage) -> ImportCall:
    return ImportCall(paths=[stage_part(None, matrix, "the matrix", stage)])


def stage_array(name: str, values: Any, shown: str, stage: Stage, rows: int | None = None) -> None:
    array = values if is_sparse(values) else npy.as_array(values, shown)
    if rows is not None and tuple(array.shape[:1]) != (rows,):
        raise Error(f"{shown} has the shape {tuple(array.shape)}; give a row for each of the {rows} nodes")
    if name in _NAMES["labels"]:
        stage.labels = str(array.dtype), tuple(array.shape)
    stage_part(name, array, shown, stage)


def stage_part(name: str | None, values: Any, shown: str, stage: Stage) -> Path:
    """An array or a SciPy matrix, under that name or any."""
    ending = ".npz" if is_sparse(values) else ".npy"
    path = stage.new_file(ending, shown) if name is None else stage.file(name + ending, shown)
    if is_sparse(values):
        readable = values if values.format in ("csr", "csc", "coo") else values.tocsr()
        sys.modules["scipy.sparse"].save_npz(path, readable, compressed=False)
    else:
        npy.save(path, npy.as_array(values, shown), stage.piece_bytes)
    return path


def stage_node_count(nodes: int, stage: Stage) -> None:
    """As features of no width. Without them the nodes would end at the last one that has an edge."""
    if nodes < 0:
        raise Error(f"the source says that it has {nodes} nodes; give their number")
    npy.write(stage.file("x.npy", "the source"), [], (nodes, 0))
