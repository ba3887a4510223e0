"""A graph with types, as arrays. HeteroData, DGL's heterographs and GraphBolt's folders end here, and go on as a
schema whose tables are read straight from those arrays."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._types import EdgeKey, long_name
from .._values import Error
from . import arrays, npy
from .schema import stage_schema
from .stage import ImportCall, Stage, Stream, announce_left_out


@dataclass
class Part:
    """One type of node or one relation. `shown` is what the user calls it."""

    shown: str
    features: dict[str, Any] = field(default_factory=dict)  # They are joined, in this order.
    time: Any = None


@dataclass
class NodeArrays(Part):
    count: int = 0
    labels: Any = None
    splits: dict[str, Any] = field(default_factory=dict)


@dataclass
class EdgeArrays(Part):
    sources: Any = None
    targets: Any = None
    weights: Any = None


def stage_typed(nodes: Mapping[str, NodeArrays], edges: Mapping[EdgeKey, EdgeArrays], stage: Stage) -> ImportCall:
    """Each relation is kept as it is, with no reverse, unless the options say `undirected`."""
    labelled = [part for part in nodes.values() if part.labels is not None]
    chosen = next((part for part in labelled if part.splits), labelled[0] if labelled else None)
    announce_left_out(
        (part.shown for part in nodes.values() if part is not chosen and (part.labels is not None or part.splits)),
        "only one type has labels and splits in a store, and these have them too",
    )
    _require_times_both_ways(edges)
    uses = Counter(name for _, name, _ in edges)
    schema = {
        "nodes": {name: _node_table(part, part is chosen, stage) for name, part in nodes.items()},
        "edges": {
            key[1] if uses[key[1]] == 1 else long_name(key): _edge_table(key, part, stage)
            for key, part in edges.items()
        },
    }
    return stage_schema(schema, stage)


def _require_times_both_ways(edges: Mapping[EdgeKey, EdgeArrays]) -> None:
    for (source, name, target), part in edges.items():
        reverse = edges.get((target, f"rev_{name}", source))
        if reverse is not None and (part.time is None) != (reverse.time is None):
            timed, bare = (reverse, part) if part.time is None else (part, reverse)
            raise Error(
                f"{timed.shown} has times and {bare.shown} has none, so it would show each example its future; give "
                "both their times"
            )


def _node_table(part: NodeArrays, has_labels: bool, stage: Stage) -> dict[str, Any]:
    table = _table(part, part.count, {"id": range(part.count)}, stage) | {"id": "id"}
    if has_labels:
        table["labels"] = arrays.stage_part(None, part.labels, f"the labels of {part.shown}", stage)
        stage.labels = str(part.labels.dtype), tuple(part.labels.shape)
        for split, members in part.splits.items():
            table[split] = arrays.stage_part(None, members, f"the split {split!r} of {part.shown}", stage)
    return table


def _edge_table(key: EdgeKey, part: EdgeArrays, stage: Stage) -> dict[str, Any]:
    columns = {"source": part.sources, "target": part.targets, "weight": part.weights}
    mirrored = "undirected" if key[0] == key[2] else "both"
    return _table(part, len(part.sources), columns, stage) | {
        "source": {"column": "source", "type": key[0]},
        "target": {"column": "target", "type": key[2]},
        "weight": None if part.weights is None else "weight",
        "direction": mirrored if stage.options.get("undirected") else "forward",
    }


def _table(part: Part, rows: int, columns: dict[str, Any], stage: Stage) -> dict[str, Any]:
    columns = {name: values for name, values in (columns | {"time": part.time}).items() if values is not None}
    features = {f"{name}_" if name in columns else name: values for name, values in part.features.items()}
    table = _ArrayTable(part.shown, rows, columns, features, stage.piece_bytes)
    kinds = [f"{name}:list" for name in table.widths]
    return {"files": table, "features": kinds, "time": None if part.time is None else "time"}


class _ArrayTable(Stream):
    def __init__(
        self, shown: str, rows: int, columns: Mapping[str, Any], features: Mapping[str, Any], piece_bytes: int
    ) -> None:
        super().__init__()
        self.shown = shown
        self._arrays: dict[str, Any] = {}
        for name, values in {**columns, **features}.items():
            if name == "time" and getattr(getattr(values, "dtype", None), "kind", "") == "M":
                array: Any = np.asarray(values, getattr(values.dtype, "base", None))  # In UTC, if they have a zone.
            else:
                array = values if isinstance(values, range) else npy.as_array(values, f"{name!r} of {shown}")
            shape = (len(array),) if isinstance(array, range) else tuple(array.shape)
            if shape[:1] != (rows,) or (name in columns and math.prod(shape) != rows):
                raise Error(f"{name!r} of {shown} has the shape {shape}; give it {rows} rows")
            if 0 not in shape[1:]:
                self._arrays[name] = array
        self.widths = {name: math.prod(array.shape[1:]) for name, array in self._arrays.items() if name in features}
        self._piece_rows = piece_bytes // (8 * (len(self._arrays) + sum(self.widths.values()))) + 1

    def fields(self) -> list[tuple[str, Any]]:
        return [(name, next(self._read(name, array[:0], 1)).type) for name, array in self._arrays.items()]

    def pieces(self) -> Iterator[list[Any]]:
        columns = [self._read(name, array, self._piece_rows) for name, array in self._arrays.items()]
        return map(list, zip(*columns, strict=True))

    def _read(self, name: str, array: Any, rows: int) -> Iterator[Any]:
        import pyarrow

        for piece in npy.rows_of(array, rows):
            if name in self.widths:
                values = pyarrow.array(np.ascontiguousarray(piece, np.float32).ravel())
                yield pyarrow.FixedSizeListArray.from_arrays(values, self.widths[name])
            else:
                yield pyarrow.array(np.ascontiguousarray(piece, piece.dtype.newbyteorder("=")).ravel())
