"""A graph in tables. Frames and Parquet are staged as CSV, and the command works out what their columns are for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._store import Error, is_instance
from . import csv, npy, parquet
from .frames import FrameTable
from .stage import ImportCall, Stage, announce_left_out

_FLAGS = {"edges": "--edges", "nodes": "--features", "labels": "--labels", "splits": "--splits"}
_LABEL_HEADINGS = ("label", "labels", "class", "target", "y")


def are_tables(source: Mapping[str, Any]) -> bool:
    return isinstance(source, dict) and any(_is_frame(source.get(key)) or _paths_in(source.get(key)) for key in _FLAGS)


def stage_edge_table(edges: Any, stage: Stage) -> ImportCall:
    return stage_tables({"edges": edges}, stage)


def stage_parquet_folder(folder: Any, stage: Stage) -> ImportCall:
    found = parquet.tables_in(Path(folder))
    others = (entry.name for entry in parquet.entries_of(Path(folder)) if entry not in found.values())
    announce_left_out(others, f"{folder}: these are not Parquet named edges, nodes, labels or splits")
    return stage_tables(found, stage)


def stage_tables(source: Mapping[str, Any], stage: Stage) -> ImportCall:
    given = {key: value for key, value in source.items() if value is not None}
    if "edges" not in given or not given.keys() <= _FLAGS.keys():
        raise Error(
            f"the source has the keys {', '.join(map(str, given))}; "
            "give the table 'edges', and any of 'nodes', 'labels' and 'splits'"
        )
    tables = {key: table for key, value in given.items() if (table := _table_of(key, value))}
    if tables:
        _settle_dialect({key: value for key, value in given.items() if key not in tables}, stage)
        _name_list_columns(tables, stage.options)

    flags = []
    for key, value in given.items():
        if key in tables:
            paths = [stage.file(f"{key}.csv", tables[key].shown)]
            csv.write(paths[0], tables[key], stage.piece_bytes)
        elif not (paths := _paths_in(value)):
            paths = [stage.file(f"{key}.npy", f"source[{key!r}]")]
            npy.save(paths[0], npy.as_array(value, f"source[{key!r}]"), stage.piece_bytes)
        flags += [f"{_FLAGS[key]}={path.absolute()}" for path in paths]
    return ImportCall(flags=flags)


def _is_frame(value: Any) -> bool:
    return is_instance(value, "pandas", "DataFrame")


def _paths_in(value: Any) -> list[Path]:
    values = value if isinstance(value, list | tuple) else [value]
    return [Path(each) for each in values] if all(isinstance(each, str | os.PathLike) for each in values) else []


def _table_of(key: str, value: Any) -> csv.Table | None:
    """None for an array, and for files that the command reads itself."""
    if _is_frame(value):
        return FrameTable(value, f"the frame of {key}", of_edges=key == "edges")
    paths = _paths_in(value)
    if not any(map(parquet.parts_of, paths)):
        return None
    for path in paths:
        if not parquet.parts_of(path):
            raise Error(f"{path} is missing or not Parquet, as the other parts of {key} are; check the path")
    return parquet.ParquetTable(paths, of_edges=key == "edges")


def _settle_dialect(others: Mapping[str, Any], stage: Stage) -> None:
    """The command takes one dialect for all its tables, so a user's text cannot stand beside ours."""
    for value in others.values():
        for path in _paths_in(value):
            if path.exists() and path.suffix not in (".npy", ".npz", ".json", ".mtx"):
                raise Error(f"{path} cannot be read beside frames or Parquet; give all the tables as text, or none")
    for name in (*csv.DIALECT, "no_header"):
        if stage.options.get(name) is not None:
            raise TypeError(f"{name!r} is an option for text files; leave it out for frames and Parquet")
    stage.options |= csv.DIALECT


def _name_list_columns(tables: Mapping[str, csv.Table], options: dict[str, Any]) -> None:
    """A list column's name stands for all of its columns."""
    lists = {column.name: column.headings for table in tables.values() for column in table.columns if column.width}
    if options.get("label_column") is None:  # Or labels in lists would pass for features.
        options["label_column"] = next((name for name in lists if name.lower() in _LABEL_HEADINGS), None)
    for option in ("label_column", "feature_columns"):
        if lists and (value := options.get(option)) is not None:
            entries = map(str, value) if isinstance(value, list | tuple) else str(value).split(",")
            options[option] = [each for entry in entries for each in _expanded(entry, lists)]


def _expanded(entry: str, lists: Mapping[str, list[str]]) -> list[str]:
    name, colon, kind = (entry, "", "") if entry in lists else entry.rpartition(":")
    return [heading + colon + kind for heading in lists[name]] if name in lists else [entry]
