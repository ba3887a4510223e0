import gc
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import capsule_gnn
import numpy as np
import pytest
from capsule_gnn import Error, create, train
from capsule_gnn._arguments import one_graph
from numpy.testing import assert_allclose, assert_array_equal

NODES = 120
SMALL = {"layers": 2, "hidden": 8, "epochs": 6, "lr": 0.05, "device": "cpu", "threads": 1}


@pytest.fixture(scope="module")
def arrays():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, NODES)
    ends = random.integers(0, NODES, (2, 400))
    return {"edge_index": np.hstack([ends, ends[::-1]]), "x": np.eye(3)[y] + random.normal(0, 0.5, (NODES, 3)), "y": y}


@pytest.fixture(scope="module")
def store(make_store, arrays):
    return make_store(**arrays)


@pytest.fixture(scope="module")
def result(store):
    return train(store, **SMALL)


def test_scores_are_those_of_the_predictions(store, result):
    right = result.predict().argmax(1) == store.y
    assert result.metric == "accuracy"
    assert (result.val, result.test) == pytest.approx((right[store.val_mask].mean(), right[store.test_mask].mean()))
    assert result.test > 0.6
    assert result.losses.shape == result.val_scores.shape == (6,)
    assert result.losses[-1] < result.losses[0]
    assert result.report["task"] == "classification"


def test_weights_load_into_pyg(store, result):
    geometric = pytest.importorskip("torch_geometric")
    import torch

    model = geometric.nn.GraphSAGE(3, 8, num_layers=2, out_channels=3)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in result.weights.items()})
    expected = model(torch.from_numpy(store.features()), torch.from_numpy(store.edge_index)).softmax(1)
    assert_allclose(result.predict(), expected.detach(), atol=1e-5)


def test_predicting_some_nodes(store, result):
    everything = result.predict()
    assert_allclose(result.predict([7, 3, 7]), everything[[7, 3, 7]], atol=1e-6)
    assert_allclose(result.predict(store.val_mask), everything[store.val_mask], atol=1e-6)
    assert_allclose(result.predict("test"), everything[store.test_mask], atol=1e-6)
    assert result.predict([1], embeddings=True).shape == (1, 8)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "ids", [list(range(NODES))[::-1], ["node", 'a,"b"', "NA", *(f"0{n}" for n in range(3, NODES))]]
)
def test_nodes_are_numbers_whatever_their_ids(tmp_path, arrays, ids):
    pandas = pytest.importorskip("pandas")
    edges = pandas.DataFrame(np.array(ids)[arrays["edge_index"].T], columns=["src", "dst"])
    nodes = pandas.DataFrame({"id": ids, "x": list(arrays["x"]), "label": arrays["y"]})
    named = create(tmp_path / "named", {"edges": edges, "nodes": nodes})
    trained = train(named, **SMALL)
    assert_allclose(trained.predict([2, 0, 1]), trained.predict()[[2, 0, 1]], atol=1e-6)


def test_predicting_on_another_store(make_store, arrays, result):
    mirrored = make_store(NODES - 1 - arrays["edge_index"], arrays["x"][::-1], arrays["y"][::-1])
    assert_allclose(result.predict(store=mirrored), result.predict()[::-1], atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_defaults_are_the_librarys_and_false_turns_them_off(make_store, arrays):
    rare = make_store(arrays["edge_index"], arrays["x"] * 1e6, (np.arange(NODES) % 5 == 0).astype(np.int64))
    trained = train(rare, **SMALL)
    assert trained.metric == "pr-auc"
    assert trained.baseline == pytest.approx(rare.y[rare.test_mask].mean())
    assert trained.val == pytest.approx(trained.val_scores.max())
    assert trained.losses[0] < 10
    assert train(rare, keep_best=False, **SMALL).report["kept_epoch"] == SMALL["epochs"]
    assert train(rare, scale=False, **SMALL).losses[0] > 1000
    assert train(rare, class_weights=False, **SMALL).losses[0] != trained.losses[0]


def test_links(store):
    linked = train(store, task="link", held_out=(0.1, 0), fanout=[-1, 5], validate=False, **SMALL)
    assert np.isnan(linked.val_scores).all()
    assert linked.test is None
    vectors = linked.predict(embeddings=True)
    pairs = np.array([[0, 5, 9], [4, 1, 9]])
    assert_allclose(
        linked.predict(pairs=pairs).ravel(), 1 / (1 + np.exp(-np.prod(vectors[pairs], 0).sum(1))), atol=1e-5
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_many_graphs(tmp_path, real_data):
    graphs = create(tmp_path / "s", real_data("MUTAG"))
    trained = train(graphs, model="gin", **SMALL | {"epochs": 1})
    assert_allclose(trained.predict(graphs.val_mask), trained.predict()[graphs.val_mask], atol=1e-6)
    with pytest.raises(Error, match="188 graphs"):
        trained.predict([188])


def test_a_named_run_stays_and_resumes(tmp_path, store, result, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    train(str(store.path), out="-run", **SMALL | {"epochs": 2})
    gc.collect()
    with caplog.at_level(logging.INFO, "capsule_gnn"), pytest.warns(UserWarning, match="epochs") as said:
        resumed = train(store, out="-run", resume=True, **SMALL)
    assert len(said) == 1
    assert "resuming after epoch 2" in caplog.text
    assert "epoch 6/6" in caplog.text
    assert resumed.path == tmp_path / "-run"
    assert_array_equal(resumed.losses, result.losses)
    assert_array_equal(resumed.val_scores, result.val_scores)


def test_a_temporary_run_goes_with_its_result(store):
    before = set(store.path.parent.glob(".capsule*"))
    passing = train(store, **SMALL)
    passing.predict()
    assert set(store.path.parent.glob(".capsule*")) - before == {passing.path}
    del passing
    with pytest.raises(Error, match="raise `memory` to at least"):
        train(store, memory=1 << 20, **SMALL)
    assert set(store.path.parent.glob(".capsule*")) == before


def test_misuse_is_refused(store, result):
    with pytest.raises(TypeError, match="no option 'epoch'; did you mean 'epochs'"):
        train(store, epoch=1)
    with pytest.raises(Error, match="name its folder with `out`"):
        train(store, resume=True)
    for arguments, message in [
        ({"nodes": [NODES]}, f"nodes holds {NODES}"),
        ({"nodes": []}, "nodes is empty"),
        ({"pairs": np.zeros((3, 2), int)}, r"give \(2, pairs\)"),
        ({"nodes": [0], "pairs": [[0], [1]]}, "give one of them"),
    ]:
        with pytest.raises(Error, match=message):
            result.predict(**arguments)


ENDLESS = """
import logging, signal, sys, capsule_gnn
signal.signal(signal.SIGINT, signal.default_int_handler)
logging.basicConfig(level=logging.INFO)
try:
    capsule_gnn.train(sys.argv[1], out=sys.argv[2], epochs=10**6, hidden=8, device="cpu", threads=1)
except KeyboardInterrupt:
    print(len(capsule_gnn.train(sys.argv[1], epochs=2, hidden=8, device="cpu").losses), "more epochs")
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["as a notebook does", "as a terminal does"])
def test_ctrl_c_stops_a_run_cleanly(tmp_path, store, send):
    with subprocess.Popen(
        [sys.executable, "-B", "-c", ENDLESS, store.path, tmp_path / "run"],
        env=os.environ | {"PYTHONPATH": str(Path(capsule_gnn.__file__).parent.parent)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        assert any("epoch 2/" in line for line in child.stderr)
        send(child.pid, signal.SIGINT)
        printed, said = child.communicate(timeout=30)
    assert printed == "2 more epochs\n"
    assert "`resume` goes on from there" in said


def test_a_series_is_forecast_and_no_loader_takes_it(tmp_path):
    speeds = 10 * np.sin(np.arange(80.0)[:, None] - np.arange(4))
    series = create(tmp_path / "store", {"adjacency": np.roll(np.eye(4), 1, axis=1), "series": speeds})
    assert (series.num_nodes, series.num_steps) == (4, 80)
    assert train(series, window=3, horizon=2, batch_size=8, **SMALL).test < 2
    with pytest.raises(Error, match="holds a series"):
        one_graph(series)
