"""The CSV that frames and Parquet are staged as.

Every text is quoted. A float is written with all the digits of a double: the command reads doubles, and the shortest
digits of a float32 would be rounded twice. A list column `x` becomes the columns `x_0`, `x_1`, ... An id may
be of any type, and becomes a text.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

from .._command import warn
from .._store import Error
from .stage import row_on_line

# The options that settle how it was written.
DIALECT = {"header": True, "separator": "comma", "decimal": "point"}

# Texts that the command does not keep as they are: it drops blanks round them, and 7.0 is the id 7. Both Python and
# Arrow read this pattern.
_BLANK = "[\\x00-\\x20\xa0]"
ALTERED_TEXT = f"^{_BLANK}|{_BLANK}$|^[0-9]+[.,](0|00|0000+)$|^[0-9][0-9.,]*[eE]\\+[0-9]+$"

_EMPTY_ROW = re.compile(rb'\n(?:"")?(?:,(?:"")?)*(?=\n)')

_ID_HEADING = re.compile(r"id|node|nid|vertex|(node|vertex)[_ ]?(id|idx|index)", re.IGNORECASE)
_END_HEADING = re.compile(
    r"(source|src|from|start|head|target|dst|dest|destination|to|end|tail|u|v)(_?node)?(_?id)?", re.IGNORECASE
)
_LONGEST_BINARY_ID = 64


@dataclass(frozen=True)
class Role:
    """What a table is for, which decides what becomes of a column that is no number, text or date."""

    of_edges: bool
    named_as_ids: Collection[str]  # By the options.

    def names_ids(self, name: str, place: int) -> bool:
        if self.of_edges:
            return place < 2 or name in self.named_as_ids or bool(_END_HEADING.fullmatch(name))
        return name in ("", *self.named_as_ids) or bool(_ID_HEADING.fullmatch(name))

    def keeps_as_text(self, name: str, place: int, first: Any) -> bool:
        """Any column that may hold ids. Were it left out, the command would take another for them."""
        if self.names_ids(name, place):
            return True
        if isinstance(first, bytes):
            return self.of_edges or len(first) <= _LONGEST_BINARY_ID or _is_text(first)
        return self.of_edges and not (isinstance(first, dict | set) or is_list(first))


@dataclass
class Column:
    name: str
    width: int | None = None  # Of a column of lists.
    is_exotic: bool = False  # Its values are written by `text_of`.
    altered_text: str | None = None  # The first that was met.

    @property
    def headings(self) -> list[str]:
        return [self.name] if self.width is None else [f"{self.name}_{place}" for place in range(self.width)]


class Table(Protocol):
    shown: str
    columns: list[Column]

    def lines(self, piece_bytes: int) -> Iterator[bytes]:
        """Some whole rows at a time."""


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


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


def ragged(table: Table, column: Column, row: int, length: int) -> Error:
    return Error(
        f"{table.shown}, row {row}: column {column.name!r} has a list of {length}, and earlier rows of {column.width}; "
        "give them all one length"
    )


def write(path: Path, table: Table, piece_bytes: int) -> None:
    if not table.columns:
        raise Error(f"{table.shown} has no column that can be read; give numbers, texts or dates")
    with path.open("wb") as file:
        header = ",".join(quoted(heading) for column in table.columns for heading in column.headings)
        file.write(header.encode() + b"\n")
        lines_before = header.count("\n") + 1
        for lines in table.lines(piece_bytes):
            file.write(lines)
            if (place := _empty_row_in(lines)) is not None:
                file.flush()
                row = row_on_line(path, lines_before + lines.count(b"\n", 0, place) + 1)
                raise Error(f"{table.shown}, row {row}: every cell is empty; fill it in, or remove the row")
            lines_before += lines.count(b"\n")
    for column in table.columns:
        if column.altered_text is not None:
            warn(
                f"{table.shown}, column {column.name!r}: texts such as {column.altered_text!r} are not kept as they "
                "are, since blanks round a text are dropped, and '7.0' is read as 7"
            )


def _empty_row_in(lines: bytes) -> int | None:
    """The command passes over one, and would match the later rows to the wrong nodes."""
    quotes = counted = 0
    for found in _EMPTY_ROW.finditer(b"\n" + lines):
        quotes, counted = quotes + lines.count(b'"', counted, found.start()), found.start()
        if quotes % 2 == 0:
            return found.start()
    return None
