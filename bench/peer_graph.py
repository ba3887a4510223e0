"""Read a capsule store, or a folder of .npy files, into torch tensors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

SPLITS = ("train", "val", "test")
STORE_HEADER = "capsule store 1"


def load_csc(path: Path, nodes: int) -> tuple[Tensor, Tensor]:
    """Both directions of every edge, without duplicates or self loops."""
    src, dst = np.load(path, mmap_mode="r")
    keys = np.concatenate([dst * nodes + src, src * nodes + dst])
    keys.sort()
    keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    keys = keys[keys // nodes != keys % nodes]
    colptr = np.searchsorted(keys, np.arange(nodes + 1) * nodes)
    return torch.from_numpy(colptr), torch.from_numpy(keys % nodes)


@dataclass(frozen=True)
class Graph:
    x: Tensor
    y: Tensor
    colptr: Tensor  # node v's messages come from row[colptr[v]:colptr[v + 1]]
    row: Tensor
    splits: dict[str, Tensor]
    targets: Tensor | None = None  # a row of amounts for each node
    graph_offsets: Tensor | None = None  # where each graph's nodes start, if there are many


def load_arrays(folder: Path) -> Graph:
    def array(name: str) -> Tensor:
        return torch.from_numpy(np.load(folder / f"{name}.npy"))

    x = array("x")
    colptr, row = load_csc(folder / "edge_index.npy", len(x))
    return Graph(x, array("y"), colptr, row, {name: array(f"{name}_idx") for name in SPLITS})


def load_store(folder: Path) -> Graph:
    """Each column is a file of raw elements, padded to whole pages. Checksums are not read."""
    header, *lines = (folder / "manifest").read_text(errors="replace").splitlines()
    if header != STORE_HEADER:
        raise SystemExit(f"{folder} is a '{header}', and this script reads a '{STORE_HEADER}'")
    columns = {words[1]: words[2:5] for words in (line.split() for line in lines if line.startswith("column "))}

    def column(name: str) -> np.ndarray:
        element, rows, width = columns[name]
        return np.fromfile(folder / name, f"<{element}", int(rows) * int(width)).reshape(int(rows), int(width))

    def integers(name: str) -> Tensor:
        return torch.from_numpy(column(name).ravel().astype(np.int64))

    x = torch.from_numpy(column("features"))
    splits = {name: integers(name) for name in SPLITS}
    targets = torch.from_numpy(column("targets")) if "targets" in columns else None
    starts = integers("graph_offsets") if "graph_offsets" in columns else None
    return Graph(x, integers("labels"), integers("offsets"), integers("sources"), splits, targets, starts)
