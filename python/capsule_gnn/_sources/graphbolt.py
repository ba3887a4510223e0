"""A GraphBolt OnDiskDataset: metadata.yaml and the files that it names. DGL is not needed to read it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._values import Error
from . import npy
from .arrays import SPLIT_NAMES, first_among, stage_array, stage_node_count, stage_part
from .graph_objects import DGL_NODE_NAMES, DGL_WEIGHT_NAMES, time_name
from .stage import ImportCall, Stage, announce_left_out
from .typed import EdgeArrays, NodeArrays, Part, stage_typed

_METADATA = "metadata.yaml"
_SETS = {"train": "train_set", "val": "validation_set", "test": "test_set"}

_Entry = dict[str, Any]


def is_dataset(path: Path) -> bool:
    return (path / _METADATA).is_file()


def stage_dataset(folder: Any, stage: Stage) -> ImportCall:
    import yaml

    path = Path(folder) / _METADATA
    try:
        return _Dataset(Path(folder), stage).stage(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, KeyError, IndexError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise Error(
            f"{path} is not as GraphBolt writes it: {cause}; check that DGL's OnDiskDataset loads it"
        ) from error


class _Dataset:
    def __init__(self, folder: Path, stage: Stage) -> None:
        self._folder = folder
        self._stage = stage
        self._left_out: list[str] = []

    def stage(self, metadata: _Entry) -> ImportCall:
        graph = metadata["graph"]
        features = (metadata.get("feature_data") or []) + (graph.get("feature_data") or [])
        if len(graph["nodes"]) > 1 or len(graph["edges"]) > 1:
            return self._stage_typed(graph, features, metadata.get("tasks") or [])
        nodes = graph["nodes"][0]["num"]
        of_nodes = {entry["name"]: entry for entry in features if entry["domain"] == "node"}
        of_edges = {entry["name"]: entry for entry in features if entry["domain"] == "edge"}

        entry = graph["edges"][0]
        stage_array("edge_index", self._edges(entry), self._shown(entry), self._stage)
        self._take("edge_weight", DGL_WEIGHT_NAMES, of_edges)
        if not self._take("x", DGL_NODE_NAMES["x"], of_nodes, nodes):
            stage_node_count(nodes, self._stage)
        task = self._chosen_task(metadata.get("tasks") or [])
        splits, labels = self._examples_of(task, nodes)
        for split, seeds in splits.items():
            stage_array(f"{split}_idx", seeds, f"the seeds of {_SETS[split]} in {self._folder}", self._stage)
        if labels is None:
            self._take("y", DGL_NODE_NAMES["y"], of_nodes, nodes)
        else:
            stage_part("y", labels, f"the labels in {self._folder}", self._stage)
        self._left_out += [f"the node feature {name!r}" for name in of_nodes]
        self._left_out += [f"the edge feature {name!r}" for name in of_edges]
        announce_left_out(self._left_out)
        return ImportCall(paths=[self._stage.folder])

    def _stage_typed(self, graph: _Entry, features: list[_Entry], tasks: list[_Entry]) -> ImportCall:
        """All the features of a type are joined, whatever they are called, but for its labels, times and weights."""
        nodes = {
            entry["type"]: NodeArrays(f"the type {entry['type']!r} of {self._folder}", count=entry["num"])
            for entry in graph["nodes"]
        }
        edges = {}
        for entry in graph["edges"]:
            sources, targets = self._edges(entry)
            edges[entry["type"]] = EdgeArrays(self._shown(entry), sources=sources, targets=targets)
        times = ("time", "timestamp") if self._stage.time_attr is True else (time_name(self._stage),)
        for entry in features:
            part: Part = nodes[entry["type"]] if entry["domain"] == "node" else edges[entry["type"]]
            name, values = entry["name"], self._open(entry)
            if name in times:
                part.time = values
            elif isinstance(part, NodeArrays) and name in DGL_NODE_NAMES["y"]:
                part.labels = values
            elif isinstance(part, EdgeArrays) and name in DGL_WEIGHT_NAMES:
                part.weights = values
            elif name in ("time", "timestamp") or any(name in names for names in SPLIT_NAMES.values()):
                self._left_out.append(f"{name!r} of {entry['type']!r}")
            else:
                part.features[name] = values
        if task := self._chosen_task(tasks):
            labelled = nodes[next(task[key][0]["type"] for key in _SETS.values() if task.get(key))]
            labelled.splits, labels = self._examples_of(task, labelled.count)
            labelled.labels = labelled.labels if labels is None else labels
        announce_left_out(self._left_out)
        keys = {(*name.split(":", 2),): part for name, part in edges.items()}
        return stage_typed(nodes, keys, self._stage)

    def _take(self, name: str, keys: tuple[str, ...], entries: dict[str, _Entry], rows: int | None = None) -> bool:
        if key := first_among(keys, entries):
            entry = entries.pop(key)
            stage_array(name, self._open(entry), self._shown(entry), self._stage, rows)
        return key is not None

    def _edges(self, entry: _Entry) -> Any:
        if entry["format"] != "csv":
            return self._open(entry)
        return self._written(self._pairs(entry), (2, -1), fortran_order=True)

    def _written(self, pieces: Iterator[NDArray[Any]], shape: tuple[int, ...], *, fortran_order: bool = False) -> Any:
        """As a map of a file, which is hidden from the library."""
        path = self._stage.new_file("", str(self._folder))
        path = path.with_name(f".{path.name}")
        npy.write(path, pieces, shape, fortran_order=fortran_order)
        return np.load(path, mmap_mode="r")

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

    def _chosen_task(self, tasks: list[_Entry]) -> _Entry:
        """The first on nodes."""
        chosen = next((task for task in tasks if self._is_on_nodes(task)), {})
        self._left_out += [f"the task {task.get('name')!r}" for task in tasks if task is not chosen]
        sets = [entry for key in _SETS.values() for entry in chosen.get(key) or []]
        if len({entry.get("type") for entry in sets}) > 1:
            raise Error(f"the task {chosen.get('name')!r} has seeds of several types; keep one in {_METADATA}")
        return chosen

    def _examples_of(self, task: _Entry, nodes: int) -> tuple[dict[str, Any], Any]:
        """The seeds of each split, and a label for each node if the seeds have any."""
        splits, labelled = {}, []
        for split, items in self._sets_of(task).items():
            seeds = items.pop("seeds")
            splits[split] = self._open(seeds)
            if "labels" in items:
                labelled.append(self._labelled(seeds, items.pop("labels")))
            self._left_out += [f"{name!r} of {_SETS[split]}" for name in items]
        if not labelled:
            return splits, None
        shape = (nodes, *labelled[0][1].shape[1:])
        return splits, self._written(_by_node(labelled, shape, self._stage.piece_bytes), shape)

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
