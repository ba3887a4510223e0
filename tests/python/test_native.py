"""The commands as functions: their keywords, callbacks, bars and frames."""

import csv
import inspect
import subprocess
import threading
import typing

import capsule_gnn
import numpy as np
import pytest
from capsule_gnn import Error, _library, adapt, create, options, predict, pretrain, train, update
from capsule_gnn._script import BINARY

pandas = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NODES = 90
SMALL = {"layers": 2, "hidden": 8, "epochs": 4, "device": "cpu"}
IDS = {
    "numbers": np.arange(NODES)[::-1] * 3,
    "texts": np.array(["=1+1", "'=2", "007", "NA", *map("n{}".format, range(4, NODES))]),
}


def tables_of(ids, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, NODES)
    features = {f"x{column}": labels + random.normal(0, 0.6, NODES) for column in range(4)}
    nodes = pandas.DataFrame({"id": ids, **features, "label": np.array(["no", "yes"])[labels]})
    return {"edges": pandas.DataFrame(ids[random.integers(0, NODES, (400, 2))], columns=["src", "dst"]), "nodes": nodes}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return create(tmp_path_factory.mktemp("native") / "s", tables_of(IDS["numbers"]), undirected=True)


@pytest.mark.parametrize(
    ("function", "command", "kind"),
    [
        (create, "import", options.CreateOptions),
        (update, "update", options.UpdateOptions),
        (train, "train", options.TrainOptions),
        (predict, "predict", options.PredictOptions),
        (pretrain, "pretrain", options.PretrainOptions),
        (adapt, "adapt", options.AdaptOptions),
    ],
)
def test_each_keyword_has_a_type_and_a_line_in_the_docstring(function, command, kind):
    hints = typing.get_type_hints(kind)
    listed = function.__doc__.partition("Options:\n\n")[2].splitlines()
    assert hints.keys() == {line.partition(":")[0] for line in listed if not line.startswith(" ")}
    elsewhere = {*inspect.signature(function).parameters, *capsule_gnn._create.IN_SOURCE, "out", "dry_run"}
    assert _library.keywords_of(command).keys() - hints.keys() <= elsewhere
    for name, flag in _library._flags_of(command).items():
        if "{" in flag.takes:
            assert set(typing.get_args(typing.get_args(hints[name])[0])) == set(flag.choices)


def test_no_process_is_started_and_the_model_is_the_commands(store, tmp_path, monkeypatch):
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    subprocess.run([BINARY, "train", store.path, "--out", tmp_path / "run", "--memory=256MiB", *flags], check=True)
    monkeypatch.delattr(subprocess, "Popen")
    np.testing.assert_array_equal(train(store, memory="256MiB", **SMALL).predict(), predict(tmp_path / "run"))


def test_each_epoch_is_told_on_the_callers_thread(store):
    heard = []
    result = train(store, on_epoch=lambda epoch: heard.append((epoch, threading.current_thread())), **SMALL)
    assert [(each.epoch, each.epochs, each.metric, thread) for each, thread in heard] == [
        (number, 4, "accuracy", threading.current_thread()) for number in range(1, 5)
    ]
    assert [(each.loss, each.val) for each, _ in heard] == list(zip(result.losses, result.val_scores, strict=True))


@pytest.mark.parametrize("kind", [KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_in_the_callback_ends_a_run_that_can_be_resumed(store, tmp_path, kind):
    def stop(epoch):
        if epoch.epoch == 2:
            raise kind

    with pytest.raises(kind):
        train(store, out=tmp_path / "run", on_epoch=stop, checkpoint_seconds=0, **SMALL)
    heard = []
    resumed = train(store, out=tmp_path / "run", resume=True, on_epoch=heard.append, **SMALL)
    assert [each.epoch for each in heard] == [3, 4]
    np.testing.assert_array_equal(resumed.losses, train(store, **SMALL).losses)


def test_bars_show_only_where_they_are_watched_or_asked_for(store, capfd):
    train(store, **SMALL)
    assert capfd.readouterr() == ("", "")
    train(store, progress=True, **SMALL)
    shown = capfd.readouterr().err
    assert "4/4" in shown and "val accuracy=" in shown


@pytest.mark.parametrize("ids", IDS)
def test_a_frame_of_predictions_joins_with_the_users_own(tmp_path, ids):
    tables = tables_of(IDS[ids])
    result = train(create(tmp_path / "s", tables), **SMALL)
    frame, array = result.predict(frame=True), result.predict()
    assert list(frame.columns) == ["id", "prediction", "probability", "score"]
    assert len(tables["nodes"].merge(frame, on="id")) == NODES
    assert frame["id"].tolist() == tables["nodes"]["id"].tolist()
    assert frame["prediction"].tolist() == np.array(["no", "yes"])[array.argmax(1)].tolist()
    np.testing.assert_allclose(frame["score"], array[:, 1], atol=1e-6)
    some = result.predict([2, 0, 1], embeddings=True, frame="arrow")
    assert some["id"].to_pylist() == IDS[ids][[2, 0, 1]].tolist()
    np.testing.assert_array_equal(some["e7"], result.predict([2, 0, 1], embeddings=True)[:, 7])


def test_the_top_targets_are_those_of_the_command(tmp_path):
    random = np.random.default_rng(0)
    ratings = pandas.DataFrame({"user": random.integers(0, 30, 400), "item": random.integers(0, 40, 400)})
    result = train(create(tmp_path / "s", ratings, source_type="user", target_type="item"), epochs=2)
    subprocess.run([BINARY, "predict", result.path, "--top=3", "--out", tmp_path / "top.csv"], check=True)
    with (tmp_path / "top.csv").open() as file:
        heading, *rows = csv.reader(file)
    top = result.predict(top=3)
    assert list(top.columns) == heading
    assert top.iloc[:, :3].astype(str).to_numpy().tolist() == [row[:3] for row in rows]
    np.testing.assert_array_equal(top["score"], np.float32([row[3] for row in rows]))


def test_update_takes_frames(tmp_path):
    tables = tables_of(IDS["texts"])
    whole = create(tmp_path / "whole", tables)
    grown = update(create(tmp_path / "s", tables | {"edges": tables["edges"][:100]}), tables["edges"][100:])
    np.testing.assert_array_equal(grown.edge_index, whole.edge_index)
    more = tables["nodes"][:1].assign(id="new")
    assert update(grown.path, {"nodes": more}).ids[-1] == "new"


def test_pretrain_and_adapt(tmp_path, store):
    sources = [create(tmp_path / str(seed), tables_of(IDS["numbers"], seed), undirected=True) for seed in (1, 2)]
    encoder = pretrain(sources, hidden=8, epochs=3)
    assert encoder.losses.shape == (3,)
    model = adapt(encoder, store, shots=5, draws=1, steps=2)
    assert model.predict().shape == (NODES, 2)
    assert (model.predict().argmax(1) == store.y).mean() == pytest.approx(model.accuracy, abs=10 / NODES)
    with pytest.raises(Error, match="two or more"):
        pretrain(store)
