"""Brings each chunk the rows of its nodes.

A chunk is small, since its messages take room, yet its sources lie all over the table. So a table that fits is read
once, and any other once for a batch: as many chunks as have their distinct rows fit together.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .chunks import Chunk
from .tables import MemoryTable, Rows, take

Fed = Iterator[tuple[Chunk, NDArray[Any]]]

BYTES_PER_INDEX = 16


def target_rows(chunks: Iterable[Chunk], table: Rows) -> Fed:
    return ((chunk, table.read(chunk.first, chunk.size)) for chunk in chunks)


def rows_from_memory(chunks: Iterable[Chunk], table: Rows, num_nodes: int, window_bytes: int) -> Fed:
    if isinstance(table, MemoryTable):
        rows = table.as_array()
    else:
        rows = table.row.allocate(num_nodes)
        step = max(window_bytes // (table.row.bytes + BYTES_PER_INDEX), 1)
        for first in range(0, num_nodes, step):
            rows[first : first + step] = table.read(first, min(step, num_nodes - first))
    return ((chunk, take(rows, chunk.nodes)) for chunk in chunks)


def rows_in_batches(chunks: Iterable[Chunk], table: Rows, memory: int) -> Fed:
    edge_bytes = max(memory // 8, memory * BYTES_PER_INDEX // (BYTES_PER_INDEX + table.row.bytes))
    rows = table.row.allocate((memory - edge_bytes) // (table.row.bytes + BYTES_PER_INDEX))
    for batch, nodes in _batches(chunks, len(rows), edge_bytes):
        table.gather(nodes, rows[: len(nodes)])
        while batch:
            chunk = batch.pop(0)
            yield chunk, take(rows, np.searchsorted(nodes, chunk.nodes))


def _batches(
    chunks: Iterable[Chunk], most_nodes: int, most_edge_bytes: int
) -> Iterator[tuple[list[Chunk], NDArray[np.uint32]]]:
    """Each with the nodes that it needs, ascending."""
    batch: list[Chunk] = []
    nodes = np.empty(0, np.uint32)
    edge_bytes = 0
    for chunk in chunks:
        joined = _union(nodes, chunk.nodes)
        edge_bytes += chunk.held_bytes
        if batch and (len(joined) > most_nodes or edge_bytes > most_edge_bytes):
            yield batch, nodes
            batch, joined, edge_bytes = [], np.sort(chunk.nodes), chunk.held_bytes
        batch.append(chunk)
        nodes = joined
    yield batch, nodes


def _union(left: NDArray[np.uint32], right: NDArray[np.uint32]) -> NDArray[np.uint32]:
    both = np.concatenate([left, right])
    both.sort(kind="stable")  # Merges the few ascending runs in linear time.
    return both[np.append(True, both[1:] != both[:-1])]
