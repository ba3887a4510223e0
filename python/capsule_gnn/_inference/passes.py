"""Runs the stages over all nodes, one after the other, and divides the budget.

The chunk being computed takes a sixth, or up to a quarter if one node needs that, and malloc may keep as much again.
An eighth is for windows on files and for small things. The rest holds rows: whole tables, or else a batch's sources.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx import GraphModule

from .._sources import npy
from .._store import Store
from .._values import Error, warn
from . import gather
from .chunks import Chunk, ChunkReader
from .heap import HeapTrimmer
from .layers import flatten
from .modes import EvalMode
from .probe import Stage, plan_stages, run_steps
from .tables import Features, FileTable, MemoryTable, Rows, RowType, Table
from .traced import layers_of
from .typed import TypedLayers

MIB = 1 << 20
LEAST_MEMORY = 2 * MIB
CPU_CHUNK_BYTES = 32 * MIB  # Larger ones fall out of the caches, and malloc maps their tensors afresh each time.


def run(
    store: Store, given: Any, memory: int, device: Any, edge_weight: bool | None, out: Path | None, scratch: Path
) -> Any:
    layers = list(flatten(given))
    if not layers:
        raise Error("layers is empty; give a model, or a list of modules and functions")
    if isinstance(given, torch.nn.ModuleList) and len(layers) > 1:
        warn(
            "a ModuleList's layers are run with nothing between them; if forward() does more, give a list with that too"
        )
    weighted = bool(edge_weight)
    with EvalMode() as modes, torch.no_grad(), ExitStack() as cleanup:
        for layer in layers:
            modes.add(layer)
        device = modes.device() if device is None else torch.device(device)
        typed = TypedLayers(store._types) if store._types else None
        if typed:
            layers = [
                part for each in layers for part in (layers_of(each) if isinstance(each, GraphModule) else [each])
            ]
        with modes.watching_calls():
            stages = plan_stages(
                layers,
                lambda graph: torch.from_numpy(_trial_rows(store, graph)).to(device),
                typed,
                weighted,
                edge_weight is None and store.weighted,
            )
        rows = _Passes(store, stages, memory, device, weighted, scratch, cleanup).run(out)
        return typed.split(rows) if typed else rows


def _trial_rows(store: Store, graph: Chunk) -> NDArray[np.float32]:
    """Rows from all over the store, each of its node's type."""
    if store._types is None or graph.ranges is None:
        return store.features(np.linspace(0, store.num_nodes - 1, graph.size).astype(np.int64))
    firsts, counts = np.array([(kind.first, kind.count) for kind in store._types.kinds]).T
    types, places = graph.ranges.locate(graph.targets)
    return Features(store, MIB).at(firsts[types] + places * counts[types] // np.bincount(types)[types])


class _Passes:
    def __init__(
        self,
        store: Store,
        stages: Sequence[Stage],
        memory: int,
        device: torch.device,
        weighted: bool,
        scratch: Path,
        cleanup: ExitStack,
    ) -> None:
        self._store = store
        self._stages = stages
        self._device = device
        self._scratch = scratch
        self._cleanup = cleanup
        self._window_bytes = min(max(memory, LEAST_MEMORY) // 32, 8 * MIB)
        self._reader = ChunkReader(store, weighted, self._window_bytes)

        node, in_degree = self._reader.busiest_node()
        node_bytes = max(stage.cost.of_node(in_degree) for stage in stages)
        needed = max(4 * node_bytes, LEAST_MEMORY)
        if memory < needed:
            whom = f"node {node}, which has {in_degree} incoming edges" if needed > LEAST_MEMORY else "inference"
            raise Error(f"a budget of {memory} bytes is too small for {whom}; give memory='{-(-needed // MIB)}MiB'")
        usual_bytes = min(memory // 6, CPU_CHUNK_BYTES) if device.type == "cpu" else memory // 6
        self._chunk_bytes = max(usual_bytes, node_bytes)
        self._rows_bytes = memory * 7 // 8 - 2 * self._chunk_bytes

    def run(self, out: Path | None) -> NDArray[Any]:
        result = self._draft(self._stages[-1].output, out) if out else None
        if any(step.needs_out_degrees for stage in self._stages for step in stage.steps):
            degrees = self._table(RowType((), np.dtype(np.float32)), self._window_bytes)
            self._reader.count_out_degrees(degrees, self._chunk_bytes)

        rows: Rows = Features(self._store, self._window_bytes)
        for stage in self._stages[:-1]:
            rows = self._pass(stage, rows, None)
        result = self._pass(self._stages[-1], rows, result)
        if out is None:
            return result.as_array()
        result.close()
        _draft_of(out).replace(out)
        return np.load(out, mmap_mode="r+")

    def _pass(self, stage: Stage, rows: Rows, table: Table | None) -> Table:
        heap = HeapTrimmer(self._chunk_bytes)
        heap.trim_if_grown()
        chunks = self._reader.chunks(stage.cost, self._chunk_bytes)
        spare = self._rows_bytes - self._bytes_of(rows.row)
        if not stage.steps[0].is_hop:
            table = table or self._table(stage.output, spare if isinstance(rows, MemoryTable) else self._rows_bytes)
            fed = gather.target_rows(chunks, rows)
        elif spare >= 0:
            table = table or self._table(stage.output, spare)
            fed = gather.rows_from_memory(chunks, rows, self._store.num_nodes, self._window_bytes)
        else:
            table = table or self._table(stage.output, self._rows_bytes // 8)
            held = self._bytes_of(table.row) if isinstance(table, MemoryTable) else 0
            fed = gather.rows_in_batches(chunks, rows, self._rows_bytes - held)

        for chunk, x in fed:
            found = run_steps(stage.steps, torch.from_numpy(x).to(self._device), chunk).cpu().numpy()
            expected = (chunk.size, *stage.output.shape)
            if found.shape != expected or found.dtype != stage.output.dtype:
                raise Error(
                    f"the layers gave {found.dtype} {found.shape} for a chunk, and not {stage.output.dtype} "
                    f"{expected}; give layers whose rows have one type and shape, whatever the nodes"
                )
            table.write(chunk.first, found)
            del x, found  # Before the next chunk's rows are brought.
            heap.trim_if_grown()
        if isinstance(rows, Table):
            rows.close()
        return table

    def _bytes_of(self, row: RowType) -> int:
        return row.bytes * self._store.num_nodes

    def _table(self, row: RowType, room: int) -> Table:
        if self._bytes_of(row) <= room:
            return MemoryTable(row, self._store.num_nodes)
        with self._explaining_failure(row, self._scratch, "scratch"):
            # It has no name, so not even a kill leaves it behind.
            file = self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
            return FileTable(row, self._store.num_nodes, file, self._window_bytes)

    def _draft(self, row: RowType, out: Path) -> Table:
        shape = (self._store.num_nodes, *row.shape)
        with self._explaining_failure(row, out.parent, "out"):
            file = self._cleanup.enter_context(_draft_of(out).open("w+b"))
            self._cleanup.callback(_draft_of(out).unlink, missing_ok=True)
            file.write(npy.header_of(row.dtype, shape))
            return FileTable(row, self._store.num_nodes, file, self._window_bytes)

    @contextmanager
    def _explaining_failure(self, row: RowType, folder: Path, argument: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot write {self._bytes_of(row)} bytes in {folder} ({error.strerror})"
            raise Error(f"{cause}; give {argument}= a place with room for them") from error


def _draft_of(out: Path) -> Path:
    return out.with_name(f".{out.name}.{os.getpid()}.draft")
