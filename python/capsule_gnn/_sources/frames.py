"""A pandas DataFrame as a table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._store import has_own_index
from .csv import ALTERED_TEXT, Column, Role, is_list, quoted, ragged, text_of
from .stage import announce_left_out

_CELL_BYTES = 200  # A Python number, its text, and their places in lists.
_FIRST_ROWS = 16  # They tell how long the texts are.
_altered = re.compile(ALTERED_TEXT).search


class FrameTable:
    def __init__(self, frame: Any, shown: str, role: Role) -> None:
        self.shown = shown
        self.columns: list[Column] = []
        self._values: list[Any] = []
        self._rows = len(frame)
        left_out = []
        named = [(str(name), frame.iloc[:, place].array) for place, name in enumerate(frame.columns)]
        for place, (name, values) in enumerate([*_index_columns(frame, role, shown), *named]):
            first: Any = (
                next((cell for cell in values if not _is_gap(cell)), None) if values.dtype.kind in "OSV" else None
            )
            if is_list(first) and not role.of_edges and not role.names_ids(name, place):
                self.columns.append(Column(name, len(np.ravel(first))))
            elif values.dtype.kind not in "mc" and not is_list(first) and not isinstance(first, dict | set | bytes):
                self.columns.append(Column(name))
            elif role.keeps_as_text(name, place, first):
                self.columns.append(Column(name, is_exotic=True))
            else:
                left_out.append(name)
                continue
            self._values.append(values)
        announce_left_out(left_out, f"{shown}: a store has no place for what these columns hold")

    def lines(self, piece_bytes: int) -> Iterator[bytes]:
        cell_bytes = _CELL_BYTES * sum(len(column.headings) for column in self.columns)
        first, count = 0, min(_FIRST_ROWS, piece_bytes // cell_bytes + 1)
        while first < self._rows:
            pairs = zip(self.columns, self._values, strict=True)
            cells = [self._cells(column, values[first : first + count], first) for column, values in pairs]
            lines = ("\n".join(map(",".join, zip(*cells, strict=True))) + "\n").encode(errors="surrogateescape")
            yield lines
            first += count
            count = piece_bytes // (cell_bytes + len(lines) // count) + 1

    def _cells(self, column: Column, values: Any, first_row: int) -> list[str]:
        if column.width is not None:
            return [self._list_cells(column, cell, row) for row, cell in enumerate(values, first_row)]
        if values.dtype.kind in "iuf" and not values.isna().any():
            return list(map(repr, values.to_numpy().tolist()))
        gap = "nan" if values.dtype.kind == "f" else ""
        return [gap if is_gap else _cell(column, cell) for cell, is_gap in zip(values, values.isna(), strict=True)]

    def _list_cells(self, column: Column, cell: Any, row: int) -> str:
        values = [np.nan] * len(column.headings) if _is_gap(cell) else np.ravel(cell).tolist()
        if len(values) != column.width:
            raise ragged(self, column, row, len(values))
        return ",".join("" if value is None else _cell(column, value) for value in values)


def _index_columns(frame: Any, role: Role, shown: str) -> list[tuple[str, Any]]:
    """An index with no name gets an empty heading: the command takes that for ids only if the edges fit it."""
    index = frame.index
    lacks_ends = role.of_edges and len(frame.columns) + sum(name is not None for name in index.names) < 2
    if index.names == [None] and not role.of_edges:
        return [("", index.array)] if has_own_index(frame) else []
    levels, left_out = [], []
    for place, name in enumerate(index.names):
        level = index.get_level_values(place)
        if name is None and not (lacks_ends and has_own_index(frame)):
            left_out += [f"level {place}"] if index.nlevels > 1 or level.dtype.kind not in "iu" else []
        elif name is None or name not in frame.columns:
            levels.append((f"level_{place}" if name is None else str(name), level.array))
    announce_left_out(left_out, f"{shown}: these levels of the index have no name")
    return levels


def _is_gap(cell: Any) -> bool:
    import pandas

    return pandas.isna(cell) is True


def _cell(column: Column, value: Any) -> str:
    if column.is_exotic:
        value = text_of(value)
    if isinstance(value, float | np.floating):
        return repr(float(value))
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        return str(value)
    if isinstance(value, str) and column.altered_text is None and _altered(value):
        column.altered_text = value
    return quoted(str(value))
