"""The oracle is always the same layers on the whole graph in memory."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import capsule_gnn
import numpy as np
import pytest
from capsule_gnn import Error, infer

torch = pytest.importorskip("torch")

NODES, WIDTH = 3000, 96
TIGHT = "2MiB"  # Holds neither the features nor a table as wide.


@pytest.fixture(scope="module")
def graph(make_store):
    """Directed, with repeated edges and self loops. The last third hear from none, and the last 50 are isolated."""
    random = np.random.default_rng(1)
    edges = np.stack([random.integers(0, NODES - 50, 7000), random.integers(0, 2000, 7000)])
    loops = np.tile(np.arange(0, 2000, 9), (2, 1))
    edges = np.concatenate([edges, edges[:, :300], loops, loops[:, :40]], axis=1)
    x = random.standard_normal((NODES, WIDTH), np.float32)
    store = make_store(edges, x, edge_weight=random.uniform(0.2, 3, edges.shape[1]).astype(np.float32))
    edge_index, weights = torch.from_numpy(store.edge_index), torch.from_numpy(store.edge_weight)
    return SimpleNamespace(store=store, x=torch.from_numpy(x), edge_index=edge_index, weights=weights)


@pytest.fixture(autouse=True)
def one_seeded_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric.nn")


@pytest.fixture
def dgl():
    return pytest.importorskip("dgl")


def as_if_trained(module):
    """Biases start at zero and statistics at the identity, which would hide their loss."""
    with torch.no_grad():
        for name, values in module.state_dict().items():
            if name.endswith(("bias", "running_mean", "running_var")):
                values.uniform_(0.5, 1.5)
    return module.eval()


def assert_same(found, expected):
    expected = expected.detach().numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def add_sources(x, edge_index):
    return x.index_add(0, edge_index[1], x[edge_index[0]])


def add_weighted_sources(x, edge_index, edge_weight):
    return x.index_add(0, edge_index[1], x[edge_index[0]] * edge_weight[:, None])


MODELS = {
    "sage": lambda nn: nn.GraphSAGE(WIDTH, 100, 3, 5, dropout=0.5, norm="batch_norm"),
    "sage, max and jk": lambda nn: nn.GraphSAGE(WIDTH, 16, 2, 5, aggr="max", jk="last", act_first=True, norm="batch"),
    "gcn": lambda nn: nn.GCN(WIDTH, 128, 3, 5, norm="layer_norm", norm_kwargs={"mode": "node"}),
    "gat": lambda nn: nn.GAT(WIDTH, 32, 2, 5, heads=4, dropout=0.5),
    "gatv2": lambda nn: nn.GAT(WIDTH, 32, 2, 5, heads=2, v2=True, act=None),
    "gin": lambda nn: nn.GIN(WIDTH, 16, 2, norm="batch_norm"),
    "edge cnn": lambda nn: nn.EdgeCNN(WIDTH, 16, 2),
}


@pytest.mark.parametrize("name", MODELS)
def test_stock_pyg_models(graph, pyg, name):
    model = as_if_trained(MODELS[name](pyg))
    expected = model(graph.x, graph.edge_index)
    assert_same(infer(graph.store, model.train(), memory=TIGHT), expected)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("options", [{}, {"improved": True}, {"add_self_loops": False}, {"normalize": False}], ids=str)
def test_gcn_conv_has_the_whole_graphs_degrees(graph, pyg, options, weighted):
    conv = as_if_trained(pyg.GCNConv(WIDTH, 8, **options))
    expected = conv(graph.x, graph.edge_index, graph.weights if weighted else None)
    assert_same(infer(graph.store, [conv], memory=TIGHT, edge_weight=weighted), expected)


def test_a_list_of_pyg_convs_modules_and_functions(graph, pyg):
    linear, lazy = torch.nn.Linear(WIDTH, 16), pyg.GCNConv(-1, 24)
    weighted, attention, inner = pyg.GraphConv(24, 8), pyg.TransformerConv(8, 4, heads=2), pyg.SAGEConv(8, 8)
    block = pyg.Sequential("x, edge_index", [(pyg.SAGEConv(8, 3), "x, edge_index -> x"), torch.nn.Tanh()])
    layers = [linear, torch.nn.ReLU(inplace=True), lazy, weighted, torch.tanh, attention]
    layers += [lambda h, edges: h + inner(h, edges), block, torch.nn.functional.softplus]
    found = infer(graph.store, layers, memory=TIGHT, edge_weight=True)

    edges = graph.edge_index
    h = attention(weighted(lazy(linear(graph.x).relu(), edges, graph.weights), edges, graph.weights).tanh(), edges)
    assert_same(found, torch.nn.functional.softplus(block(h + inner(h, edges), edges)))


INEXACT_IN_PYG = {
    "two hops": (lambda nn: [nn.SGConv(WIDTH, 4, K=2)], r"layer 0 \(SGConv\) gives other rows"),
    "unknown degrees": (lambda nn: [nn.SGConv(WIDTH, 4, K=1)], "SGConv"),
    "appnp": (lambda nn: [torch.relu, nn.APPNP(3, 0.1)], r"layer 1 \(APPNP\)"),
    "reversed": (lambda nn: [nn.SAGEConv(WIDTH, 4, flow="target_to_source")], "SAGEConv"),
    "gcn by mean": (lambda nn: [nn.GCNConv(WIDTH, 4, aggr="mean")], "GCNConv"),
    "graph norm": (lambda nn: nn.GraphSAGE(WIDTH, 4, 2, norm="graph_norm"), r"part of GraphSAGE \(GraphNorm\)"),
    "cached": (lambda nn: nn.GCN(WIDTH, 4, 2, cached=True), "cached=True"),
    "jk": (lambda nn: nn.GCN(WIDTH, 4, 2, jk="cat"), "jk='cat'"),
    "third argument": (lambda nn: [nn.GCN2Conv(WIDTH, 0.1)], "fails on a trial graph.*edge_index"),
}


@pytest.mark.parametrize("name", INEXACT_IN_PYG)
def test_inexact_pyg_layers_are_refused(graph, pyg, name):
    make, message = INEXACT_IN_PYG[name]
    with pytest.raises(Error, match=message):
        infer(graph.store, make(pyg))


def test_a_stock_model_with_its_own_forward_is_refused(graph, pyg):
    class Scaled(pyg.GraphSAGE):
        def forward(self, x, edge_index):
            return 2 * super().forward(x, edge_index)

    with pytest.raises(Error, match=r"Scaled\) does more than"):
        infer(graph.store, Scaled(WIDTH, 4, 2))


def test_the_probe_stays_out_of_a_hidden_cache(graph, pyg):
    conv = pyg.GCNConv(WIDTH, 4, cached=True)
    with pytest.raises(Error, match="cached=True"):
        infer(graph.store, [lambda x, edge_index: conv(x, edge_index)])
    assert conv._cached_edge_index is None


DGL_CONVS = {
    "both": lambda nn: nn.GraphConv(WIDTH, 8, allow_zero_in_degree=True, activation=torch.tanh),
    "both, widening": lambda nn: nn.GraphConv(WIDTH, 100, allow_zero_in_degree=True),
    "left": lambda nn: nn.GraphConv(WIDTH, WIDTH, "left", weight=False, bias=False, allow_zero_in_degree=True),
    "right": lambda nn: nn.GraphConv(WIDTH, 8, "right", allow_zero_in_degree=True),
    "sage": lambda nn: nn.SAGEConv(WIDTH, 8, "mean", feat_drop=0.5),
    "sage, pool": lambda nn: nn.SAGEConv(WIDTH, 8, "pool"),
    "gat": lambda nn: nn.GATConv(WIDTH, 4, 3, residual=True, allow_zero_in_degree=True),
    "gin": lambda nn: nn.GINConv(torch.nn.Linear(WIDTH, 8)),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", DGL_CONVS)
def test_dgl_convs(graph, dgl, name, weighted):
    conv = as_if_trained(DGL_CONVS[name](dgl.nn))
    whole = dgl.graph(tuple(graph.edge_index), num_nodes=NODES)
    expected = conv(whole, graph.x, edge_weight=graph.weights if weighted else None)
    assert_same(infer(graph.store, [conv.train()], memory=TIGHT, edge_weight=weighted), expected)


def test_a_dgl_model_that_needs_every_node_to_hear(make_store, dgl):
    nodes = 40_000  # More out-degrees than are counted in one pass.
    random = np.random.default_rng(2)
    edges = np.stack([random.integers(0, nodes, 2 * nodes), np.arange(2 * nodes) // 2])
    x = random.standard_normal((nodes, 4), np.float32)
    first, second, last = dgl.nn.GATConv(4, 3, 2), dgl.nn.GraphConv(6, 8), dgl.nn.SAGEConv(8, 8, "gcn")
    layers = [dgl.nn.Sequential(first), torch.nn.Flatten(), second]
    layers.append(lambda block, h: h[: block.num_dst_nodes()] + last(block, h))

    whole = dgl.graph(tuple(torch.from_numpy(edges)))
    h = second(whole, first(whole, torch.from_numpy(x)).flatten(1))
    assert_same(infer(make_store(edges, x), layers, memory=TIGHT), h + last(whole, h))


def test_inexact_dgl_layers_are_refused(graph, dgl):
    conv = dgl.nn.GraphConv(WIDTH, 4)
    for layer in (dgl.nn.SGConv(WIDTH, 4, k=2), dgl.nn.APPNPConv(2, 0.1), lambda g, x: conv(g, x)):
        with pytest.raises(Error, match="chunks would not be exact"):
            infer(graph.store, [layer])
    with pytest.raises(Error, match="cached=True"):
        infer(graph.store, [dgl.nn.SGConv(WIDTH, 4, cached=True)])


@pytest.mark.parametrize(("memory", "mapped"), [(TIGHT, True), ("3MiB", True), ("64MiB", False), (None, False)])
def test_any_budget_gives_the_same_rows(graph, memory, mapped):
    found = infer(graph.store, [add_sources, torch.tanh, add_weighted_sources], memory=memory, edge_weight=True)
    hidden = add_sources(graph.x, graph.edge_index).tanh()
    assert_same(found, add_weighted_sources(hidden, graph.edge_index, graph.weights))
    assert isinstance(found, np.memmap) == mapped


def test_many_chunks_share_one_pass_over_the_features(graph, monkeypatch):
    chunks, reads = [], []
    features = capsule_gnn.Store.features
    monkeypatch.setattr(capsule_gnn.Store, "features", lambda *given: reads.append(given[1]) or features(*given))
    infer(graph.store, [lambda x, edge_index: chunks.append(len(x)) or add_sources(x, edge_index)], memory=TIGHT)
    passes = np.count_nonzero(np.diff(np.concatenate(reads[1:]).astype(int)) < 0) + 1
    assert 1 < passes < sum(size > 100 for size in chunks) / 4


def test_rows_keep_their_shape_and_type(graph):
    layers = [torch.Tensor.double, lambda x: x.view(-1, 2, WIDTH // 2), add_sources]
    expected = add_sources(graph.x.double().view(NODES, 2, -1), graph.edge_index)
    assert_same(infer(graph.store, layers, memory=TIGHT), expected)
    assert_same(infer(graph.store, [*layers, lambda x: x[:, 0].argmax(1)], memory=TIGHT), expected[:, 0].argmax(1))


def test_a_store_without_weights_or_edges(make_store):
    x = torch.arange(6.0).view(3, 2)
    for edges in (torch.tensor([[0, 1], [1, 2]]), torch.empty((2, 0), dtype=torch.int64)):
        assert_same(infer(make_store(edges, x), [add_weighted_sources], edge_weight=True), add_sources(x, edges))


def test_modes_and_statistics_are_left_as_they_were(graph):
    listed = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(WIDTH).eval())
    hidden = torch.nn.BatchNorm1d(WIDTH)
    random_state = torch.get_rng_state()
    found = infer(graph.store, [listed, lambda x: hidden(x)], device="cpu")
    with pytest.raises(Error):
        infer(graph.store, [listed, lambda x: hidden(x), torch.sum])

    assert [module.training for module in (listed, *listed, hidden)] == [True, True, False, True]
    assert hidden.num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), random_state)
    assert_same(found, hidden.eval()(listed.eval()(graph.x)))


@pytest.mark.parametrize(
    ("layers", "options", "message"),
    [
        ([lambda x: x - x.mean(0)], {}, "gives other rows"),
        ([lambda x: x + 1e-3 * torch.rand_like(x)], {}, "gives other rows"),
        ([lambda x, edges: add_sources(add_sources(x, edges), edges)], {}, "gives other rows"),
        ([torch.zeros_like, lambda x: x.cumsum(0)], {}, "layer 1.*gives other rows"),
        ([lambda x: x.sum(0)], {}, rf"gives shape \({WIDTH},\)"),
        ([lambda x: (x, x)], {}, "gives a tuple"),
        ([lambda x: x[:, : 1 + (len(x) < 100)]], {}, "one type and shape"),
        ([torch.nn.Linear(3, 3)], {}, r"layer 0 \(Linear\) fails on a trial graph"),
        ([torch.Tensor.bfloat16], {}, "NumPy cannot hold"),
        ([], {}, "layers is empty"),
        (["relu"], {}, "layers holds a str"),
        ([add_sources], {"edge_weight": True}, "no layer has an argument called edge_weight"),
        ([add_weighted_sources], {"edge_weight": torch.ones(3)}, "edge_weight is a Tensor"),
        ([torch.relu], {"memory": 1000}, "give memory='2MiB'"),
    ],
)
def test_refusals(graph, layers, options, message):
    with pytest.raises(Error, match=message):
        infer(graph.store, layers, **options)


def test_an_optional_argument_gets_the_edges(graph):
    def layer(x, adj=None):
        return x if adj is None else add_sources(x, adj)

    assert_same(infer(graph.store, [layer]), add_sources(graph.x, graph.edge_index))


def test_likely_oversights_are_announced(graph):
    with pytest.warns(UserWarning, match="nothing between them"):
        infer(graph.store, torch.nn.ModuleList([torch.nn.Identity(), torch.nn.Identity()]))
    with pytest.warns(UserWarning, match="the store has edge weights"):
        infer(graph.store, [lambda x, edge_index, edge_weight=None: x])


def test_a_hub_is_told_a_budget_that_does(make_store):
    x = torch.randn(4000, 64)
    edges = torch.stack([torch.arange(4000), torch.full((4000,), 2500)])
    store = make_store(edges, x)
    with pytest.raises(Error, match="node 2500, which has 4000 incoming edges") as refusal:
        infer(store, [add_sources], memory=TIGHT)
    enough = int(re.search(r"memory='(\d+)MiB'", str(refusal.value))[1])
    assert_same(infer(store, [add_sources], memory=enough << 20), add_sources(x, edges))
    with pytest.raises(Error, match="node 2500"):
        infer(store, [add_sources], memory=(enough - 1) << 20)


def test_out_appears_whole_or_not_at_all(graph, tmp_path):
    def interrupted(x):
        if len(x) > 100:
            raise KeyboardInterrupt
        return x

    out, expected = tmp_path / "rows.npy", add_sources(graph.x, graph.edge_index)
    assert_same(infer(graph.store, add_sources, out=str(out)), expected)
    with pytest.raises(KeyboardInterrupt):
        infer(graph.store, [torch.relu, add_sources, interrupted], memory=TIGHT, out=out, scratch=tmp_path)
    assert list(tmp_path.iterdir()) == [out]
    assert_same(np.load(out), expected)


def test_out_replaces_only_an_earlier_result(graph, tmp_path):
    np.save(tmp_path / "mine.npy", np.arange(3))
    (tmp_path / "mine.csv").write_text("a,b")
    for out in (tmp_path / "mine.npy", tmp_path / "mine.csv"):
        before = out.read_bytes()
        with pytest.raises(Error, match="infer did not write it"):
            infer(graph.store, [torch.relu], out=out)
        assert out.read_bytes() == before
    with pytest.raises(Error, match="inside the store"):
        infer(graph.store, [torch.relu], out=graph.store.path / "rows.npy")
    infer(graph.store, [torch.relu], out=tmp_path / "rows.npy")
    assert_same(infer(graph.store, [torch.neg], out=tmp_path / "rows.npy"), -graph.x)


def test_places_that_cannot_be_written(graph, tmp_path):
    with pytest.raises(Error, match=r"absent.*give scratch="):
        infer(graph.store, [torch.relu], memory=TIGHT, scratch=tmp_path / "absent")
    with pytest.raises(Error, match=r"absent.*give out="):
        infer(graph.store, [torch.relu], out=tmp_path / "absent" / "rows.npy")
    with pytest.raises(Error, match="out is the folder"):
        infer(graph.store, [torch.relu], out=tmp_path)


MEASURE_GROWTH = """
import re, sys
from pathlib import Path
import capsule_gnn
assert "torch" not in sys.modules
import torch

def resident(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) << 10

def hop(x, edge_index):
    return x.index_add(0, edge_index[1], x[edge_index[0]])

torch.set_num_threads(1)
small, large, budget, out = sys.argv[1:]
layers = [hop, torch.relu, hop]
capsule_gnn.infer(capsule_gnn.open(small), layers, memory="2MiB")  # Brings in torch's code.
Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
before = resident("VmRSS")
capsule_gnn.infer(capsule_gnn.open(large), layers, memory=int(budget), out=out)
print(resident("VmHWM") - before)
"""


def test_resident_memory_stays_inside_the_budget(graph, make_store, tmp_path):
    budget, nodes = 12 << 20, 140_000
    random = np.random.default_rng(3)
    x, edges = random.random((nodes, WIDTH), np.float32), random.integers(0, nodes, (2, nodes))
    assert x.nbytes > 4 * budget
    arguments = [graph.store.path, make_store(edges, x).path, str(budget), tmp_path / "rows.npy"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, "-Bc", MEASURE_GROWTH, *arguments], env=environment, capture_output=True)
    assert child.returncode == 0, child.stderr.decode()
    assert budget // 4 < int(child.stdout) < budget

    x, edges = torch.from_numpy(x), torch.from_numpy(edges)
    assert_same(np.load(tmp_path / "rows.npy")[::7], add_sources(add_sources(x, edges).relu(), edges)[::7])
