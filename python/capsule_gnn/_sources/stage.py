"""The temporary folder that a source is written to, and the names that its files have in messages."""

from __future__ import annotations

import errno
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from .._command import warn
from .._store import Error

_LARGEST_PIECE = 8 << 20  # Larger ones are no faster.


class ImportCall(NamedTuple):
    """How the command is told of the staged files."""

    paths: Sequence[Path] = ()
    flags: Sequence[str] = ()


class Stage:
    def __init__(self, parent: Path, memory: int, options: Mapping[str, Any]) -> None:
        self.options = dict(options)  # A source may add to them.
        self.piece_bytes = min(memory // 8, _LARGEST_PIECE) if memory else _LARGEST_PIECE  # Converting makes copies.
        self.labels: tuple[str, tuple[int, ...]] | None = None  # The type and shape of the source's array of them.
        self._shown: dict[str, str] = {}
        try:
            self.folder = Path(tempfile.mkdtemp(prefix=".capsule-stage-", dir=parent))
        except OSError as error:
            raise Error(f"cannot write in {parent}: {error.strerror}; choose another path, or `scratch`") from error

    def __enter__(self) -> Stage:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Error(
                f"cannot copy the source to {self.folder.parent}: {error.strerror}; make room, or give `scratch`"
            ) from error

    def file(self, name: str, shown: str) -> Path:
        """`shown` is what the user calls the part of the source that it will hold."""
        self._shown[name] = shown
        return self.folder / name

    def reword(self, message: str) -> str:
        def users_name(found: re.Match[str]) -> str:
            name, line = found[1], found[2]
            shown = self._shown.get(name, "the source")
            return f"{shown}, row {row_on_line(self.folder / name, int(line))}" if line else shown

        return re.sub(re.escape(str(self.folder)) + r"(?:/(\w+\.(?:npy|csv))(?:, line (\d+))?)?", users_name, message)


def row_on_line(table: Path, line: int) -> int:
    """Lines count from 1 and rows from 0, below the header. A quoted cell may span lines."""
    row, quotes = -1, 0
    with table.open("rb") as lines:
        for text in islice(lines, line - 1):
            quotes += text.count(b'"')
            row += quotes % 2 == 0
    return row


def announce_left_out(names: Iterable[str], why: str = "a store has no place for these") -> None:
    if listed := ", ".join(names):
        warn(f"{why}, so they are left out: {listed}")
