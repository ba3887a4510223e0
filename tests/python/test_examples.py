import runpy
import sys
from pathlib import Path

import capsule_gnn
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"


@pytest.fixture(scope="module")
def cora(real_data, tmp_path_factory):
    return capsule_gnn.create(tmp_path_factory.mktemp("cora") / "store", real_data("cora/cora.npz"), undirected=True)


@pytest.fixture
def accuracy_of(monkeypatch, capsys):
    def run(example, graph):
        pytest.importorskip("torch").manual_seed(0)
        monkeypatch.setattr(sys, "argv", [example, str(graph)])
        runpy.run_path(str(EXAMPLES / example))
        return float(capsys.readouterr().out.split()[-1])

    return run


def test_pyg_learns_as_much_after_as_before(cora, accuracy_of, in_memory, tmp_path):
    pytest.importorskip("torch").save(in_memory(cora), tmp_path / "cora.pt")
    before = accuracy_of("pyg_before.py", tmp_path / "cora.pt")
    assert accuracy_of("pyg_after.py", cora.path) > before - 0.03 > 0.6


def test_only_the_graph_and_the_loader_change():
    before, after = (set((EXAMPLES / f"pyg_{when}.py").read_text().splitlines()) for when in ("before", "after"))
    assert len(before - after) == 2 and all("capsule_gnn" in line for line in after - before)


def test_dgl_learns(cora, accuracy_of):
    pytest.importorskip("dgl")
    assert accuracy_of("dgl_sage.py", cora.path) > 0.6
