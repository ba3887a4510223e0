import itertools
import os
import subprocess
from pathlib import Path

import capsule_gnn
import numpy as np
import pytest


@pytest.fixture(scope="session")
def real_data():
    def find(name):
        if not os.environ.get("CAPSULE_DATA"):
            pytest.skip("CAPSULE_DATA is not set")
        return Path(os.environ["CAPSULE_DATA"]) / name

    return find


@pytest.fixture(scope="session")
def make_store(tmp_path_factory):
    """Imports arrays with the command alone, so that `create` is not on trial in every test."""
    folder = tmp_path_factory.mktemp("stores")
    numbers = itertools.count()
    command = Path(capsule_gnn.__file__).parent / "bin" / "capsule"

    def make(edge_index, x, y=None, edge_weight=None, flags=(), **others):
        stem = folder / str(next(numbers))
        arrays = {"edge_index": edge_index, "x": x, "y": y, "edge_weight": edge_weight, **others}
        np.savez(stem, **{name: np.asarray(array) for name, array in arrays.items() if array is not None})
        done = subprocess.run([command, "import", f"{stem}.npz", stem, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return capsule_gnn.open(stem)

    return make


@pytest.fixture(scope="session")
def random_store(make_store):
    """Directed, with hubs, self loops, repeated edges, isolated nodes and unlabelled ones. Most edges are short."""

    def make(nodes=600, edges=3000, width=5, weighted=True, y=None, flags=(), reach=None):
        random = np.random.default_rng(nodes + edges)
        targets = (random.random(edges) ** 2 * (nodes - 10)).astype(np.int64)
        sources = (targets + random.integers(0, reach or nodes, edges)) % (nodes - 10)
        split = random.integers(0, 4, nodes)
        if y is None:
            y = np.where(split == 3, -1, random.integers(0, 4, nodes))
        return make_store(
            np.stack([sources, targets]),
            random.normal(size=(nodes, width)).astype(np.float32),
            y,
            random.random(edges, np.float32) if weighted else None,
            flags,
            **{f"{name}_mask": split == code for code, name in enumerate(["train", "val", "test"])},
        )

    return make


@pytest.fixture(scope="session")
def in_memory():
    """A store as PyG's Data."""
    pyg, torch = pytest.importorskip("torch_geometric"), pytest.importorskip("torch")

    def load(store):
        names = ("edge_index", "edge_weight", "y", "train_mask", "val_mask", "test_mask")
        arrays = {"x": store.features(), **{name: getattr(store, name) for name in names}}
        return pyg.data.Data(**{name: torch.from_numpy(array) for name, array in arrays.items() if array is not None})

    return load


@pytest.fixture(params=["frame", "parquet"])
def as_table(request, tmp_path):
    pytest.importorskip("pandas")
    if request.param == "frame":
        return lambda frame: frame
    pytest.importorskip("pyarrow")

    def save(frame):
        path = tmp_path / f"table{len(list(tmp_path.iterdir()))}.parquet"
        frame.to_parquet(path, row_group_size=25)
        return path

    return save
