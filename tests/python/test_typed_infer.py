import numpy as np
import pytest
from capsule_gnn import Error, create, infer
from typed_graphs import as_pyg

geometric = pytest.importorskip("torch_geometric")
torch = pytest.importorskip("torch")
nn = geometric.nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COUNTS = {"user": 900, "item": 400, "tag": 7}
KEYS = [
    ("user", "to", "item"),
    ("item", "to", "user"),
    ("user", "knows", "user"),
    ("tag", "on", "item"),
    ("item", "has", "tag"),
]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    types = {
        name: {"x": random.standard_normal((count, 2 + len(name) + count % 5), np.float32)}
        for name, count in COUNTS.items()
    }
    return as_pyg(
        types,
        {key: {"edge_index": np.stack([random.integers(0, COUNTS[end], 1500) for end in key[::2]])} for key in KEYS},
    )


@pytest.fixture(scope="module")
def store(data, tmp_path_factory):
    return create(tmp_path_factory.mktemp("typed") / "s", data)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, rows in expected.items():
        np.testing.assert_allclose(found[name], rows.detach(), atol=1e-4)


class Residual(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.SAGEConv((-1, -1), 8), nn.GATConv((-1, -1), 8, add_self_loops=False)
        self.skip, self.norm, self.head = nn.Linear(-1, 8), torch.nn.BatchNorm1d(8), nn.Linear(-1, 1)

    def forward(self, x, edge_index):
        hidden = self.norm(self.first(x, edge_index)).relu()
        return self.head(self.second(hidden, edge_index) + hidden + self.skip(x)).squeeze(-1)


@pytest.mark.parametrize("memory", ["8MiB", "1GiB"])
@pytest.mark.parametrize("make", [Residual, lambda: nn.GraphSAGE((-1, -1), 8, 3, 3, jk="cat")])
def test_a_model_from_to_hetero(store, data, make, memory):
    model = nn.to_hetero(make(), store.metadata())
    model(data.x_dict, data.edge_index_dict)
    found = infer(store, model, memory=memory)
    assert model.training
    assert_same(found, model.eval()(data.x_dict, data.edge_index_dict))


def test_layers_of_dicts(store, data, tmp_path):
    project = nn.HeteroDictLinear({name: store[name].num_features for name in COUNTS}, 8)
    attend = nn.HGTConv(8, 8, store.metadata(), heads=2)
    last = nn.HeteroConv({key: nn.SAGEConv(8, 3) for key in KEYS[:3]})
    found = infer(store, [project, torch.relu, attend, last], memory="16MiB", out=tmp_path / "out.npy")
    hidden = attend({name: rows.relu() for name, rows in project(data.x_dict).items()}, data.edge_index_dict)
    assert_same(found, last(hidden, data.edge_index_dict))
    assert "tag" not in found


def test_a_type_with_no_features_is_known_by_its_ids(tmp_path, data):
    bare = data.clone()
    del bare["item"].x
    bare["item"].num_nodes = COUNTS["item"]
    rows, conv = torch.nn.Embedding(COUNTS["item"], 5), nn.HeteroConv({key: nn.SAGEConv((-1, -1), 3) for key in KEYS})
    expected = conv(bare.x_dict | {"item": rows.weight}, bare.edge_index_dict)
    layers = [lambda x_dict, n_id_dict: x_dict | {"item": rows(n_id_dict["item"])}, conv]
    assert_same(infer(create(tmp_path / "s", bare), layers, memory="8MiB"), expected)


def test_two_hops_in_one_layer_are_refused(store):
    first, second = (nn.HeteroConv({key: nn.SAGEConv((-1, -1), 3) for key in KEYS}) for _ in range(2))
    with pytest.raises(Error, match="chunks would not be exact"):
        infer(store, lambda x_dict, edge_index_dict: second(first(x_dict, edge_index_dict), edge_index_dict))


def test_a_layer_that_would_miss_its_edge_features_is_refused(tmp_path):
    data = geometric.data.Data(torch.ones(2, 3), torch.tensor([[0, 1], [1, 0]]), edge_attr=torch.rand(2, 2))
    for name, graph in (("plain", data), ("typed", data.to_heterogeneous())):
        with pytest.raises(Error, match="gives no edge features"):
            infer(create(tmp_path / name, graph), [nn.GATConv(3, 2, edge_dim=2)])
