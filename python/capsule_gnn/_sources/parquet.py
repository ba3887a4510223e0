"""Parquet files as a table, read batch by batch by whichever pyarrow is installed, with pandas' index and the columns
that folders name."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from .._values import Error
from .stage import announce_left_out
from .table import Column, Role, Table

_UNNAMED_INDEX = "__index_level_0__"


def parts_of(path: Path) -> list[Path]:
    """The file, or a folder's files in the order of their numbers; or none, unless all are Parquet."""
    if not path.is_dir():
        return [path] if _is_parquet(path) else []
    parts = []
    for entry in sorted(entries_of(path), key=_natural_order):
        found = parts_of(entry)
        if not found:
            return []
        parts += found
    return parts


def tables_in(folder: Path) -> dict[str, Path]:
    """Those of a folder with edges.parquet, and perhaps nodes.parquet and the like."""
    names = ("edges", "nodes", "labels", "splits")
    tables = {path.stem: path for path in entries_of(folder) if path.stem in names and parts_of(path)}
    return tables if "edges" in tables else {}


def entries_of(folder: Path) -> list[Path]:
    """Without the markers and checksums that Spark leaves."""
    return [entry for entry in folder.iterdir() if entry.name[0] not in "._"] if folder.is_dir() else []


def _natural_order(path: Path) -> list[Any]:
    return [int(word) if place % 2 else word for place, word in enumerate(re.split(r"([0-9]+)", path.name))]


def _is_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix == ".parquet"


class ParquetTable(Table):
    def __init__(self, paths: Sequence[Path], role: Role, piece_bytes: int) -> None:
        shown = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        self._parts = [_Part(part, path) for path in paths for part in parts_of(path)]
        first = self._parts[0]
        for part in self._parts:
            if part.types.keys() != first.types.keys():
                raise Error(
                    f"{part.path} has the columns {part.listed()}, and {first.path} has "
                    f"{first.listed()}; give the parts of one table the same"
                )
        if role.of_edges and not str(first.types[""]).startswith(("int", "uint")):
            announce_left_out(["the index"], f"{shown}: these have no name")
        has_index = not role.of_edges and not all(part.counts_from_zero for part in self._parts)
        types = {name: self._common_type(name) for name in first.types if name or has_index}
        super().__init__(shown, types, role, piece_bytes)

    def keep_index(self) -> None:
        """That of a file which pandas wrote, although it only counts the rows."""
        if len(self._parts) == 1 and self._parts[0].has_range and Column("") not in self.columns:
            self.columns.insert(0, Column(""))
            self._types[""] = self._parts[0].types[""]

    def outline(self) -> Any:
        """A frame of its index and the columns that are named as ids; or None, if it has neither."""
        import pandas

        names = [column.name for column in self.columns if column.width is None]
        index = next((name for name in self._parts[0].index_names if name in names), None)
        wanted = [name for place, name in enumerate(names) if name == index or self._role.names_ids(name, place)]
        pieces = [
            pandas.DataFrame({name: values.to_pandas() for name, values in zip(wanted, batch, strict=True)})
            for part in (self._parts if wanted else [])
            for batch in part.batches(wanted, 1 << 16)
        ]
        if not pieces:
            return None
        frame = pandas.concat(pieces, ignore_index=True)
        return frame if index is None else frame.set_index(index).rename_axis(index or None)

    def read(self, names: list[str], rows: int) -> Iterator[list[Any]]:
        for part in self._parts:
            for batch in part.batches(names, rows):
                types = (self._types[name] for name in names)
                yield [each if each.type == kind else each.cast(kind) for each, kind in zip(batch, types, strict=True)]

    def _common_type(self, name: str) -> Any:
        """Parts that were written apart may differ. Where no type holds them all, a text does."""
        import pyarrow

        schemas = [pyarrow.schema([(name, kind)]) for kind in dict.fromkeys(part.types[name] for part in self._parts)]
        try:
            return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
        except pyarrow.ArrowException:
            return pyarrow.large_string()


class _Part:
    """One file. Some of its columns may be stored elsewhere: in its folders' names, or as pandas' range of rows."""

    def __init__(self, path: Path, root: Path) -> None:
        import pyarrow

        self.path = path
        with self._open() as file:
            schema = file.schema_arrow
        self._stored = {"" if name == _UNNAMED_INDEX else name: name for name in schema.names}
        folders = (folder.partition("=") for folder in path.relative_to(root).parts[:-1])
        self._constants = {unquote(name): unquote(value) for name, sign, value in folders if sign}
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        self._ranges = {str(index["name"] or ""): index for index in indexes if isinstance(index, dict)}
        unnamed = self._ranges.get("", {"start": 0, "step": 1})
        self.has_range = "" in self._ranges
        self.counts_from_zero = "" not in self._stored and (unnamed["start"], unnamed["step"]) == (0, 1)

        # As in a frame, the index comes first.
        self.index_names = ["", *self._ranges, *(name for name in indexes if name in schema.names)]
        self.types = dict.fromkeys(self.index_names, pyarrow.int64())
        self.types |= {name: schema.field(stored).type for name, stored in self._stored.items()}
        self.types.pop(_UNNAMED_INDEX, None)
        self.types |= {name: pyarrow.string() for name in self._constants if name not in self._stored}

    def listed(self) -> str:
        return ", ".join(name for name in self.types if name)

    def batches(self, names: list[str], rows: int) -> Iterator[list[Any]]:
        import pyarrow

        stored = [self._stored[name] for name in names if name in self._stored]
        first = 0
        try:
            with self._open() as file:
                # One row group at a time, or the reader keeps what it has passed.
                for group in range(file.num_row_groups):
                    for batch in file.iter_batches(rows, [group], stored, use_threads=False):
                        yield [self._column(name, batch, first) for name in names]
                        first += len(batch)
        except (pyarrow.ArrowException, OSError) as error:
            raise self._unreadable(error) from error

    def _column(self, name: str, batch: Any, first_row: int) -> Any:
        import pyarrow

        if name in self._stored:
            return batch.column(self._stored[name])
        if name in self._constants:
            value = self._constants[name]
            return pyarrow.repeat("" if value == "__HIVE_DEFAULT_PARTITION__" else value, len(batch))
        index = self._ranges.get(name, {"start": 0, "step": 1})
        return pyarrow.array(index["start"] + index["step"] * np.arange(first_row, first_row + len(batch)))

    def _open(self) -> Any:
        import pyarrow.parquet

        try:  # Unbuffered, it would read a row group's whole column at once.
            return pyarrow.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False)
        except (pyarrow.ArrowException, OSError) as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> Error:
        return Error(f"cannot read {self.path}: {str(error).strip()}; copy or make it again")
