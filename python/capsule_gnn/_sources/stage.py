"""What the library is given of a source: arrays as files in a temporary folder, and tables as Arrow streams under
paths there. Messages call each by the user's name for it."""

from __future__ import annotations

import errno
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._values import Error, warn

_LARGEST_PIECE = 8 << 20  # Larger ones are no faster.


class ImportCall(NamedTuple):
    """How the command is told of what is staged."""

    paths: Sequence[Path] = ()
    flags: Sequence[str] = ()


class Stream(ABC):
    """A table that can be read any number of times."""

    def __init__(self) -> None:
        self.failure: BaseException | None = None  # Arrow passes on only its text.

    @abstractmethod
    def fields(self) -> list[tuple[str, Any]]:
        """Each column's name and Arrow type."""

    @abstractmethod
    def pieces(self) -> Iterator[list[Any]]:
        """Some rows of each column at a time."""

    def finish(self) -> None:  # noqa: B027
        """Says what there is to say, once the library has read it."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow

        schema = pyarrow.schema(self.fields())

        def batches() -> Iterator[Any]:
            try:
                for columns in self.pieces():
                    yield pyarrow.record_batch(columns, schema=schema)
            except Exception as error:
                self.failure = error
                raise

        return pyarrow.RecordBatchReader.from_batches(schema, batches()).__arrow_c_stream__()


class Stage:
    def __init__(self, parent: Path, memory: int, options: Mapping[str, Any], time_attr: str | bool = True) -> None:
        self.options = dict(options)  # A source may add to them.
        self.time_attr = time_attr
        self.piece_bytes = min(memory // 8, _LARGEST_PIECE) if memory else _LARGEST_PIECE  # Converting makes copies.
        self.labels: tuple[str, tuple[int, ...]] | None = None  # The type and shape of the source's array of them.
        self.tables: dict[Path, Stream] = {}
        self._shown: dict[str, str] = {}
        try:
            self.folder = Path(tempfile.mkdtemp(prefix=".capsule-stage-", dir=parent))
        except OSError as error:
            raise Error(f"cannot write in {parent}: {error.strerror}; choose another path, or `scratch`") from error

    def __enter__(self) -> Stage:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        for table in self.tables.values():
            if table.failure is not None and isinstance(error, Error):
                raise table.failure from None
            if error is None:
                table.finish()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise Error(
                f"cannot copy the source to {self.folder.parent}: {error.strerror}; make room, or give `scratch`"
            ) from error

    def file(self, name: str, shown: str) -> Path:
        """`shown` is what the user calls the part of the source that it will hold."""
        self._shown[name] = shown
        return self.folder / name

    def new_file(self, ending: str, shown: str) -> Path:
        return self.file(f"part{len(self._shown)}{ending}", shown)

    def stream(self, table: Stream, shown: str) -> Path:
        self.tables[path := self.new_file("", shown)] = table
        return path

    def reword(self, message: str) -> str:
        staged = re.escape(str(self.folder)) + r"(?:/(\w+(?:\.np[yz])?)(?:\.toml(?:, line \d+)?)?)?"
        return re.sub(staged, lambda found: self._shown.get(found[1], "the source"), message)


def announce_left_out(names: Iterable[str], why: str = "a store has no place for these") -> None:
    if listed := ", ".join(names):
        warn(f"{why}, so they are left out: {listed}")
