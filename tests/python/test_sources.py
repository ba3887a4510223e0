"""Frames of other libraries, SciPy's matrices, schemas as mappings, and GraphBolt's typed folders."""

import numpy as np
import pytest
from capsule_gnn import Error, create, update
from numpy.testing import assert_array_equal

pandas = pytest.importorskip("pandas")
pyarrow = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)
NODES = pandas.DataFrame(
    {
        "id": [f"an account with a long name {node}" for node in range(50)],
        "balance": RANDOM.random(50),
        "since": pandas.date_range("2020-01-01", periods=50),
        "city": pandas.Categorical(RANDOM.choice(["Rome", "Oslo"], 50)),
        "vector": list(RANDOM.random((50, 3))),
        "label": RANDOM.integers(0, 2, 50),
    }
)
EDGES = pandas.DataFrame(
    {"src": RANDOM.choice(NODES["id"], 300), "dst": RANDOM.choice(NODES["id"], 300), "weight": RANDOM.random(300)}
)


def once(frame):
    table = pyarrow.Table.from_pandas(frame)
    return pyarrow.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(7)))


FRAMES = {
    "pyarrow": pyarrow.Table.from_pandas,
    "a stream that goes by once": once,
    "polars": lambda frame: pytest.importorskip("polars").from_pandas(frame),
    "duckdb": lambda frame: pytest.importorskip("duckdb").connect().from_arrow(pyarrow.Table.from_pandas(frame)),
}


def assert_same(found, expected):
    for name in ("ids", "edge_index", "edge_weight", "y", "train_mask"):
        assert_array_equal(getattr(found, name), getattr(expected, name))
    assert_array_equal(found.features(), expected.features())


@pytest.mark.parametrize("kind", FRAMES)
def test_any_frame_gives_the_store_that_pandas_gives(tmp_path, kind):
    found = create(tmp_path / "a", {"edges": FRAMES[kind](EDGES), "nodes": FRAMES[kind](NODES)})
    assert_same(found, create(tmp_path / "b", {"edges": EDGES, "nodes": NODES}))
    assert found.num_features == 7


def test_a_series_of_polars_has_labels_in_the_order_of_the_nodes(tmp_path):
    nodes = pytest.importorskip("polars").from_pandas(NODES)
    store = create(tmp_path / "s", {"edges": EDGES, "nodes": nodes.drop("label"), "labels": nodes["label"]})
    assert_array_equal(store.y, NODES["label"])


def test_a_failing_stream_is_told_and_leaves_nothing(tmp_path):
    def batches():
        yield from pyarrow.Table.from_pandas(EDGES).to_batches()
        raise ZeroDivisionError("the query broke")

    with pytest.raises((Error, ZeroDivisionError), match="the query broke"):
        create(tmp_path / "s", pyarrow.RecordBatchReader.from_batches(pyarrow.Schema.from_pandas(EDGES), batches()))
    with pytest.raises(Error, match="two columns called 'src'"):
        create(tmp_path / "s", EDGES.set_axis(["src", "dst", "src"], axis=1))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil"])
def test_scipy_matrices(tmp_path, form):
    sparse = pytest.importorskip("scipy.sparse")
    adjacency, x = (sparse.random(40, width, 0.1, form, np.float32, 0) for width in (40, 600))
    for name, source in {
        "a": adjacency,
        "b": {"adj": adjacency, "x": x},
        "c": {"edges": adjacency, "nodes": x},
    }.items():
        store = create(tmp_path / name, source)
        assert_array_equal(
            sparse.coo_matrix((store.edge_weight, store.edge_index), (40, 40)).toarray(), adjacency.toarray()
        )
        assert name == "a" or np.array_equal(store.features(), x.toarray())


def test_a_series_may_be_a_frame(tmp_path):
    speeds = pandas.DataFrame(
        RANDOM.random((60, 3)), pandas.date_range("2024-01-01", periods=60, freq="h"), list("abc")
    )
    store = create(
        tmp_path / "s", {"edges": pandas.DataFrame({"src": ["a", "b"], "dst": ["c", "a"]}), "series": speeds}
    )
    assert (store.num_steps, store.ids.tolist()) == (60, list("abc"))
    assert_array_equal(store._read("series"), speeds.to_numpy(np.float32))


SCHEMA = """
missing = "mean"
[nodes."an account"]
files = "nodes.csv"
id = "id"
features = ["balance"]
label = "label"
[edges.pays]
files = "edges.csv"
source = { column = "src", type = "an account" }
target = { column = "dst", type = "an account" }
weight = "weight"
"""


def test_a_mapping_gives_the_store_that_its_schema_file_gives(tmp_path, monkeypatch):
    tomllib = pytest.importorskip("tomllib")
    monkeypatch.chdir(tmp_path)
    NODES.drop(columns="vector").to_csv("nodes.csv", index=False)
    EDGES.to_csv("edges.csv", index=False)
    (tmp_path / "schema.toml").write_text(SCHEMA)
    schema = tomllib.loads(SCHEMA)
    stores = [create("file", "schema.toml"), create("paths", schema)]
    schema["nodes"]["an account"]["files"] = NODES.set_index("id")
    schema["edges"]["pays"]["files"] = [EDGES[:90], once(EDGES[90:])]
    stores.append(create("frames", schema))
    schema["edges"]["pays"]["files"] = EDGES[:90]
    stores.append(update(create("grown", schema), {"edges": {"pays": {"files": EDGES[90:]}}}))
    for store in stores:
        assert store.edge_types == [("an account", "pays", "an account"), ("an account", "rev_pays", "an account")]
        assert_array_equal(store["an account"].ids[store["pays"].edge_index.T], EDGES[["src", "dst"]])
        assert_array_equal(store["rev_pays"].edge_weight, EDGES["weight"].to_numpy(np.float32))
        assert_array_equal(store["an account"].features()[:, 0], NODES["balance"].to_numpy(np.float32))
        assert_array_equal(store.train_mask, stores[0].train_mask)

    schema["edges"]["pays"]["files"] = EDGES.assign(dst="stranger")
    with pytest.raises(Error, match=r"^source\['edges'\]\['pays'\], row 1.*'stranger'"):
        create("refused", schema)
    schema["edges"]["pays"]["wieght"] = "weight"
    with pytest.raises(Error, match=r"^the source.*wieght"):
        create("refused", schema)


@pytest.mark.parametrize("edge_format", ["numpy", "csv"])
def test_a_typed_graphbolt_folder_whatever_its_features_are_called(tmp_path, edge_format):
    yaml = pytest.importorskip("yaml")
    arrays = {
        "title": RANDOM.random((30, 4), np.float32),
        "year": RANDOM.integers(1990, 2020, 30),
        "stars": RANDOM.random((80, 2)),
    }
    arrays |= {
        "ends": np.stack([RANDOM.integers(0, 20, 80), RANDOM.integers(0, 30, 80)]),
        "when": RANDOM.integers(0, 9, 80),
    }
    arrays |= {"seeds": np.array([4, 2, 9]), "labels": np.array([1, 0, 1])}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    np.savetxt(tmp_path / "ends.csv", arrays["ends"].T, "%d", ",")

    def saved(name, **keys):
        return {"format": "numpy", "path": f"{name}.npy", "name": name, **keys}

    key = "user:rates:film"
    ends = saved("ends", type=key) if edge_format == "numpy" else {"format": "csv", "path": "ends.csv", "type": key}
    metadata = {
        "graph": {"nodes": [{"type": "user", "num": 21}, {"type": "film", "num": 30}], "edges": [ends]},
        "feature_data": [
            *(saved(name, domain="node", type="film") for name in ("title", "year")),
            *(saved(name, domain="edge", type=key) for name in ("stars", "when")),
        ],
        "tasks": [{"name": "genre", "train_set": [{"type": "film", "data": [saved("seeds"), saved("labels")]}]}],
    }
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    store = create(tmp_path / "s", tmp_path, time_attr="when")
    assert store.node_types == {"user": 21, "film": 30}
    assert_array_equal(store["film"].features(), np.column_stack([arrays["title"], arrays["year"]]))
    assert_array_equal(store["rates"].edge_index, arrays["ends"])
    assert_array_equal(store["rates"].edge_attr, arrays["stars"].astype(np.float32))
    assert_array_equal(store["rates"].time, arrays["when"])
    assert (store.split("train").tolist(), store.y[[2, 4, 9]].tolist()) == ([2, 4, 9], [0, 1, 1])


def ring_schema(nodes, **keys):
    ends = {"source": {"column": "a", "type": "n"}, "target": {"column": "b", "type": "n"}}
    edges = pandas.DataFrame({"a": nodes["id"].to_numpy(), "b": np.roll(nodes["id"], 1)})
    return {"nodes": {"n": {"files": nodes, "id": "id", **keys}}, "edges": {"to": {"files": edges, **ends}}}


def test_a_series_in_a_schema_must_have_its_tables_index(tmp_path):
    nodes = pandas.DataFrame({"id": [0, 1, 2], "age": [3.0, 1.5, 2.0]}, index=[7, 8, 9])
    labels = pandas.Series([0, 1, 2], index=[7, 8, 9])
    assert create(tmp_path / "s", ring_schema(nodes, labels=labels, features=nodes.columns[1:])).y.tolist() == [0, 1, 2]
    for keys in ({"labels": labels[::-1]}, {"labels": labels, "train": labels[::-1] > 0}):
        with pytest.raises(Error, match="another index than its table"):
            create(tmp_path / "t", ring_schema(nodes, **keys))


def test_the_bins_of_pandas_cut_are_classes(tmp_path):
    nodes = pandas.DataFrame({"id": range(4), "band": pandas.cut([1, 7, 2, 8], [0, 5, 10])})
    store = create(tmp_path / "s", ring_schema(nodes, label="band"))
    assert [store.label_names[label] for label in store.y] == ["(0, 5]", "(5, 10]"] * 2


def test_a_column_of_ids_does_not_pass_for_numbers(tmp_path):
    nodes = pandas.DataFrame({"id": [2, 1, 0], "age": [0.5, 1.5, 2.5]})
    own = create(tmp_path / "s", ring_schema(nodes, features=["age"]))["n"]
    with pytest.raises(Error, match="may be ids or the store's numbers"):
        own.features(nodes["id"])
    assert own.features(pandas.Index(own.ids.astype(str)).get_indexer(nodes["id"].astype(str))).ravel().tolist() == [
        0.5,
        1.5,
        2.5,
    ]
