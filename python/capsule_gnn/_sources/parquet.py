"""Parquet files as a table, read batch by batch. Arrow writes the text too, many times faster than Python would."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from .._store import Error
from .csv import ALTERED_TEXT, Column, Role, ragged, text_of
from .stage import announce_left_out

_CELL_BYTES = 64  # A value as it is read, as a double, and twice as text.
_SAMPLE_ROWS = 16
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


class ParquetTable:
    def __init__(self, paths: Sequence[Path], role: Role) -> None:
        self.shown = str(paths[0]) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
        self._parts = [_Part(part, path) for path in paths for part in parts_of(path)]
        self._role = role
        first = self._parts[0]
        for part in self._parts:
            if part.types.keys() != first.types.keys():
                raise Error(
                    f"{part.path} has the columns {part.listed()}, and {first.path} has "
                    f"{first.listed()}; give the parts of one table the same"
                )
        self.columns: list[Column] = []
        left_out = []
        if role.of_edges and not str(first.types[""]).startswith(("int", "uint")):
            left_out.append("the index, which has no name")
        has_index = not role.of_edges and not all(part.counts_from_zero for part in self._parts)
        for place, name in enumerate(name for name in first.types if name or has_index):
            kind = first.types[name]
            if _is_scalar(kind):
                self.columns.append(Column(name))
            elif _is_list(kind) and _is_scalar(kind.value_type) and not (role.of_edges or role.names_ids(name, place)):
                values = self._first_value(name)
                self.columns.append(Column(name, 1 if values is None else len(values)))
            elif role.keeps_as_text(name, place, self._first_value(name)):
                self.columns.append(Column(name, is_exotic=True))
            else:
                left_out.append(name)
        announce_left_out(left_out, f"{self.shown}: a store has no place for what these columns hold")

    def keep_index(self) -> None:
        """That of a file which pandas wrote, although it only counts the rows."""
        if len(self._parts) == 1 and self._parts[0].has_range and Column("") not in self.columns:
            self.columns.insert(0, Column(""))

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

    def lines(self, piece_bytes: int) -> Iterator[bytes]:
        import pyarrow
        import pyarrow.csv

        names = [column.name for column in self.columns]
        cell_bytes = _CELL_BYTES * sum(len(column.headings) for column in self.columns)
        row = 0
        for part in self._parts:
            sample = next(part.batches(names, _SAMPLE_ROWS), [])
            row_bytes = cell_bytes + 4 * sum(values.nbytes for values in sample) // _SAMPLE_ROWS
            for batch in part.batches(names, piece_bytes // row_bytes + 1):
                pairs = zip(self.columns, batch, strict=True)
                cells = [each for column, values in pairs for each in self._cells(column, values, row)]
                text = pyarrow.BufferOutputStream()
                options = pyarrow.csv.WriteOptions(include_header=False, batch_size=len(batch[0]))
                pyarrow.csv.write_csv(pyarrow.record_batch(cells, names=[""] * len(cells)), text, options)
                yield text.getvalue().to_pybytes()
                row += len(batch[0])
        pyarrow.default_memory_pool().release_unused()  # The command needs the budget next.

    def _first_value(self, name: str) -> Any:
        for part in self._parts:
            for (values,) in part.batches([name], _SAMPLE_ROWS):
                if values.null_count < len(values):
                    return next(cell for cell in values if cell.is_valid).as_py()
        return None

    def _cells(self, column: Column, values: Any, first_row: int) -> list[Any]:
        if column.width is None:
            return [_writable(column, values)]
        import pyarrow
        import pyarrow.compute

        lengths = pyarrow.compute.list_value_length(values).fill_null(column.width).to_numpy()
        for row in np.flatnonzero(lengths != column.width)[:1]:
            raise ragged(self, column, first_row + row, lengths[row])
        flat = values.flatten()  # It passes over the rows that are null.
        is_there = values.is_valid().to_numpy(zero_copy_only=False)
        places = (np.cumsum(is_there) - 1) * column.width + np.arange(column.width)[:, None]
        by_column = flat.take(pyarrow.array(places.ravel(), mask=np.tile(~is_there, column.width)))
        by_column = _writable(column, by_column)
        return [by_column.slice(place * len(values), len(values)) for place in range(column.width)]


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


def _is_list(kind: Any) -> bool:
    from pyarrow import types

    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def _is_scalar(kind: Any) -> bool:
    from pyarrow import types

    if types.is_dictionary(kind):
        return _is_scalar(kind.value_type)
    numbers = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in (*numbers, _is_text, types.is_date, types.is_timestamp, types.is_null))


def _writable(column: Column, values: Any) -> Any:
    import pyarrow
    import pyarrow.compute

    if column.is_exotic or not _is_scalar(values.type):  # Another part may have another type.
        values = pyarrow.array([None if cell is None else text_of(cell) for cell in values.to_pylist()], "string")
    if pyarrow.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pyarrow.types.is_floating(values.type):
        return values.cast(pyarrow.float64()).fill_null(np.nan)
    if _is_text(values.type):
        values = values.cast(pyarrow.string())
        if column.altered_text is None:
            altered = values.filter(pyarrow.compute.match_substring_regex(values, ALTERED_TEXT))
            column.altered_text = altered[0].as_py() if len(altered) else None
    return values
