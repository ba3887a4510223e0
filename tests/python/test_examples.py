import runpy
import sys
from pathlib import Path

import capsule_gnn
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"


@pytest.fixture(scope="module")
def cora(real_data, tmp_path_factory):
    return capsule_gnn.create(tmp_path_factory.mktemp("cora") / "store", real_data("cora/cora.npz"), undirected=True)


@pytest.fixture
def accuracy_of(monkeypatch, capsys):
    def run(example, *arguments):
        pytest.importorskip("torch").manual_seed(0)
        monkeypatch.setattr(sys, "argv", [example, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / example))
        return float(capsys.readouterr().out.split()[-1])

    return run


def test_pyg_learns_as_much_after_as_before(cora, accuracy_of, in_memory, tmp_path):
    pytest.importorskip("torch").save(in_memory(cora), tmp_path / "cora.pt")
    before = accuracy_of("pyg_before.py", tmp_path / "cora.pt")
    assert accuracy_of("pyg_after.py", cora.path) > before - 0.03 > 0.6


@pytest.mark.parametrize("name", ["pyg", "relbench", "lightgcn"])
def test_only_the_graph_and_the_loader_change(name):
    before, after = (set((EXAMPLES / f"{name}_{when}.py").read_text().splitlines()) for when in ("before", "after"))
    assert len(before - after) == 2 and all("capsule_gnn" in line for line in after - before)


def typed_graph(key, sources, targets, folder, **nodes):
    """Saved, and as a store."""
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")
    data = pyg.data.HeteroData()
    for name, attributes in nodes.items():
        data[name].update(attributes)
    data[key].edge_index = torch.from_numpy(np.stack([sources, targets]))
    data[key[2], f"rev_{key[1]}", key[0]].edge_index = data[key].edge_index.flip(0)
    torch.save(data, folder / "graph.pt")
    return folder / "graph.pt", capsule_gnn.create(folder / "store", data).path


def test_the_temporal_model_learns_from_the_latest_rows_before_and_after(accuracy_of, tmp_path):
    torch, random = pytest.importorskip("torch"), np.random.default_rng(0)
    moods = random.integers(2, size=(300, 10))  # Of each user, for ten days at a time.
    users, days = np.divmod(np.arange(300 * 100), 100)
    visits = {"x": torch.tensor(moods[users, days // 10, None]).float(), "time": torch.tensor(days * 86_400)}
    key = "visit", "of", "user"
    graphs = typed_graph(key, np.arange(len(users)), users, tmp_path, visit=visits, user={"x": torch.ones(300, 1)})
    rows = [
        f"{user},{(10 * period + 9) * 86_400},{mood},{'train' if period < 8 else 'test'}"
        for (user, period), mood in np.ndenumerate(moods)
    ]
    (tmp_path / "task.csv").write_text("\n".join(["node,time,label,split", *rows]))
    for when, graph in zip(["before", "after"], graphs, strict=True):
        assert accuracy_of(f"relbench_{when}.py", graph, "user", tmp_path / "task.csv") > 0.99


def test_lightgcn_finds_the_tastes_before_and_after(accuracy_of, tmp_path):
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(400), 10)
    items = 20 * (users % 20) + np.argsort(random.random((400, 20)))[:, :10].ravel()  # Half of those of its taste.
    known = np.arange(len(users)) % 10 != 0
    np.save(tmp_path / "test.npy", [users[~known], items[~known]])
    sizes = {"user": {"num_nodes": 400}, "item": {"num_nodes": 400}}
    graphs = typed_graph(("user", "likes", "item"), users[known], items[known], tmp_path, **sizes)
    for when, graph in zip(["before", "after"], graphs, strict=True):
        assert accuracy_of(f"lightgcn_{when}.py", graph, tmp_path / "test.npy") > 0.8  # Chance gives 0.05.


def test_dgl_learns(cora, accuracy_of):
    pytest.importorskip("dgl")
    assert accuracy_of("dgl_sage.py", cora.path) > 0.6
