"""A row for each node: the store's features, or a layer's output in memory or in a file."""

from __future__ import annotations

import math
import mmap
import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .._store import Store


@dataclass(frozen=True)
class RowType:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def allocate(self, count: int) -> NDArray[Any]:
        """In pages of its own, which go back to the system when it is dropped; malloc might keep them."""
        pages = mmap.mmap(-1, max(count * self.bytes, 1), flags=mmap.MAP_PRIVATE)
        return np.ndarray((count, *self.shape), self.dtype, pages)


def take(rows: NDArray[Any], places: NDArray[Any], into: NDArray[Any] | None = None) -> NDArray[Any]:
    return np.take(rows, places, axis=0, out=into, mode="clip")  # The default mode would copy `into`.


class Rows(ABC):
    row: RowType

    @abstractmethod
    def read(self, first: int, count: int) -> NDArray[Any]: ...

    @abstractmethod
    def gather(self, nodes: NDArray[np.uint32], into: NDArray[Any]) -> None:
        """`nodes` ascend. It takes one window of memory beside `into`."""


class Table(Rows):
    @abstractmethod
    def write(self, first: int, rows: NDArray[Any]) -> None: ...

    @abstractmethod
    def as_array(self) -> NDArray[Any]: ...

    @abstractmethod
    def close(self) -> None: ...


class Features(Rows):
    def __init__(self, store: Store, window_bytes: int) -> None:
        self.row = RowType((store.num_features,), np.dtype(np.float32))  # Those of a narrower type are padded.
        self._store = store
        self._window_rows = max(window_bytes // (self.row.bytes + 16), 1)

    def read(self, first: int, count: int) -> NDArray[Any]:
        return self.at(np.arange(first, first + count))

    def gather(self, nodes: NDArray[np.uint32], into: NDArray[Any]) -> None:
        for done in range(0, len(nodes), self._window_rows):
            window = slice(done, done + self._window_rows)
            into[window] = self.at(nodes[window])

    def at(self, nodes: NDArray[Any]) -> NDArray[np.float32]:
        if self._store._types is None:
            return self._store.features(nodes)
        rows = np.zeros((len(nodes), *self.row.shape), np.float32)
        for kind in self._store._types.kinds:
            own = np.flatnonzero((nodes >= kind.first) & (nodes < kind.first + kind.count))
            rows[own, : kind.width] = self._store[kind.name].features(nodes[own] - kind.first)
        return rows


class MemoryTable(Table):
    def __init__(self, row: RowType, count: int) -> None:
        self.row = row
        self._rows = row.allocate(count)

    def read(self, first: int, count: int) -> NDArray[Any]:
        return self._rows[first : first + count].copy()

    def gather(self, nodes: NDArray[np.uint32], into: NDArray[Any]) -> None:
        take(self._rows, nodes, into)

    def write(self, first: int, rows: NDArray[Any]) -> None:
        self._rows[first : first + len(rows)] = rows

    def as_array(self) -> NDArray[Any]:
        return self._rows

    def close(self) -> None:
        self._rows = np.empty(0)


class FileTable(Table):
    """Its rows follow what `file` already holds. Mapped pages count as resident, so one window is mapped at a time."""

    def __init__(self, row: RowType, count: int, file: IO[bytes], window_bytes: int) -> None:
        self.row = row
        self._count = count
        self._file = file
        self._start = file.tell()
        self._window_rows = max(window_bytes // (row.bytes + 16), 1)
        os.posix_fallocate(file.fileno(), self._start, count * row.bytes)  # A full disk shows before the work.

    def read(self, first: int, count: int) -> NDArray[Any]:
        return self._map(first, count, mmap.MADV_WILLNEED).copy()

    def gather(self, nodes: NDArray[np.uint32], into: NDArray[Any]) -> None:
        done = 0
        while done < len(nodes):
            first = int(nodes[done])
            end = int(np.searchsorted(nodes, np.uint32(min(first + self._window_rows, self._count))))
            count = int(nodes[end - 1]) + 1 - first
            # Reading 16 KiB in vain costs about as much as a request of its own.
            dense = count * self.row.bytes <= (end - done) * (self.row.bytes + (16 << 10))
            advice = mmap.MADV_WILLNEED if dense else mmap.MADV_RANDOM
            take(self._map(first, count, advice), nodes[done:end] - nodes[done], into[done:end])
            done = end

    def write(self, first: int, rows: NDArray[Any]) -> None:
        self._file.seek(self._start + first * self.row.bytes)
        self._file.write(np.ascontiguousarray(rows).data)
        self._file.flush()

    def as_array(self) -> NDArray[Any]:
        return np.memmap(self._file, self.row.dtype, "r+", self._start, (self._count, *self.row.shape))

    def close(self) -> None:
        self._file.close()

    def _map(self, first: int, count: int, advice: int) -> NDArray[Any]:
        begin = self._start + first * self.row.bytes
        lead = begin % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(self._file.fileno(), lead + count * self.row.bytes, prot=mmap.PROT_READ, offset=begin - lead)
        pages.madvise(advice)
        return np.ndarray((count, *self.row.shape), self.row.dtype, pages, lead)
