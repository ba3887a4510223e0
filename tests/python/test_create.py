import os
import subprocess
import sys
from pathlib import Path

import capsule_gnn
import numpy as np
import pytest
from capsule_gnn import Error, create
from capsule_gnn._sources import stage
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NODES, EDGES = 60, 300
MASKS = ("train_mask", "val_mask", "test_mask")
ODD_IDS = [
    "id",
    "a,b",
    'say "hi"',
    "two\nlines",
    "x\n\ny",
    "007",
    "7",
    "NA",
    "null",
    "#tag",
    "é中",
    "-3",
    "=1+1",
    "a;b",
]


@pytest.fixture(autouse=True)
def _small_pieces_and_no_litter(monkeypatch, tmp_path):
    monkeypatch.setattr(stage, "_LARGEST_PIECE", 1000)
    yield
    assert not list(tmp_path.rglob(".capsule*"))


@pytest.fixture
def graph():
    random = np.random.default_rng(0)
    x = random.standard_normal((NODES, 5), np.float32)
    x[0, :3] = np.finfo(np.float32).max, np.finfo(np.float32).tiny, -0.0
    x.view(np.uint32)[0, 3] = 0x15AE43FD  # Its shortest digits, read as a double, round to its neighbour.
    split = random.integers(0, 4, NODES)
    return {
        "edge_index": random.integers(0, NODES - 2, (2, EDGES)),  # The last nodes have no edge.
        "edge_weight": random.random(EDGES, np.float32),
        "x": x,
        "y": random.integers(0, 3, NODES),
        **{name: split == code for code, name in enumerate(MASKS)},
    }


@pytest.fixture
def frames(graph):
    pandas = pytest.importorskip("pandas")
    ids = np.array(ODD_IDS + [f"n{node}" for node in range(len(ODD_IDS), NODES)], object)
    sources, targets = ids[graph["edge_index"]]
    nodes = {"id": ids, "first": graph["x"][:, 0], "rest": list(graph["x"][:, 1:]), "label": graph["y"]}
    return {
        "edges": pandas.DataFrame({"src": sources, "dst": targets, "weight": graph["edge_weight"]}),
        "nodes": pandas.DataFrame(nodes | {name: graph[name] for name in MASKS}),
    }


def assert_holds(store, graph):
    sources, targets = graph["edge_index"]
    weights = graph.get("edge_weight")
    # Repeated edges that have features stay in the source's order.
    by_weight = weights is not None and not store.num_edge_features
    order = np.lexsort((-weights, sources, targets) if by_weight else (sources, targets))
    assert_array_equal(store.edge_index, graph["edge_index"][:, order])
    assert_array_equal(store.edge_weight, None if weights is None else weights[order])
    assert_array_equal(store.features().view(np.uint32), graph["x"].view(np.uint32))
    for name in ("y", *MASKS):
        assert_array_equal(getattr(store, name), graph[name])


def python_with(script, *arguments, **how):
    package = str(Path(capsule_gnn.__file__).parent.parent)
    words = [sys.executable, "-B", "-c", script, *map(str, arguments)]
    return subprocess.Popen(words, env=os.environ | {"PYTHONPATH": package}, text=True, **how)


# Paths and options.


def test_a_path_may_look_like_a_flag(tmp_path, graph, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("--in [a,b].npz", **graph)
    assert_holds(create("-out 'é'\n\udcff", "--in [a,b].npz"), graph)


def test_options_are_flags(tmp_path):
    source = {"edge_index": [[0], [1]], "x": [np.nan, *range(9)], "y": [0, 1] * 5}
    store = create(tmp_path / "s", source, undirected=True, missing=-2.5, split=(0.2, 0.2, 0.6), force=False, like=None)
    assert_array_equal(store.edge_index, [[1, 0], [0, 1]])
    assert store.features([0]) == -2.5
    assert [len(store.split(name)) for name in ("train", "val", "test")] == [2, 2, 6]


def test_a_keyword_overrules_a_config_file(tmp_path):
    (tmp_path / "c.toml").write_text("undirected = true")
    source = {"edge_index": [[0], [1]]}
    assert create(tmp_path / "a", source, config=tmp_path / "c.toml").num_edges == 2
    assert create(tmp_path / "b", source, config=tmp_path / "c.toml", undirected=False).num_edges == 1


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"undirect": True}, TypeError, "no option 'undirect'; did you mean 'undirected'"),
        ({"json": True}, TypeError, "no option 'json'"),
        ({"features": "x.npy"}, TypeError, "name files in the source"),
        ({"force": "no"}, TypeError, "force is 'no'; give True or False"),
        ({"normalize": "both"}, Error, "`normalize`: both not in"),
        ({"memory": "1MiB"}, Error, "raise `memory` to at least"),
    ],
)
def test_bad_options_are_refused(tmp_path, graph, options, kind, message):
    with pytest.raises(kind, match=message):
        create(tmp_path / "s", graph, **options)
    assert not list(tmp_path.iterdir())


def test_a_store_in_the_way_is_noticed_before_staging(tmp_path, graph):
    create(tmp_path / "new" / "s", {"edge_index": [[0], [1]]})
    with pytest.raises(Error, match="`force`"):
        create(tmp_path / "new" / "s", {"edge_index": "staging would refuse this"})
    assert_holds(create(tmp_path / "new" / "s", graph, force=True), graph)


def test_notes_are_warnings_at_the_callers_line(tmp_path, graph, capfd):
    with pytest.warns(UserWarning) as said:
        create(tmp_path / "s", {"edge_index": graph["edge_index"], "pos": graph["x"]}, split=[1, 0, 0])
    text = "\n".join(str(warning.message) for warning in said)
    for part in (
        "left out: source['pos']",
        "made from its degrees",
        "`split` is not used",
        "the source has no features",
    ):
        assert part in text
    assert {warning.filename for warning in said} == {__file__}
    assert capfd.readouterr() == ("", "")


def test_the_console_script_is_the_command(tmp_path):
    child = python_with("from capsule_gnn._script import main; main()", "nonsense", stderr=subprocess.PIPE)
    assert "there is no command nonsense" in child.communicate()[1]
    assert child.returncode == 2


def test_numpy_is_all_that_arrays_need(tmp_path):
    script = """
import sys, capsule_gnn
capsule_gnn.create(sys.argv[1], {"edge_index": [[0, 1], [1, 0]], "x": [1, 2]})
print(*{"torch", "pandas", "pyarrow", "yaml", "dgl"} & sys.modules.keys(), end="")
"""
    child = python_with(script, tmp_path / "s", stdout=subprocess.PIPE)
    assert (child.communicate()[0], child.returncode) == ("", 0)


# Arrays.


@pytest.mark.parametrize(
    "layout",
    [
        np.asarray,
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder()),
        np.ndarray.tolist,
    ],
)
def test_arrays(tmp_path, graph, layout):
    assert_holds(create(tmp_path / "s", {name: layout(array) for name, array in graph.items()}), graph)


def test_an_open_npz(tmp_path, graph):
    np.savez(tmp_path / "g.npz", **graph, notes=np.array([{}], object))
    with np.load(tmp_path / "g.npz") as source:
        assert_holds(create(tmp_path / "s", source), graph)


def test_num_nodes_keeps_the_last_isolated_ones(tmp_path):
    store = create(tmp_path / "s", {"edge_index": np.empty((2, 0), int), "num_nodes": 5, "x": None})
    assert (store.num_nodes, store.num_edges, store.num_features) == (5, 0, 16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": None}, "has no edge_index"),
        ({"edge_index": [[0], [NODES]], "edge_weight": None}, rf"^source\['edge_index'\].*{NODES}"),
        ({"y": [0, 1]}, r"^source\['y'\]"),
        ({"y": ["cat"] * NODES}, r"source\['y'\] holds <U3"),
        ({"x": np.full(NODES, np.nan)}, "`missing`"),
        ({"x": np.ma.zeros(NODES)}, "masked array"),
        ({"num_nodes": 3}, "a row for each of the 3 nodes"),
    ],
)
def test_faults_are_told_in_the_sources_terms(tmp_path, graph, change, message):
    with pytest.raises(Error, match=message) as caught:
        create(tmp_path / "s", graph | change)
    assert str(tmp_path) not in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_an_unknown_source_is_refused(tmp_path, graph):
    with pytest.raises(TypeError, match="type ndarray"):
        create(tmp_path / "s", graph["edge_index"])


def test_only_a_whole_and_current_map_is_linked(tmp_path, graph, monkeypatch):
    links, make_link = [], Path.symlink_to
    monkeypatch.setattr(Path, "symlink_to", lambda link, to: (links.append(to.name), make_link(link, to)))
    path, x = tmp_path / "x.npy", graph["x"]

    def check(array, *, linked):
        links.clear()
        store = create(tmp_path / "s", {"edge_index": [[0], [1]], "x": array}, force=True)
        assert_array_equal(store.features(), array.astype(np.float32))
        assert links == ["x.npy"] * linked

    np.save(path, x)
    mapped = np.load(path, mmap_mode="r+")
    mapped[1] = 5
    check(mapped, linked=True)
    for view in (mapped[1:], mapped[::-1], mapped.view(np.uint32)):
        check(view, linked=False)
    private = np.load(path, mmap_mode="c")
    private[2] = 6
    check(private, linked=False)
    path.unlink()
    np.save(path, -x)
    check(mapped, linked=False)


PEAK_GROWTH = """
import re, sys, warnings, numpy, capsule_gnn
from pathlib import Path
warnings.simplefilter("ignore")
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
x = numpy.memmap(sys.argv[1], numpy.float32, "r").reshape(-1, 256)
before = peak()
capsule_gnn.create(sys.argv[2], {"edge_index": [[0], [1]], "x": x[:, :32]}, memory="24MiB")
print(peak() - before)
"""


def test_staging_a_map_stays_inside_the_budget(tmp_path):
    if "VmHWM" not in Path("/proc/self/status").read_text():
        pytest.skip("this kernel does not tell the peak")
    with (tmp_path / "x").open("wb") as file:
        file.truncate(96 << 20)
    child = python_with(PEAK_GROWTH, tmp_path / "x", tmp_path / "s", stdout=subprocess.PIPE)
    assert int(child.communicate()[0]) < 24 << 20


def test_ctrl_c_while_staging_leaves_nothing(tmp_path, graph):
    class Interrupted:
        def __array__(self, *_, **__):
            assert list((tmp_path / "scratch").glob(".capsule*/edge_index.npy"))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        create(tmp_path / "s", graph | {"y": Interrupted()}, scratch=tmp_path / "scratch")
    assert list(tmp_path.rglob("*")) == [tmp_path / "scratch"]


def test_a_full_disk_is_an_error(tmp_path):
    script = """
import resource, sys, numpy, capsule_gnn
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
capsule_gnn.create(sys.argv[1], {"edge_index": numpy.zeros((2, 9000), int)})
"""
    said = python_with(script, tmp_path / "s", stderr=subprocess.PIPE).communicate()[1]
    assert f"Error: cannot copy the source to {tmp_path}: File too large" in said


# PyG and DGL.


def test_pyg(tmp_path, graph):
    geometric = pytest.importorskip("torch_geometric")
    import torch

    data = geometric.data.Data(**{name: torch.from_numpy(array) for name, array in graph.items()})
    data.edge_index = geometric.EdgeIndex(data.edge_index)
    data.x.requires_grad_()
    data.edge_attr = torch.ones(EDGES, 2)
    data.edge_time = torch.ones(EDGES)
    with pytest.warns(UserWarning, match=r"left out: data\.edge_time$"):
        store = create(tmp_path / "s", data)
    assert_holds(store, graph)
    assert tuple(store._columns["edge_features"]) == ("f4", EDGES, 2)

    halves = data.x.detach()[1:].bfloat16()
    assert_array_equal(create(tmp_path / "h", {"edge_index": [[0], [1]], "x": halves}).features(), halves.float())
    assert create(tmp_path / "n", geometric.data.Data(edge_index=data.edge_index, num_nodes=NODES)).num_nodes == NODES
    for source, message in [
        (geometric.data.Batch.from_data_list([geometric.data.Data(x=halves)] * 2), "batch of graphs"),
        (geometric.data.Data(edge_index=data.edge_index, x=data.x.to_sparse()), r"data\.x is sparse"),
    ]:
        with pytest.raises(Error, match=message):
            create(tmp_path / "refused", source)


def test_dgl(tmp_path, graph):
    dgl = pytest.importorskip("dgl")
    import torch

    source = dgl.graph(tuple(torch.from_numpy(graph["edge_index"])), num_nodes=NODES, idtype=torch.int32)
    assert create(tmp_path / "bare", source).num_nodes == NODES
    for key, name in {"feat": "x", "label": "y", "age": "y", **{name: name for name in MASKS}}.items():
        source.ndata[key] = torch.from_numpy(graph[name])
    source.edata["weight"] = torch.from_numpy(graph["edge_weight"])[:, None]
    source.edata["feat"] = torch.ones(EDGES, 2)
    with pytest.warns(UserWarning, match=r"left out: ndata\['age'\], edata\['feat'\]$"):
        assert_holds(create(tmp_path / "s", source.formats("csc")), graph)

    with pytest.raises(Error, match="batch of graphs"):
        create(tmp_path / "refused", dgl.batch([source, source]))


# Frames and Parquet.


def test_tables_keep_ids_and_floats_exactly(tmp_path, graph, frames, as_table):
    store = create(tmp_path / "s", {key: as_table(frame) for key, frame in frames.items()})
    assert_holds(store, graph)
    assert store.ids.tolist() == frames["nodes"]["id"].tolist()


def test_edges_alone(tmp_path, frames, as_table):
    edges = frames["edges"].iloc[::2].set_axis([0, 1, "cost"], axis=1).assign(history=[[1, 2]] * (EDGES // 2))
    with pytest.warns(UserWarning, match="left out: history"):
        store = create(tmp_path / "s", as_table(edges.rename(columns=str)), weight_column="cost")
    found = zip(*store.ids[store.edge_index], store.edge_weight, strict=True)
    assert sorted(found) == sorted(zip(edges[0], edges[1], edges["cost"], strict=True))


@pytest.mark.parametrize(("ids", "name"), [(["c", "a", "b"], "account"), (range(1, 4), None), ([2, 0, 1], None)])
def test_the_index_may_hold_the_ids(tmp_path, as_table, ids, name):
    import pandas

    nodes = pandas.DataFrame({"size": [0.5, 1.5, 2.5]}, pandas.Index(ids, name=name))
    edges = pandas.DataFrame({"src": [ids[0], ids[1]], "dst": [ids[1], ids[2]]})
    store = create(tmp_path / "s", {"edges": as_table(edges), "nodes": as_table(nodes)})
    assert_array_equal(store.features(), [[0.5], [1.5], [2.5]])
    assert_array_equal(store.edge_index, [[0, 1], [1, 2]])


def test_column_types_and_gaps(tmp_path, as_table):
    import pandas

    nodes = pandas.DataFrame(
        {
            "id": [2**62 + 1, 5, 6],
            "count": pandas.array([1, None, 3], "Int64"),
            "share": pandas.array([0.1, 0.2, None], "Float32"),
            "open": [True, False, True],
            "city": pandas.Categorical(["Rome", None, "Oslo"]),
            "since": pandas.to_datetime(["2004-01-01T02:00+02:00", "2000-01-01T02:00+02:00", None]),
            "vector": [None, [1.0, None], [3.0, 4.0]],
            "wait": pandas.to_timedelta([1, 2, 3], "s"),
            "label": ["cat", None, "a,b"],
        }
    )
    edges = pandas.DataFrame({"src": [2**62 + 1], "dst": [6]})
    with pytest.warns(UserWarning, match="left out: wait"):
        store = create(tmp_path / "s", {"edges": as_table(edges), "nodes": as_table(nodes)}, missing=-9)
    rows = [[1, 0.1, 1, 0, 1, 4, -9, -9], [-9, 0.2, 0, 0, 0, 0, 1, -9], [3, -9, 1, 1, 0, -9, 3, 4]]
    assert_array_equal(store.features(), np.float32(rows))
    assert_array_equal(store.edge_index, [[0], [2]])
    assert (store.label_names, store.y.tolist()) == (["a,b", "cat"], [1, -1, 0])


def test_a_list_column_is_named_as_one(tmp_path, graph, frames, as_table):
    flags = np.random.default_rng(1).integers(0, 2, (NODES, 3))
    source = {"edges": as_table(frames["edges"]), "nodes": as_table(frames["nodes"].assign(label=list(flags)))}
    store = create(tmp_path / "a", source)
    assert_array_equal(store.y, flags)
    assert_array_equal(store.features(), graph["x"])
    assert_array_equal(create(tmp_path / "b", source, feature_columns="rest").features(), graph["x"][:, 1:])
    assert_array_equal(create(tmp_path / "c", source, feature_columns=["rest:skip"]).features(), graph["x"][:, :1])


@pytest.mark.parametrize(
    ("key", "cells", "message"),
    [
        ("edges", {"dst": "stranger"}, "row 41.*: .* has no node 'stranger'"),
        ("edges", {"dst": None}, "row 41.*: an id is empty"),
        (
            "nodes",
            {"first": np.nan},
            "row 41: column 'first' is empty; fill such cells with `missing=0` or `missing=\"mean\"`",
        ),
        ("nodes", {"rest": np.float32([1, 2])}, "row 41: column 'rest' has a list of 2, and earlier rows of 4"),
    ],
)
def test_faults_name_the_row(tmp_path, frames, as_table, key, cells, message):
    for column, value in cells.items():
        frames[key].at[40, column] = value
    with pytest.raises(Error, match=message) as caught:
        create(tmp_path / "s", {key: as_table(frame) for key, frame in frames.items()})
    assert ".csv" not in str(caught.value)


def test_an_empty_row_is_not_passed_over(tmp_path, frames, as_table):
    edges = frames["edges"][["src", "dst"]].copy()
    edges.loc[40] = None
    with pytest.raises(Error, match="row 41: column 'src' is empty"):
        create(tmp_path / "s", as_table(edges))


@pytest.mark.parametrize("text", ["a ", "12.0", "1e+3"])
def test_a_text_that_changes_is_announced(tmp_path, as_table, text):
    import pandas

    with pytest.warns(UserWarning, match="column 'dst': some texts are not kept"):
        store = create(tmp_path / "s", as_table(pandas.DataFrame({"src": ["b"], "dst": [text]})))
    assert text not in store.ids.tolist()


def test_tables_beside_arrays_and_files(tmp_path, graph):
    pandas = pytest.importorskip("pandas")
    edges = pandas.DataFrame({"src": graph["edge_index"][0], "dst": graph["edge_index"][1], "w": graph["edge_weight"]})
    np.savez(tmp_path / "splits.npz", **graph)
    others = {"nodes": graph["x"], "labels": graph["y"], "splits": tmp_path / "splits.npz"}
    assert_holds(create(tmp_path / "a", {"edges": edges, **others}), graph)

    parts = [tmp_path / "one.csv", tmp_path / "two.csv"]
    edges[:100].astype({"w": float}).to_csv(parts[0], sep=";", index=False)
    edges[100:].astype({"w": float}).to_csv(parts[1], sep=";", index=False)
    assert_holds(create(tmp_path / "b", {"edges": parts, **others}), graph)
    beside_text = others | {"edges": parts, "nodes": pandas.DataFrame(graph["x"]).add_prefix("x")}
    assert_holds(create(tmp_path / "d", beside_text), graph)
    with pytest.raises(Error, match="the keys edges, x; give"):
        create(tmp_path / "c", {"edges": edges, "x": graph["x"]})


def test_parquet_folders(tmp_path, graph, frames):
    pytest.importorskip("pyarrow")
    folder = tmp_path / "graph"
    (folder / "nodes").mkdir(parents=True)
    (folder / "nodes" / "_SUCCESS").touch()
    for part in range(12):
        frames["nodes"][5 * part : 5 * part + 5].to_parquet(folder / "nodes" / f"part-{part}", index=False)
    frames["edges"].to_parquet(folder / "edges.parquet")
    (folder / "labels.csv").touch()
    with pytest.warns(UserWarning, match=r"left out: labels\.csv"):
        assert_holds(create(tmp_path / "a", folder), graph)

    frames["nodes"].to_parquet(tmp_path / "by_label", partition_cols=["label"])
    store = create(tmp_path / "b", {"edges": folder / "edges.parquet", "nodes": tmp_path / "by_label"})
    assert dict(zip(store.ids, store.y, strict=True)) == dict(zip(frames["nodes"]["id"], graph["y"], strict=True))

    frames["edges"].to_parquet(folder / "nodes" / "part-12")
    with pytest.raises(Error, match="part-12 has the columns src, dst, weight, and"):
        create(tmp_path / "c", folder)
    os.truncate(folder / "edges.parquet", 100)
    with pytest.raises(Error, match=r"cannot read .*edges\.parquet"):
        create(tmp_path / "c", folder / "edges.parquet")


# GraphBolt.


def write_graphbolt(folder, graph, edge_format, change=lambda metadata: None):
    yaml = pytest.importorskip("yaml")

    def saved(file, array, **keys):
        np.save(folder / file, array)
        return {"format": "numpy", "path": f"{file}.npy", **keys}

    def set_of(mask):
        seeds = np.flatnonzero(graph[mask])[::-1]
        return [{"data": [saved(mask, seeds, name="seeds"), saved(f"{mask}_y", graph["y"][seeds], name="labels")]}]

    folder.mkdir(exist_ok=True)
    np.savetxt(folder / "edges.csv", graph["edge_index"].T, "%d", ",")
    edges = saved("edges", graph["edge_index"]) if edge_format == "numpy" else {"format": "csv", "path": "edges.csv"}
    links = [{"data": [saved("pairs", graph["edge_index"].T, name="seeds")]}]
    sets = dict(zip(("train_set", "validation_set", "test_set"), map(set_of, MASKS), strict=True))
    metadata = {
        "dataset_name": "test",
        "graph": {"nodes": [{"num": NODES}], "edges": [edges]},
        "feature_data": [
            saved("x", graph["x"], domain="node", name="feat"),
            saved("w", graph["edge_weight"][:, None], domain="edge", name="weight"),
            saved("e", np.ones((len(graph["edge_weight"]), 2)), domain="edge", name="feat"),
        ],
        "tasks": [{"name": "links", **dict.fromkeys(sets, links)}, {"name": "classes", "num_classes": 3, **sets}],
    }
    change(metadata)
    (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return folder


@pytest.mark.parametrize(("edge_format", "edges"), [("numpy", EDGES), ("csv", EDGES), ("csv", 2)])
def test_graphbolt(tmp_path, graph, edge_format, edges, monkeypatch):
    monkeypatch.setattr(stage, "_LARGEST_PIECE", 100)  # So that the labels take several windows.
    graph |= {"edge_index": graph["edge_index"][:, :edges], "edge_weight": graph["edge_weight"][:edges]}
    with pytest.warns(UserWarning, match="left out: the task 'links', the edge feature 'feat'$"):
        store = create(tmp_path / "s", write_graphbolt(tmp_path / "g", graph, edge_format))
    assert_holds(store, graph | {"y": np.where(sum(graph[mask] for mask in MASKS), graph["y"], -1)})


def test_graphbolt_is_read_as_dgl_reads_it(tmp_path, graph):
    graphbolt = pytest.importorskip("dgl.graphbolt")
    folder = write_graphbolt(tmp_path / "g", graph, "csv")
    dataset = graphbolt.OnDiskDataset(str(folder)).load()
    store = create(tmp_path / "s", folder)
    targets = np.repeat(np.arange(NODES), np.diff(dataset.graph.csc_indptr))
    assert sorted(store.edge_index.T.tolist()) == sorted(np.stack([dataset.graph.indices, targets], 1).tolist())
    assert_array_equal(store.features(), dataset.feature.read("node", None, "feat"))
    seeds, labels = dataset.tasks[1].validation_set[:]
    assert_array_equal(store.split("val"), np.sort(seeds))
    assert_array_equal(store.y[seeds], labels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda metadata: metadata.pop("graph"), "it lacks 'graph'"),
        (lambda metadata: metadata["graph"]["nodes"][0].update(num=9), r"x\.npy has the shape \(60, 5\)"),
        (lambda metadata: metadata["graph"]["edges"][0].update(path="metadata.yaml"), "two node numbers on each"),
        (lambda metadata: metadata["feature_data"][0].update(format="torch"), "has the format 'torch'"),
        (lambda metadata: metadata["feature_data"][0].update(path="gone.npy"), r"cannot read .*gone\.npy"),
    ],
)
def test_graphbolt_faults(tmp_path, graph, change, message):
    with pytest.raises(Error, match=message):
        create(tmp_path / "s", write_graphbolt(tmp_path / "g", graph, "csv", change))


@pytest.mark.parametrize(("y", "form"), [([0.5, 1.5], "float32 rows of 1"), ([0.0, 1.0], "an int64 class")])
def test_labels_that_change_their_form_are_announced(tmp_path, y, form):
    with pytest.warns(UserWarning, match=form):
        create(tmp_path / "store", {"edge_index": np.array([[0], [1]]), "x": np.ones((2, 1)), "y": np.array(y)})
