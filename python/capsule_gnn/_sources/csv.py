"""The CSV that frames and Parquet are staged as.

Every text is quoted. A float is written with all the digits of a double: the command reads doubles, and the shortest
digits of a float32 would be rounded twice. A list column `x` becomes the columns `x_0`, `x_1`, ...
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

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


@dataclass
class Column:
    name: str
    width: int | None = None  # Of a column of lists.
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
