"""What the peers share: a capsule store, or a folder of .npy files, as torch tensors."""

import ctypes
import mmap
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

SPLITS = ("train", "val", "test")
STORE_HEADERS = ("capsule store 1", "capsule store 2", "capsule store 3")


def keep_freed_memory() -> None:
    m_trim_threshold, m_mmap_max = -1, -4  # from glibc's malloc.h
    mallopt = ctypes.CDLL("libc.so.6").mallopt
    mallopt(m_mmap_max, 0)
    mallopt(m_trim_threshold, -1)


def load_csc(path: Path, nodes: int) -> tuple[Tensor, Tensor]:
    """Both directions of every edge, without duplicates or self loops."""
    src, dst = np.load(path, mmap_mode="r")
    keys = np.concatenate([dst * nodes + src, src * nodes + dst])
    keys.sort()
    keys = keys[np.concatenate([[True], keys[1:] != keys[:-1]])]
    keys = keys[keys // nodes != keys % nodes]
    colptr = np.searchsorted(keys, np.arange(nodes + 1) * nodes)
    return torch.from_numpy(colptr), torch.from_numpy(keys % nodes)


class MappedRows:
    """Features in a memory map, of which the page cache keeps only `kept` bytes from one batch to the next.

    That stands in for a memory limit, and is kinder than one: within a batch, nothing is evicted.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], kept: int) -> None:
        self.file = os.open(path, os.O_RDONLY)
        self.pages = mmap.mmap(self.file, 0, prot=mmap.PROT_READ)
        self.rows = torch.frombuffer(self.pages, dtype=torch.float32, count=shape[0] * shape[1]).view(shape)
        self.kept = kept // mmap.PAGESIZE * mmap.PAGESIZE

    def read(self, ids: Tensor) -> Tensor:
        ascending, places = ids.sort()  # so that the kernel reads ahead
        rows = torch.empty((len(ids), self.rows.shape[1])).index_copy_(0, places, self.rows[ascending])
        if self.kept < len(self.pages):
            self.pages.madvise(mmap.MADV_DONTNEED, self.kept)
            os.posix_fadvise(self.file, self.kept, 0, os.POSIX_FADV_DONTNEED)
        return rows


@dataclass(frozen=True)
class Graph:
    x: Tensor
    y: Tensor
    colptr: Tensor  # node v's messages come from row[colptr[v]:colptr[v + 1]]
    row: Tensor
    splits: dict[str, Tensor]
    targets: Tensor | None = None  # a row of amounts for each node
    graph_offsets: Tensor | None = None  # where each graph's nodes start, if there are many
    edge_features: Tensor | None = None  # in the order of `row`


def load_arrays(folder: Path) -> Graph:
    def array(name: str) -> Tensor:
        return torch.from_numpy(np.load(folder / f"{name}.npy"))

    x = array("x")
    colptr, row = load_csc(folder / "edge_index.npy", len(x))
    return Graph(x, array("y"), colptr, row, {name: array(f"{name}_idx") for name in SPLITS})


class Store:
    """Each column is a file of raw elements, padded to whole pages. Checksums are not read."""

    def __init__(self, folder: Path) -> None:
        header, *lines = (folder / "manifest").read_text(errors="replace").splitlines()
        if header not in STORE_HEADERS:
            raise SystemExit(f"{folder} is a '{header}', and this script reads up to a '{STORE_HEADERS[-1]}'")
        self.folder = folder
        entries = [line.split(maxsplit=2) for line in lines]
        self.columns = {entry[1]: entry[2].split()[:3] for entry in entries if entry[0] == "column"}
        self.attributes = {entry[1]: entry[2][1:-1] for entry in entries if entry[0] == "attribute"}

    def column(self, name: str, rows: slice = slice(None)) -> np.ndarray:
        element, count, width = self.columns[name]
        begin, end, _ = rows.indices(int(count))
        row = np.dtype((f"<{element}", (int(width),)))
        return np.fromfile(self.folder / name, row, end - begin, offset=begin * row.itemsize)

    def integers(self, name: str) -> Tensor:
        return torch.from_numpy(self.column(name).ravel().astype(np.int64))

    def sparse_features(self, rows: slice, columns: slice) -> np.ndarray:
        """As a dense matrix. Those rows must have nothing outside those columns."""
        offsets = self.integers("feature_offsets").numpy()[rows.start : rows.stop + 1]
        entries = slice(offsets[0], offsets[-1])
        dense = np.zeros((len(offsets) - 1, columns.stop - columns.start), np.float32)
        owners = np.repeat(np.arange(len(dense)), np.diff(offsets))
        places = self.column("feature_columns", entries).ravel() - columns.start
        dense[owners, places] = self.column("feature_values", entries).ravel()
        return dense


def load_store(folder: Path, mapped: bool = False, source_type: type = np.int64) -> Graph:
    store = Store(folder)
    if "type.0" in store.attributes:
        raise SystemExit(f"{folder} has types; give it to peer_typed.py")
    columns, column, integers = store.columns, store.column, store.integers
    y = integers("labels")

    def features() -> np.ndarray:
        if "features" in columns:
            shape = int(columns["features"][1]), int(columns["features"][2])
            return np.memmap(folder / "features", np.float32, "c", shape=shape) if mapped else column("features")
        if mapped:
            raise SystemExit(f"{folder} has sparse features; to map them, import with --feature-layout dense")
        nodes = int(columns["feature_offsets"][1]) - 1
        return store.sparse_features(slice(0, nodes), slice(0, int(store.attributes["feature_width"])))

    x = torch.from_numpy(features())
    splits = {name: integers(name) for name in SPLITS}
    targets = torch.from_numpy(column("targets")) if "targets" in columns else None
    starts = integers("graph_offsets") if "graph_offsets" in columns else None
    sources = torch.from_numpy(column("sources").ravel().view(np.int32).astype(source_type, copy=False))
    of_edges = torch.from_numpy(column("edge_features")) if "edge_features" in columns else None
    return Graph(x, y, integers("offsets"), sources, splits, targets, starts, of_edges)
