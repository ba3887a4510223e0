"""A table that the library reads as Arrow streams, a new one for each reading.

Numbers, texts and dates pass as they are. An id may be of any other type, and becomes a text. A column of lists `x`
becomes the columns `x_0`, `x_1`, ..., unless it is in a schema.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from .._values import Error, warn
from .stage import Stream, announce_left_out

# Texts that the library does not keep as they are: it drops blanks round them, and 7.0 is the id 7.
_BLANK = "[\\x00-\\x20\xa0]"
_ALTERED_TEXT = f"^{_BLANK}|{_BLANK}$|^[0-9]+[.,](0|00|0000+)$|^[0-9][0-9.,]*[eE]\\+[0-9]+$"

_ID_HEADING = re.compile(r"id|node|nid|vertex|(node|vertex)[_ ]?(id|idx|index)", re.IGNORECASE)
_END_HEADING = re.compile(
    r"(source|src|from|start|head|target|dst|dest|destination|to|end|tail|u|v)(_?node)?(_?id)?", re.IGNORECASE
)
_LONGEST_BINARY_ID = 64
_CELL_BYTES = 32  # A value, and its copies on the way.
_FEWEST_ROWS = 16


@dataclass(frozen=True)
class Role:
    """What a table is for, which decides what becomes of a column that is no number, text or date."""

    of_edges: bool
    named_as_ids: Collection[str]  # By the options or the schema.
    in_schema: bool = False

    def names_ids(self, name: str, place: int) -> bool:
        if self.in_schema:
            return name in self.named_as_ids or name == "id"
        if self.of_edges:
            return place < 2 or name in self.named_as_ids or bool(_END_HEADING.fullmatch(name))
        return name in ("", *self.named_as_ids) or bool(_ID_HEADING.fullmatch(name))

    def keeps_as_text(self, name: str, place: int, first: Any) -> bool:
        """Any column that may hold ids. Were it left out, the library would take another for them."""
        if self.names_ids(name, place):
            return True
        if isinstance(first, bytes):
            return self.of_edges or len(first) <= _LONGEST_BINARY_ID or _is_text(first)
        return self.of_edges and not (isinstance(first, dict | set) or is_list(first))


@dataclass
class Column:
    name: str
    width: int | None = None  # Of a column of lists that is spread out.
    is_exotic: bool = False  # Its values become texts, by `text_of`.

    @property
    def headings(self) -> list[str]:
        return [self.name] if self.width is None else [f"{self.name}_{place}" for place in range(self.width)]


class Table(Stream, ABC):
    def __init__(self, shown: str, types: Mapping[str, Any], role: Role, piece_bytes: int) -> None:
        """`types` has each column's Arrow type."""
        super().__init__()
        self.shown = shown
        self.columns: list[Column] = []
        self._types = dict(types)
        self._role = role
        self._piece_bytes = piece_bytes
        self._altered: set[str] = set()
        self._is_checked = False
        left_out = []
        for place, (name, kind) in enumerate(types.items()):
            has_lists = _is_list(kind) and _is_scalar(kind.value_type) and not role.names_ids(name, place)
            if _is_scalar(kind) or (has_lists and role.in_schema):
                self.columns.append(Column(name))
            elif has_lists and not role.of_edges:
                values = self._first_value(name)
                self.columns.append(Column(name, 1 if values is None else len(values)))
            elif role.keeps_as_text(name, place, self._first_value(name)):
                self.columns.append(Column(name, is_exotic=True))
            else:
                left_out.append(name)
        announce_left_out(left_out, f"{shown}: a store has no place for what these columns hold")
        if not self.columns:
            raise Error(f"{shown} has no column that can be read; give numbers, texts or dates")

    @abstractmethod
    def read(self, names: list[str], rows: int) -> Iterator[list[Any]]:
        """Those columns, in pieces of at most so many rows."""

    def fields(self) -> list[tuple[str, Any]]:
        import pyarrow

        def type_of(column: Column) -> Any:
            kind = self._types[column.name]
            return pyarrow.large_string() if column.is_exotic else kind if column.width is None else kind.value_type

        return [(heading, type_of(column)) for column in self.columns for heading in column.headings]

    def pieces(self) -> Iterator[list[Any]]:
        names = [column.name for column in self.columns]
        sample = next(self.read(names, _FEWEST_ROWS), [])
        row_bytes = (
            _CELL_BYTES * len(self.fields()) + sum(len(str(values.to_pylist())) for values in sample) // _FEWEST_ROWS
        )
        row = 0
        for piece in self.read(names, self._piece_bytes // row_bytes + 1):
            pairs = zip(self.columns, piece, strict=True)
            yield [each for column, values in pairs for each in self._cells(column, values, row)]
            row += len(piece[0])
        self._is_checked = True

    def finish(self) -> None:
        for name in sorted(self._altered):
            warn(
                f"{self.shown}, column {name!r}: some texts are not kept as they are, since blanks round a text are "
                "dropped, and '7.0' is read as 7"
            )

    def _first_value(self, name: str) -> Any:
        for (values,) in self.read([name], 64 * _FEWEST_ROWS):
            if values.null_count < len(values):
                return values.drop_null()[0].as_py()
        return None

    def _cells(self, column: Column, values: Any, first_row: int) -> list[Any]:
        import pyarrow
        import pyarrow.compute

        if column.is_exotic:
            texts = [None if cell is None else text_of(cell) for cell in values.to_pylist()]
            return [pyarrow.array(texts, pyarrow.large_string())]
        if column.width is None:
            if not self._is_checked and column.name not in self._altered and _has_altered_text(values):
                self._altered.add(column.name)
            return [values]
        lengths = pyarrow.compute.list_value_length(values).fill_null(column.width).to_numpy()
        for row in np.flatnonzero(lengths != column.width)[:1]:
            raise Error(
                f"{self.shown}, row {first_row + row + 1}: column {column.name!r} has a list of {lengths[row]}, and "
                f"earlier rows of {column.width}; give them all one length"
            )
        is_there = values.is_valid().to_numpy(zero_copy_only=False)
        places = (np.cumsum(is_there) - 1) * column.width + np.arange(column.width)[:, None]
        # flatten() passes over the rows that are null.
        by_column = values.flatten().take(pyarrow.array(places.ravel(), mask=np.tile(~is_there, column.width)))
        return [by_column.slice(place * len(values), len(values)) for place in range(column.width)]


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (hasattr(value, "tolist") and getattr(value, "ndim", 0) > 0)


def text_of(value: Any) -> str:
    """The same whether pandas or Arrow has read it. Bytes are the text that they spell, or else hexadecimal."""
    if isinstance(value, bytes | bytearray):
        return value.decode() if _is_text(value) else f"0x{value.hex()}"
    if is_list(value):
        return f"({', '.join(map(text_of, value if isinstance(value, list | tuple) else value.tolist()))})"
    if isinstance(value, dict):
        return text_of([value[key] for key in sorted(value, key=str)])
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    return str(value)


def _is_text(value: bytes | bytearray) -> bool:
    text = value.decode(errors="surrogateescape")
    return text.isprintable() and text == text.strip()


def _is_list(kind: Any) -> bool:
    from pyarrow import types

    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _holds_texts(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def _is_scalar(kind: Any) -> bool:
    from pyarrow import types

    if types.is_dictionary(kind):
        return _is_scalar(kind.value_type)
    numbers = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in (*numbers, _holds_texts, types.is_date, types.is_timestamp, types.is_null))


def _has_altered_text(values: Any) -> bool:
    import pyarrow
    import pyarrow.compute

    if not _holds_texts(values.type.value_type if pyarrow.types.is_dictionary(values.type) else values.type):
        return False
    if pyarrow.types.is_dictionary(values.type):
        values = pyarrow.DictionaryArray.from_arrays(values.indices.unique(), values.dictionary.cast("large_string"))
    return bool(pyarrow.compute.match_substring_regex(values.cast("large_string"), _ALTERED_TEXT).true_count)
