"""The native trainer: `capsule train` and `capsule predict`, with their files read back as arrays."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _command
from ._sources.csv import quoted
from ._store import Error, Store, as_numpy, has_own_index

_StoreLike = Store | str | os.PathLike[str]


def train(store: _StoreLike, *, out: str | os.PathLike[str] | None = None, **options: Any) -> TrainResult:
    """Trains one of the library's own models, and scores it exactly.

    `options` are the flags of `capsule train`, as `model="gat", fanout=[25, 10]`. The run is kept in the folder `out`,
    or else in a temporary one for as long as the result lives. `from_` is a run's folder or an earlier result.
    """
    graph = _opened(store)
    earlier = options.get("from_")  # A result is held until the end, and its folder with it.
    if isinstance(earlier, TrainResult):
        options["from_"] = earlier.path
    flags = _command.flags_for("train", options, withheld=["out"])
    if out is not None:
        run = Path(out).absolute()
        return TrainResult(graph, run, _command.run("train", [graph.path], [f"--out={run}", *flags]))
    if options.get("resume"):
        raise Error("there is no run to resume; name its folder with `out`")
    temporary = _TemporaryFolder(beside=graph.path)
    try:
        report = _command.run("train", [graph.path], [f"--out={temporary.path}", *flags], temporary.reword)
        return TrainResult(graph, temporary.path, report, temporary)
    except BaseException:
        temporary.remove()
        raise


class TrainResult:
    """What `train` returns.

    losses, val_scores: one for each epoch; a score is NaN where there was no validation.
    metric, val, test:  the metric's name, and its exact value for the finished model; None for an empty split.
    baseline:           the test score of the majority class, the mean or the last value.
    report:             every key of `capsule train --json`.
    weights:            under the names of PyG's `state_dict()`.
    path:               the run's folder.
    """

    def __init__(self, store: Store, path: Path, report: dict[str, Any], owner: object = None) -> None:
        epochs = [json.loads(line) for line in (path / "metrics.jsonl").read_bytes().splitlines()]
        self.losses: NDArray[np.float64] = np.array(report["loss"], np.float64)
        self.val_scores: NDArray[np.float64] = np.array([epoch["val"] for epoch in epochs], np.float64)
        self.metric: str = report["metric"]
        self.val: float | None = report["val"]
        self.test: float | None = report["test"]
        self.baseline: float | None = report["test_baseline"]
        self.report = report
        self.weights = _read_safetensors(path / "model.safetensors")
        self.path = path
        self._store = store
        self._owner = owner

    def __repr__(self) -> str:
        scores = f"val={self.val}, test={self.test}, baseline={self.baseline}"
        return f"TrainResult(epochs={len(self.losses)}, metric={self.metric!r}, {scores})"

    def predict(
        self, nodes: Any = None, *, pairs: Any = None, store: _StoreLike | None = None, **options: Any
    ) -> NDArray[np.float32]:
        """A row for each node: every class's or flag's probability, or the amounts.

        `nodes` are numbers as in the store's arrays, a mask, a split's name, or None for all. A model of links takes
        `pairs` of shape (2, P). `options` are the other flags of `capsule predict`, as `embeddings=True`.

        In a typed store, the numbers count in the type or the table of edges that has the labels. Its nodes may also be
        given by id, as "card:7", and `pairs` must be. So must nodes, in a store with times whose examples are links or
        come from a table of their own.
        """
        flags = _command.flags_for("predict", options, withheld=["out", "nodes", "pairs", "store"])
        if nodes is not None and pairs is not None:
            raise Error("both `nodes` and `pairs` are given; give one of them")
        graph = self._store if store is None else _opened(store)
        if store is not None:
            flags.append(f"--store={graph.path.absolute()}")
        temporary = _TemporaryFolder(beside=graph.path)
        try:
            if isinstance(nodes, str):
                flags.append(f"--split={nodes}")
            elif nodes is not None:
                flags.append(f"--nodes={_write_ids(temporary.path / 'nodes', _listed(graph, nodes))}")
            elif pairs is not None:
                flags.append(f"--pairs={_write_ids(temporary.path / 'pairs', _ends_of(graph, pairs))}")
                flags += ["--header", "--separator=comma"]
            out = temporary.path / "predictions.npy"
            _command.run("predict", [self.path], [f"--out={out}", *flags], temporary.reword)
            return np.load(out)
        finally:
            temporary.remove()


class _TemporaryFolder:
    """Beside the store if it can be: a checkpoint may be large, and the system's temporary folder may be memory."""

    def __init__(self, beside: Path) -> None:
        try:
            self.path = Path(tempfile.mkdtemp(prefix=".capsule-run-", dir=beside.absolute().parent))
        except OSError:
            self.path = Path(tempfile.mkdtemp(prefix="capsule-run-"))
        self.remove = weakref.finalize(self, _remove_if_maker, self.path, os.getpid())

    def reword(self, message: str) -> str:
        return message.replace(f"{self.path}/", "").replace(str(self.path), "the temporary run, which is not kept,")


def _remove_if_maker(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # A forked worker has a copy of the result, and ends first.
        shutil.rmtree(folder, ignore_errors=True)


def _opened(store: _StoreLike) -> Store:
    return store if isinstance(store, Store) else Store(Path(store).absolute())


def _rows_of(store: Store, given: Any, argument: str) -> NDArray[Any]:
    if store.num_graphs or store._types:  # Its predictions are not of all nodes, as `Store` would check them.
        rows, count = as_numpy(given), len(store._examples)
        if rows.dtype.kind == "b" and rows.shape == (count,):
            rows = np.flatnonzero(store._by_id(given) if has_own_index(given) else rows)
        if rows.dtype.kind not in "iu" or rows.ndim != 1 or np.any((rows < 0) | (rows >= count)):
            noun = "graphs" if not store._types else "edges" if store._types.labels_edges else "nodes"
            raise Error(f"{argument} does not fit {count} {noun}; give their numbers from 0, or a mask")
    else:
        rows = store._nodes(given, argument)
    if len(rows) == 0:
        raise Error(f"{argument} is empty; give at least one")
    return rows


def _are_typed_ids(store: Store, given: NDArray[Any]) -> bool:
    return bool(store._types) and given.size != 0 and all(isinstance(one, str) for one in given.flat)


def _listed(store: Store, nodes: Any) -> dict[str, Iterable[Any]]:
    """The command knows nodes only by the source's ids."""
    if store._types and (given := as_numpy(nodes)).ndim == 1 and _are_typed_ids(store, given):
        return {"node": given}
    if store._types and store._types.timed_examples in ("moments", "links"):
        raise Error(f"the examples of {store.path} are not its nodes; give a split's name, or ids such as 'card:7'")
    ids = store.ids[_rows_of(store, nodes, "nodes")]
    if store._types and store._types.labels_edges:
        return {"row": ids}
    return {
        "node": [f"{store._types.labelled}:{own}" for own in ids] if store._types and store._types.labelled else ids
    }


def _ends_of(store: Store, pairs: Any) -> dict[str, Iterable[Any]]:
    ends = as_numpy(pairs)
    if ends.ndim != 2 or len(ends) != 2:
        raise Error(f"pairs has the shape {ends.shape}; give (2, pairs), as in edge_index")
    if _are_typed_ids(store, ends):
        return {"source": ends[0], "target": ends[1]}
    if store._types:
        raise Error(f"{store.path} has types of node, and pairs holds numbers; give ids with their types, as 'card:7'")
    ids = store.ids
    return {"source": ids[_rows_of(store, ends[0], "pairs")], "target": ids[_rows_of(store, ends[1], "pairs")]}


def _write_ids(path: Path, columns: Mapping[str, Iterable[Any]]) -> Path:
    with path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file:
        # The command ignores the underscores. Without them, a node called 'node' would make the header pass for a row.
        file.write(",".join(f"_{heading}_" for heading in columns) + "\n")
        for row in zip(*columns.values(), strict=True):
            file.write(",".join(quoted(str(name)) for name in row) + "\n")
    return path


def _read_safetensors(path: Path) -> dict[str, NDArray[np.float32]]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        content = bytearray(file.read())
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(memoryview(content)[slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in header.items()
    }
