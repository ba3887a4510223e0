"""Whatever has ids is matched by them, and a column of ids may be of any type."""

import datetime
import decimal
import warnings

import numpy as np
import pytest
from capsule_gnn import Error, create

pandas = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COUNT = 12
SPLITS = ("train", "val", "test")


def truth_of(ids):
    """A row for each node. Its feature tells which it is, wherever it ends up."""
    numbers = np.arange(len(ids))
    columns = {"size": numbers + 0.5, "label": numbers // 2 % 3, "split": np.array(SPLITS)[numbers // 3 % 3]}
    return pandas.DataFrame(columns, ids)


def ring_of(ids):
    return pandas.DataFrame({"src": ids, "dst": np.roll(ids, -1)})


def assert_matches(store, truth, unlabelled=()):
    rows = store.features()[:, 0].astype(int)
    known = ~np.isin(rows, unlabelled)
    assert sorted(rows) == list(range(len(truth)))
    assert store.y.tolist() == np.where(known, truth["label"].to_numpy()[rows], -1).tolist()
    for split in SPLITS:
        assert getattr(store, f"{split}_mask").tolist() == (known & (truth["split"].to_numpy()[rows] == split)).tolist()
    sources, targets = rows[store.edge_index]
    assert (targets == (sources + 1) % len(truth)).all()


def test_labels_follow_their_index(tmp_path):
    nodes = pandas.DataFrame({"size": [0.5, 1.5, 2.5, 3.5]}, [12, 10, 11, 13])
    labels = pandas.Series([0, 1, 2, 3], [10, 11, 12, 13])
    store = create(tmp_path / "s", {"edges": ring_of([10, 11, 12, 13]), "nodes": nodes, "labels": labels})
    assert store.ids.astype(int).tolist() == [12, 10, 11, 13]
    assert store.y.tolist() == [2, 0, 1, 3]


@pytest.mark.parametrize("ids", [range(COUNT), range(10, 10 + COUNT), [f"n{node}" for node in range(COUNT)]])
@pytest.mark.parametrize("place", ["index", "named index", "column"])
@pytest.mark.parametrize("form", ["series", "shuffled series", "frame", "part"])
def test_tables_in_any_order(tmp_path, as_table, ids, place, form):
    truth = truth_of(list(ids))
    nodes = truth[["size"]].sample(frac=1, random_state=1)
    if place != "index":
        nodes = nodes.rename_axis("account")
    if place == "column":
        nodes = nodes.rename_axis("id").reset_index().set_axis(range(100, 100 + COUNT))
    others = truth.sample(frac=1, random_state=2) if form == "shuffled series" else truth
    labels, splits = (others[["label"]], others[["split"]]) if form == "frame" else (others["label"], others["split"])
    source = {"edges": as_table(ring_of(ids)), "nodes": as_table(nodes), "splits": splits}
    unlabelled = [0, 5] if form == "part" else []
    source["labels"] = labels.drop(truth.index[unlabelled])
    if ids == range(COUNT) and place == "column" and form != "shuffled series":
        with pytest.raises(Error, match="fits both the rows"):  # 0, 1, 2, ... may be ids, or only count the rows.
            create(tmp_path / "s", source)
    else:
        assert_matches(create(tmp_path / "s", source), truth, unlabelled)


def test_files_that_pandas_wrote_follow_their_index(tmp_path, as_table):
    truth = truth_of(range(COUNT))
    nodes = truth[["size"]].sample(frac=1, random_state=1)
    tables = {"edges": ring_of(range(COUNT)), "nodes": nodes, "labels": truth[["label"]], "splits": truth[["split"]]}
    assert_matches(create(tmp_path / "s", {key: as_table(table) for key, table in tables.items()}), truth)


def test_columns_of_the_frame_of_nodes_follow_its_rows(tmp_path):
    ids = [f"n{node}" for node in range(COUNT)]
    truth = truth_of(ids)
    frame = truth.rename_axis("id").reset_index().sample(frac=1, random_state=1)
    source = {"edges": ring_of(ids), "nodes": frame[["id", "size"]], "splits": frame["split"].sort_values()}
    assert_matches(create(tmp_path / "a", source | {"labels": frame["label"].sort_values()}), truth)
    assert_matches(create(tmp_path / "b", source | {"labels": frame["label"].drop([3, 4])}), truth, [3, 4])
    named = frame["label"].map("class {}".format).where(frame["id"] != "n7")
    assert_matches(create(tmp_path / "c", source | {"labels": named}), truth, [7])


def test_an_index_that_fits_both_rows_and_ids_is_refused(tmp_path):
    truth = truth_of(range(COUNT))
    nodes = truth[["size"]].sample(frac=1, random_state=1).rename_axis("id").reset_index()
    source = {"edges": ring_of(range(COUNT)), "nodes": nodes, "splits": truth["split"].rename_axis("id")}
    with pytest.raises(Error, match=r"fits both the rows .* rename_axis\('id'\)"):
        create(tmp_path / "s", source | {"labels": truth["label"]})
    assert_matches(create(tmp_path / "s", source | {"labels": truth["label"].rename_axis("id")}), truth)


def test_an_index_of_strangers_is_refused(tmp_path):
    truth = truth_of(range(10, 10 + COUNT))
    labels = truth["label"].set_axis(range(50, 50 + COUNT))
    with pytest.raises(Error, match="50"):
        create(tmp_path / "s", {"edges": ring_of(truth.index), "nodes": truth[["size"]], "labels": labels})


@pytest.mark.parametrize("features", ["array", "shuffled frame", "filtered frame"])
def test_pandas_among_arrays(tmp_path, features):
    truth = truth_of(range(5, 5 + 2 * COUNT, 2) if features == "filtered frame" else range(COUNT))
    x = {"array": truth[["size"]].to_numpy(), "shuffled frame": truth[["size"]].sample(frac=1, random_state=1)}
    others = truth.sample(frac=1, random_state=2)
    edges = ring_of(range(COUNT)).sample(frac=1, random_state=3)
    source = {
        "edge_index": edges,
        "edge_weight": (edges["src"] + 1.0).sort_index(),
        "x": x.get(features, truth[["size"]]),
        "y": others["label"].drop(truth.index[4]),
        **{f"{split}_mask": others["split"] == split for split in SPLITS},
    }
    store = create(tmp_path / "s", source)
    assert_matches(store, truth, [4])
    assert (store.edge_weight == store.edge_index[0] + 1).all()
    with pytest.raises(Error, match=r"index of source\['y'\] does not name each node"):
        create(tmp_path / "refused", source | {"y": others["label"].set_axis(others.index + 100)})


def test_arrays_go_by_the_names_that_the_command_knows(tmp_path):
    truth = truth_of(range(COUNT))
    edges, x, y = ring_of(range(COUNT)).to_numpy(), truth[["size"]].to_numpy(), truth["label"].to_numpy()
    codes = truth["split"].map(SPLITS.index)
    lists = {f"idx_{split}": np.flatnonzero(truth["split"] == split) for split in SPLITS}
    for source in [
        {"edge_list": edges, "features": x, "labels": y, **lists},
        {"edge_index": edges, "feat": x, "labels": truth["label"].iloc[::-1], "split": codes.iloc[::-1]},
        {"edges": edges, "nodes": x, "labels": y, "splits": codes.to_numpy()},
    ]:
        assert_matches(create(tmp_path / "s", source, force=True), truth)


def test_a_mask_follows_its_index(tmp_path):
    truth = truth_of([f"n{node}" for node in range(COUNT)])
    store = create(tmp_path / "s", {"edges": ring_of(truth.index), "nodes": truth[["size"]].iloc[::-1]})
    assert store.features(truth["size"] < 2)[:, 0].tolist() == [1.5, 0.5]


TYPED_IDS = {
    "text as bytes": lambda node: f"né{node}".encode(),
    "bytes": lambda node: bytes([0, 255, node, 10]),
    "duration": lambda node: datetime.timedelta(seconds=node),
    "time": lambda node: datetime.time(node),
    "decimal": lambda node: decimal.Decimal(10**25 + node),
    "pair": lambda node: (node // 2, node % 2),
    "record": lambda node: {"shop": "a", "number": node},
}


@pytest.mark.parametrize("kind", TYPED_IDS)
def test_ids_of_any_type_are_the_ends(tmp_path, as_table, kind):
    ids = [TYPED_IDS[kind](node) for node in range(4)]
    edges = pandas.DataFrame({"day": [7, 8, 9], "count": [8, 9, 7], "src": ids[:3], "dst": ids[1:]})
    alone = create(tmp_path / "a", as_table(edges))
    assert (alone.num_nodes, alone.num_edges) == (4, 3)
    nodes = pandas.DataFrame({"size": [3.5, 2.5, 1.5, 0.5], "id": ids[::-1]})
    store = create(tmp_path / "b", {"edges": as_table(edges), "nodes": nodes})
    assert store.features().tolist() == [[3.5], [2.5], [1.5], [0.5]]
    assert store.edge_index.tolist() == [[1, 2, 3], [0, 1, 2]]
    if kind == "text as bytes":
        assert store.ids.tolist() == ["né3", "né2", "né1", "né0"]


def test_what_is_left_out_is_named(tmp_path, as_table):
    edges = ring_of(range(3)).set_axis(list("abc"))
    nodes = pandas.DataFrame({"size": [0.5, 1.5, 2.5], "photo": [bytes(100)] * 3, "more": [{"a": 1}] * 3})
    with pytest.warns(UserWarning, match="left out") as caught:
        assert create(tmp_path / "s", {"edges": as_table(edges), "nodes": as_table(nodes)}).num_features == 1
    said = " ".join(str(warning.message) for warning in caught)
    assert "photo, more" in said
    assert "index" in said


def test_the_uses_of_columns_are_logged_and_an_unused_one_is_a_warning(tmp_path, caplog):
    truth = truth_of(range(COUNT))
    ring = ring_of(range(COUNT))
    edges = pandas.concat([ring, ring.rename(columns={"src": "dst", "dst": "src"})])
    masks = {f"{split}_mask": truth["split"].to_numpy() == split for split in SPLITS}
    sources = [
        {"edges": edges, "nodes": truth.rename_axis("id")},
        {"edges": edges.to_numpy(), "nodes": truth[["size"]], "labels": truth["label"], "splits": truth["split"]},
        {"edge_index": edges.to_numpy().T, "x": truth["size"].to_numpy(), "y": truth["label"].to_numpy(), **masks},
    ]
    with warnings.catch_warnings(), caplog.at_level("INFO", "capsule_gnn"):
        warnings.simplefilter("error")
        for source in sources:
            create(tmp_path / "s", source, force=True)
    assert "'size'" in caplog.text
    with pytest.warns(UserWarning, match="not used: 'note'"):
        create(tmp_path / "t", edges.assign(note="a"))


def test_the_keywords_of_types_and_encodings(tmp_path):
    ratings = pandas.DataFrame({"user": [1, 1, 2], "item": [1, 2, 1]})
    with pytest.raises(Error, match='`source_type="'):
        create(tmp_path / "s", ratings)
    store = create(tmp_path / "s", ratings, source_type="user", target_type="item")
    assert (store.num_nodes, store.num_edges) == (4, 3)

    (tmp_path / "old.csv").write_text("src,dst\nGruß,CAFÉ\n", "cp1252")
    with pytest.raises(Error, match='`encoding="cp1252"`'):
        create(tmp_path / "t", tmp_path / "old.csv")
    assert create(tmp_path / "t", tmp_path / "old.csv", encoding="cp1252").ids.tolist() == ["Gruß", "CAFÉ"]
    assert create(tmp_path / "u", ring_of(["ß", "É"]), encoding="cp1252").ids.tolist() == ["ß", "É"]


def test_the_ends_may_be_the_levels_of_an_index(tmp_path):
    weights = pandas.Series([2.0, 3.0], pandas.MultiIndex.from_tuples([("a", "b"), ("b", "c")]), name="weight")
    store = create(tmp_path / "s", {"edges": weights})
    assert store.ids[store.edge_index].tolist() == [["a", "b"], ["b", "c"]]
    assert store.edge_weight.tolist() == [2, 3]
