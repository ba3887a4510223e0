"""A GraphBolt OnDiskDataset: metadata.yaml and the files that it names. DGL is not needed to read it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._store import Error
from . import npy
from .arrays import first_among, stage_array, stage_node_count
from .graph_objects import DGL_NODE_NAMES, DGL_WEIGHT_NAMES, heterogeneous
from .stage import ImportCall, Stage, announce_left_out

_METADATA = "metadata.yaml"
_SETS = {"train": "train_set", "val": "validation_set", "test": "test_set"}

_Entry = dict[str, Any]


def is_dataset(path: Path) -> bool:
    return (path / _METADATA).is_file()


def stage_dataset(folder: Any, stage: Stage) -> ImportCall:
    import yaml

    path = Path(folder) / _METADATA
    try:
        _Dataset(Path(folder), stage).stage(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, KeyError, IndexError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise Error(
            f"{path} is not as GraphBolt writes it: {cause}; check that DGL's OnDiskDataset loads it"
        ) from error
    return ImportCall(paths=[stage.folder])


class _Dataset:
    def __init__(self, folder: Path, stage: Stage) -> None:
        self._folder = folder
        self._stage = stage
        self._left_out: list[str] = []

    def stage(self, metadata: _Entry) -> None:
        graph = metadata["graph"]
        if len(graph["nodes"]) > 1 or len(graph["edges"]) > 1:
            types = [entry.get("type") for entry in graph["nodes"] + graph["edges"]]
            raise heterogeneous(types, f"keep one of each in {_METADATA}")
        nodes = graph["nodes"][0]["num"]
        features = (metadata.get("feature_data") or []) + (graph.get("feature_data") or [])
        of_nodes = {entry["name"]: entry for entry in features if entry["domain"] == "node"}
        of_edges = {entry["name"]: entry for entry in features if entry["domain"] == "edge"}

        self._stage_edges(graph["edges"][0])
        self._take("edge_weight", DGL_WEIGHT_NAMES, of_edges)
        if not self._take("x", DGL_NODE_NAMES["x"], of_nodes, nodes):
            stage_node_count(nodes, self._stage)
        if not self._stage_tasks(metadata.get("tasks") or [], nodes):
            self._take("y", DGL_NODE_NAMES["y"], of_nodes, nodes)
        self._left_out += [f"the node feature {name!r}" for name in of_nodes]
        self._left_out += [f"the edge feature {name!r}" for name in of_edges]
        announce_left_out(self._left_out)

    def _take(self, name: str, keys: tuple[str, ...], entries: dict[str, _Entry], rows: int | None = None) -> bool:
        if key := first_among(keys, entries):
            entry = entries.pop(key)
            stage_array(name, self._open(entry), self._shown(entry), self._stage, rows)
        return key is not None

    def _stage_edges(self, entry: _Entry) -> None:
        if entry["format"] != "csv":
            return stage_array("edge_index", self._open(entry), self._shown(entry), self._stage)
        # The command would read the text, but could not join it to an array of weights.
        npy.write(
            self._stage.file("edge_index.npy", self._shown(entry)), self._pairs(entry), (2, -1), fortran_order=True
        )

    def _pairs(self, entry: _Entry) -> Iterator[NDArray[Any]]:
        rows = max(self._stage.piece_bytes // 16, 1)
        try:
            with (self._folder / entry["path"]).open() as lines:
                while True:
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore", UserWarning)  # Of blank lines, and of the file's end.
                        warnings.simplefilter("error", DeprecationWarning)  # NumPy 1 would round a fraction.
                        pairs = np.loadtxt(lines, "i8,i8", delimiter=",", max_rows=rows, ndmin=1)
                    if len(pairs) == 0:
                        return
                    yield pairs.view(np.int64)
        except (OSError, ValueError) as error:
            raise Error(f"cannot read {self._shown(entry)}: {error}; give two node numbers on each line") from error

    def _stage_tasks(self, tasks: list[_Entry], nodes: int) -> bool:
        """Stages the sets of the first task on nodes. Returns whether they have labels."""
        chosen = next((task for task in tasks if self._is_on_nodes(task)), {})
        self._left_out += [f"the task {task.get('name')!r}" for task in tasks if task is not chosen]
        labelled = []
        for split, items in self._sets_of(chosen).items():
            seeds = items.pop("seeds")
            stage_array(f"{split}_idx", self._open(seeds), self._shown(seeds), self._stage)
            if "labels" in items:
                labelled.append(self._labelled(seeds, items.pop("labels")))
            self._left_out += [f"{name!r} of {_SETS[split]}" for name in items]
        if labelled:
            shape = (nodes, *labelled[0][1].shape[1:])
            shown = f"the labels in {self._folder}"
            npy.write(self._stage.file("y.npy", shown), _by_node(labelled, shape, self._stage.piece_bytes), shape)
        return bool(labelled)

    @staticmethod
    def _sets_of(task: _Entry) -> dict[str, dict[str, _Entry]]:
        def name_of(item: _Entry) -> str:
            return "seeds" if item.get("name") == "seed_nodes" else item.get("name", "")  # As before DGL 2.2.

        return {
            split: {name_of(item): item for item in task[key][0]["data"]}
            for split, key in _SETS.items()
            if task.get(key)
        }

    def _is_on_nodes(self, task: _Entry) -> bool:
        sets = self._sets_of(task).values()
        return bool(sets) and all("seeds" in items and self._open(items["seeds"]).ndim == 1 for items in sets)

    def _labelled(self, seeds: _Entry, labels: _Entry) -> tuple[Any, Any]:
        ids, values = self._open(seeds), self._open(labels)
        if ids.dtype.kind not in "iu":
            raise Error(f"{self._shown(seeds)} holds {ids.dtype}; give node numbers")
        if values.shape[:1] != ids.shape:
            raise Error(
                f"{self._shown(labels)} has the shape {values.shape}; give a label for each of {len(ids)} seeds"
            )
        if values.dtype.kind in "iu" and int(values.max(initial=0)) > 1 << 53:
            raise Error(f"{self._shown(labels)} has classes past 2^53; number them from 0")
        return ids, values

    def _open(self, entry: _Entry) -> Any:
        path = self._folder / entry["path"]
        try:
            if entry["format"] == "numpy":
                return npy.as_array(np.load(path, mmap_mode="r"), str(path))
        except (OSError, ValueError, EOFError) as error:
            raise Error(f"cannot read {path}: {error}; check it against {_METADATA}") from error
        # Torch's format is a pickle, and cannot be read inside a budget.
        raise Error(f"{path} has the format {entry['format']!r}; save it with numpy.save, and say 'format: numpy'")

    def _shown(self, entry: _Entry) -> str:
        return str(self._folder / entry["path"])


def _by_node(labelled: list[tuple[Any, Any]], shape: tuple[int, ...], piece_bytes: int) -> Iterator[NDArray[Any]]:
    """Labels come in the seeds' order. They are put in the nodes', with a pass for each window of nodes."""
    if any(labels.shape[1:] != shape[1:] for _, labels in labelled):
        raise Error("the sets' labels differ in shape; give every seed as many")
    row_bytes = 8 * max(int(np.prod(shape[1:])), 1)
    window_rows, piece_rows = max(4 * piece_bytes // row_bytes, 1), max(piece_bytes // 4 // row_bytes, 1)
    for first in range(0, shape[0], window_rows):
        window = np.full((min(window_rows, shape[0] - first), *shape[1:]), np.nan)
        for seeds, labels in labelled:
            for ids, values in zip(npy.rows_of(seeds, piece_rows), npy.rows_of(labels, piece_rows), strict=True):
                places = ids.astype(np.int64) - first
                inside = (places >= 0) & (places < len(window))
                window[places[inside]] = values[inside]
        yield window
