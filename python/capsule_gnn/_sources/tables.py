"""A graph in tables. Frames and Parquet go in as Arrow streams, and the library works out their columns' uses."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._values import Error, has_own_index, is_pandas
from . import arrays, frames, parquet
from .by_index import table_for_nodes
from .stage import ImportCall, Stage, announce_left_out
from .table import Column, Role, Table

_FLAGS = {
    "edges": "--edges",
    "adjacency": "--adjacency",
    "nodes": "--features",
    "labels": "--labels",
    "splits": "--splits",
    "series": "--series",
    "coordinates": "--coordinates",
}
_GRIDS = ("adjacency", "series", "coordinates")
_SERIES_HEADINGS = {"labels": "label", "splits": "split"}
_LABEL_HEADINGS = ("label", "labels", "class", "target", "y")


def are_tables(source: Mapping[str, Any]) -> bool:
    if not isinstance(source, dict):
        return False
    if source.keys() <= _FLAGS.keys() and (
        any(source.get(key) is not None for key in ("nodes", *_GRIDS)) or any(map(frames.is_frame, source.values()))
    ):
        return True
    values = [source.get(key) for key in _FLAGS if "edges" in source]
    return any((frames.is_frame(value) and not frames.is_column(value)) or _paths_in(value) for value in values)


def stage_edge_table(edges: Any, stage: Stage) -> ImportCall:
    return stage_tables({"edges": edges}, stage)


def stage_parquet_folder(folder: Any, stage: Stage) -> ImportCall:
    found = parquet.tables_in(Path(folder))
    others = (entry.name for entry in parquet.entries_of(Path(folder)) if entry not in found.values())
    announce_left_out(others, f"{folder}: these are not Parquet named edges, nodes, labels or splits")
    return stage_tables(found, stage)


def stage_tables(source: Mapping[str, Any], stage: Stage) -> ImportCall:
    given = {key: value for key, value in source.items() if value is not None}
    if not given or not given.keys() <= _FLAGS.keys():
        raise Error(
            f"the source has the keys {', '.join(map(str, given))}; give the table 'edges' or 'adjacency', and any of "
            "'nodes', 'labels', 'splits', 'series' and 'coordinates'"
        )
    tables: dict[str, Table] = {}
    for key in sorted(given, key=list(_FLAGS).index):  # The nodes come before what is matched with them.
        role = Role(key == "edges", [str(stage.options.get(f"{use}_column")) for use in ("source", "target", "id")])
        if is_column := frames.is_column(given[key]):
            given[key] = _as_frame(given[key], key, stage.options)
        if key in _SERIES_HEADINGS and is_pandas(given[key]):
            nodes = tables.get("nodes")
            outline = nodes.outline() if isinstance(nodes, parquet.ParquetTable) else given.get("nodes")
            frame = table_for_nodes(given[key], outline, f"source[{key!r}]", role)
            given[key] = _in_order(frame) if is_column and not has_own_index(frame) else frame
        if table := _table_of(key, given[key], role, stage):
            tables[key] = table
    _match_pandas_files(tables)
    _name_list_columns(tables, stage.options)

    flags = []
    for key, value in given.items():
        if key in tables:
            paths = [stage.stream(tables[key], tables[key].shown)]
        else:
            paths = _paths_in(value) or [arrays.stage_part(key, value, f"source[{key!r}]", stage)]
        flags += [f"{_FLAGS[key]}={path.absolute()}" for path in paths]
    return ImportCall(flags=flags)


def _in_order(frame: Any) -> Any:
    """A Series with no ids. As an array, it is read by the rules of arrays."""
    values = frame.to_numpy()[:, 0]
    return values if values.dtype.kind in "biuf" else frame


def _as_frame(column: Any, key: str, options: Mapping[str, Any]) -> Any:
    import pyarrow

    name = getattr(column, "name", None)
    if key in _SERIES_HEADINGS and name not in (options.get("label_column"), options.get("split_column")):
        name = None
    heading = _SERIES_HEADINGS.get(key, "value") if name in (None, "") else name
    return column.to_frame(heading) if is_pandas(column) else pyarrow.table({heading: pyarrow.chunked_array(column)})


def _match_pandas_files(tables: Mapping[str, Table]) -> None:
    """Beside nodes whose index is in an order of its own, the index 0, 1, 2, ... of a Parquet file may hold ids."""
    if "nodes" in tables and tables["nodes"].columns[:1] == [Column("")]:
        for key in _SERIES_HEADINGS:
            if isinstance(table := tables.get(key), parquet.ParquetTable):
                table.keep_index()


def _paths_in(value: Any) -> list[Path]:
    values = value if isinstance(value, list | tuple) else [value]
    return [Path(each) for each in values] if all(isinstance(each, str | os.PathLike) for each in values) else []


def _table_of(key: str, value: Any, role: Role, stage: Stage) -> Table | None:
    """None for an array, and for files that the library reads itself."""
    if frames.is_frame(value):
        return frames.table_of(value, f"the frame of {key}", role, stage)
    paths = _paths_in(value)
    if not any(map(parquet.parts_of, paths)):
        return None
    for path in paths:
        if not parquet.parts_of(path):
            raise Error(f"{path} is missing or not Parquet, as the other parts of {key} are; check the path")
    return parquet.ParquetTable(paths, role, stage.piece_bytes)


def _name_list_columns(tables: Mapping[str, Table], options: dict[str, Any]) -> None:
    """A list column's name stands for all of its columns."""
    lists = {column.name: column.headings for table in tables.values() for column in table.columns if column.width}
    if options.get("label_column") is None:  # Or labels in lists would pass for features.
        options["label_column"] = next((name for name in lists if name.lower() in _LABEL_HEADINGS), None)
    for option in ("label_column", "feature_columns", "edge_feature_columns"):
        if lists and (value := options.get(option)) is not None:
            entries = map(str, value) if isinstance(value, list | tuple) else str(value).split(",")
            options[option] = [each for entry in entries for each in _expanded(entry, lists)]


def _expanded(entry: str, lists: Mapping[str, list[str]]) -> list[str]:
    name, colon, kind = (entry, "", "") if entry in lists else entry.rpartition(":")
    return [heading + colon + kind for heading in lists[name]] if name in lists else [entry]
