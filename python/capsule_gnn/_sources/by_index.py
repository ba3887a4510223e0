"""Matches pandas objects by their index. Turned into arrays as they are, they would be matched by position.

The index 0, 1, 2, ... with no name is the one that pandas gives to data with no ids.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._values import Error, as_numpy, has_own_index, is_pandas
from .table import Role

_VALUE_HEADINGS = ("label", "labels", "class", "target", "y", "split")
_GAPS = {"labels": np.nan, "codes": -1}  # For a node that is left out.
_BY_POSITION = "to match by position, give its to_numpy()"


def table_for_nodes(table: Any, nodes: Any, shown: str, role: Role) -> Any:
    """A frame of labels or splits as the command will match it rightly: with its ids, or in the order of `nodes`.

    Its index may hold ids, or only tell the rows of the frame `nodes`, as that of `nodes["label"].dropna()` does.
    """
    index = table.index
    may_have_ids = any(str(name).lower() not in _VALUE_HEADINGS for name in _distinct_columns(table))
    if len(table.columns) > 1 and (may_have_ids or _headed_as_ids(table, role)):
        return table  # The command finds them.
    if not is_pandas(nodes) or index.name not in (None, nodes.index.name):
        return _with_ids(table, index, shown) if has_own_index(table) else table

    rows = _rows_in(nodes.index, index)
    if rows is None and not has_own_index(table) and len(table) == len(nodes):
        rows = np.arange(len(nodes))
    if rows is None:
        return _with_ids(table, index, shown)

    headed = _headed_as_ids(nodes, role)
    for name in headed or ([] if nodes.index.name is not None else _distinct_columns(nodes)):
        by_id = _rows_in(_as_index(nodes[name]), index)
        if index.name is None and by_id is not None and not np.array_equal(by_id, rows):
            raise Error(
                f"the index of {shown} fits both the rows of the frame of nodes and its column {name!r}; if it holds "
                f"ids, name it with rename_axis({name!r}), or else give it those with set_axis(nodes[{name!r}])"
            )
    # By order where that is safe: whether these are the ids is for the command to find, from the edges.
    ids = _as_index(nodes[headed[0]]) if headed else nodes.index
    if np.array_equal(np.sort(rows), np.arange(len(nodes))) and not _are_shuffled_row_numbers(ids):
        return table.iloc[np.argsort(rows)].reset_index(drop=True)
    return _with_ids(table, ids[rows], shown)


def arrays_by_index(source: Mapping[str, Any], chosen: Mapping[str, str], shown_as: str) -> dict[str, Any]:
    """The `chosen` arrays, each in the order of the nodes or of the edges."""
    given = {part: source[name] for part, name in chosen.items()}
    shown = {part: shown_as.format(name) for part, name in chosen.items()}
    if is_pandas(edges := given["edges"]) and edges.shape[1:] == (2,):
        for part in ("weights", "edge features"):
            if is_pandas(given.get(part)):
                given[part] = _reindexed(given[part], edges.index, None, shown[part], "edge")
        given["edges"] = edges.to_numpy().T

    of_nodes = [part for part in given if part in _GAPS or "mask" in chosen[part]]
    if any(has_own_index(given.get(part)) for part in ("features", *of_nodes)):
        features: Any = given.get("features")
        nodes = _nodes_of(features, given["edges"], source.get("num_nodes"), [given[part] for part in of_nodes])
        is_moved = is_pandas(features) and not features.index.equals(nodes)
        for part in of_nodes:
            if not is_pandas(given[part]) and is_moved:  # An array goes by the rows of the features.
                given[part] = _in_order(as_numpy(given[part]), features.index.argsort())
            elif has_own_index(given[part]) or is_moved:
                given[part] = _reindexed(given[part], nodes, _GAPS.get(part, False), shown[part], "node")
        if is_moved:
            given["features"] = features.sort_index()
    return {chosen[part]: values for part, values in given.items()}


def _nodes_of(features: Any, edges: Any, count: int | None, others: list[Any]) -> Any:
    """What the nodes are called, in their order. The edges count them from 0."""
    import pandas

    if features is None:
        ends = as_numpy(edges)
        return pandas.RangeIndex(count or max(int(ends.max(initial=-1)) + 1, *map(len, others)))
    numbers = pandas.RangeIndex(len(features))
    if not has_own_index(features) or (features.index.is_unique and features.index.isin(numbers).all()):
        return numbers
    if pandas.Index(np.unique(as_numpy(edges))).isin(features.index).all():
        raise Error(
            "the edges name nodes as the index of the features does, and arrays have no ids; give the tables "
            f"{{'edges': ..., 'nodes': ..., 'labels': ..., 'splits': ...}}, or, {_BY_POSITION}"
        )
    return features.index


def _in_order(array: Any, order: Any) -> Any:
    """A table of masks may have a column for each node. The command refuses a shape that fits in neither way."""
    return array.take(order, array.shape.index(len(order))) if len(order) in array.shape else array


def _reindexed(values: Any, wanted: Any, gap: Any, shown: str, kind: str) -> Any:
    if values.index.equals(wanted):
        return values
    if _rows_in(wanted, values.index) is None or not values.index.is_unique:
        if not has_own_index(values):
            return values
        raise Error(f"the index of {shown} does not name each {kind} at most once; correct it, or, {_BY_POSITION}")
    if gap is None and len(values) != len(wanted):
        raise Error(f"{shown} has {len(values)} rows; give one for each of the {len(wanted)} {kind}s")
    if gap is np.nan and values.to_numpy().dtype.kind == "b":
        values = values.astype(float)
    return values.reindex(wanted, fill_value=gap)


def _with_ids(table: Any, ids: Any, shown: str) -> Any:
    if getattr(ids, "nlevels", 1) > 1:
        raise Error(f"the index of {shown} has several levels; give it the nodes' ids, or, {_BY_POSITION}")
    return table.set_axis(_as_index(ids)).rename_axis("id")


def _rows_in(whole: Any, index: Any) -> Any:
    """The place in `whole` of each of `index`; or None, unless each has one."""
    if whole.equals(index):
        return np.arange(len(whole))
    if not whole.is_unique or whole.nlevels != index.nlevels:
        return None
    rows = whole.get_indexer(index)
    return rows if (rows >= 0).all() else None


def _are_shuffled_row_numbers(ids: Any) -> bool:
    """Rows with no ids could then be in either order, and the command refuses them."""
    if ids.dtype.kind not in "iu" or ids.is_monotonic_increasing or not ids.is_unique:
        return False
    return bool(ids.min() in (0, 1) and ids.max() - ids.min() == len(ids) - 1)


def _headed_as_ids(frame: Any, role: Role) -> list[Any]:
    return [name for place, name in enumerate(frame.columns) if role.names_ids(str(name), place)]


def _distinct_columns(frame: Any) -> list[Any]:
    """Those that could hold ids."""
    from pandas.api.types import infer_dtype

    kinds = ("integer", "string", "bytes", "categorical")
    return [name for name, column in frame.items() if infer_dtype(column) in kinds and column.is_unique]


def _as_index(values: Any) -> Any:
    import pandas

    return pandas.Index(values)
