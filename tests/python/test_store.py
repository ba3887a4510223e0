import pickle
import subprocess
import sys

import capsule_gnn
import numpy as np
import pytest

EDGES = np.array([[3, 0, 1, 2, 0], [0, 2, 0, 2, 1]])
X = np.arange(8, dtype=np.float32).reshape(4, 2)
TRAIN = np.array([True, False, True, False])


@pytest.fixture
def store(make_store):
    weights = np.array([0.5, 1.5, 2.5, 3.5, 4.5], np.float32)
    return make_store(EDGES, X, [1, 0, 2, -1], weights, train_mask=TRAIN, test_mask=[False, True, False, False])


def test_a_store_gives_its_arrays_back(store):
    assert (store.num_nodes, store.num_edges, store.num_features, store.num_classes) == (4, 5, 2, 3)
    assert store.edge_index.tolist() == [[1, 3, 0, 0, 2], [0, 0, 1, 2, 2]]
    assert store.edge_weight.tolist() == [2.5, 0.5, 4.5, 1.5, 3.5]
    assert store.in_degrees().tolist() == [2, 1, 2, 0]
    assert store.y.tolist() == [1, 0, 2, -1]
    assert store.ids.tolist() == [0, 1, 2, 3]
    assert store.train_mask.tolist() == TRAIN.tolist()
    assert (store.split("val").tolist(), store.split("test").tolist()) == ([], [1])
    assert pickle.loads(pickle.dumps(store)).path == store.path


@pytest.mark.parametrize("nodes", [[3, 0, 3, 1], [], TRAIN, range(3, 0, -1)])
def test_features_come_in_the_order_asked_for(store, nodes):
    assert np.array_equal(store.features(nodes), X[nodes])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [([4], "holds 4"), ([-1], "holds -1"), ([0.5], "float64"), ([True], "mask of 1"), ("dev", "no split called")],
)
def test_what_names_no_nodes_is_refused(store, nodes, message):
    with pytest.raises(capsule_gnn.Error, match=message):
        store.features(nodes)


def test_a_script_for_a_graph_in_memory_is_told_what_to_do(store):
    assert store.num_node_features == 2
    with pytest.raises(AttributeError, match="each batch has its rows"):
        _ = store.x
    for name in ("x", "y", "train_mask"):
        with pytest.raises(AttributeError):
            setattr(store, name, X)


def test_damage_is_named(store, tmp_path):
    with (store.path / "features").open("r+b") as file:
        file.write(b"\xff")
    with pytest.raises(capsule_gnn.Error, match="features"):
        store.features([0])
    with pytest.raises(capsule_gnn.Error, match="absent"):
        capsule_gnn.open(tmp_path / "absent\udcff")


def test_the_package_loads_neither_torch_nor_libraries_that_others_need():
    program = """
import re, sys, numpy
loaded = lambda: set(re.findall(r"\\S*(?:blas|stdc|gcc_s)\\S*", open("/proc/self/maps").read()))
before = loaded()
import capsule_gnn
assert "torch" not in sys.modules and loaded() == before, loaded() - before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
