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

    def make(edge_index, x, y=None, edge_weight=None, flags=(), **masks):
        stem = folder / str(next(numbers))
        arrays = {"edge_index": edge_index, "x": x, "y": y, "edge_weight": edge_weight, **masks}
        np.savez(stem, **{name: np.asarray(array) for name, array in arrays.items() if array is not None})
        done = subprocess.run([command, "import", f"{stem}.npz", stem, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return capsule_gnn.open(stem)

    return make
