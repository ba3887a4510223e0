import copy
import io
import subprocess
import sys

import capsule_gnn
import pytest

torch = pytest.importorskip("torch")

ROWS, WIDTH = 500, 6
BUDGETS = [2000, "1MiB"]  # A tenth of the rows, and all.


def rows_of(table):
    with torch.no_grad():
        return table(torch.arange(ROWS))


def loss_of(look_up, step):
    random = torch.Generator().manual_seed(step)
    first, second = torch.randint(ROWS, (2, 40, 3), generator=random)
    return (look_up(first) * look_up(second)).sum().sin()


@pytest.mark.parametrize("memory", BUDGETS)
def test_it_learns_as_a_dense_table_does_under_row_wise_adagrad(tmp_path, memory):
    table = capsule_gnn.Embedding(ROWS, WIDTH, lr=0.05, memory=memory, scratch=tmp_path)
    dense, state = rows_of(table).clone().requires_grad_(), torch.zeros(ROWS, 1)
    assert (dense.mean().item(), dense.std().item()) == pytest.approx((0, 0.1), abs=0.01)
    optimiser = torch.optim.Adam(table.parameters())
    for step in range(30):
        optimiser.zero_grad()
        loss_of(table, step).backward()
        optimiser.step()
        (gradient,) = torch.autograd.grad(loss_of(dense.__getitem__, step), dense)
        state += gradient.square().mean(1, keepdim=True)
        dense.data -= 0.05 * gradient / (state.sqrt() + 1e-8)
    torch.testing.assert_close(rows_of(table), dense.data, atol=1e-4, rtol=0)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("memory", BUDGETS)
def test_a_saved_or_copied_table_goes_on_as_the_first_does(tmp_path, memory):
    table = capsule_gnn.Embedding(ROWS, WIDTH, memory=memory, scratch=tmp_path)
    loss_of(table, 0).backward()
    state, twin = table.state_dict(), copy.deepcopy(table)
    loss_of(table, 1).backward()
    torch.save(state, saved := io.BytesIO())
    loaded = capsule_gnn.Embedding(ROWS, WIDTH, memory=3000, scratch=tmp_path)
    loaded.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    for other in (twin, loaded):
        assert not torch.equal(rows_of(other), rows_of(table))
        loss_of(other, 1).backward()
        assert torch.equal(rows_of(other), rows_of(table))


def test_rows_stay_if_they_are_frozen_or_a_step_overflows():
    given = torch.rand(ROWS, WIDTH)
    frozen, free = (capsule_gnn.Embedding.from_pretrained(given, freeze) for freeze in (True, False))
    assert not loss_of(frozen, 0).requires_grad
    (loss_of(free, 0) * torch.inf).backward()
    assert torch.equal(rows_of(free), given)
    with pytest.raises(IndexError, match="give 0 to 499"):
        free(torch.tensor([ROWS]))


PEAK_GROWTH = """
import re, sys, torch, capsule_gnn
from pathlib import Path
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) << 10
capsule_gnn.Embedding(10, 256)(torch.arange(10).repeat(100)).sum().backward()
before = peak()
table = capsule_gnn.Embedding(100_000, 256, memory="16MiB", scratch=sys.argv[1])
for ids in torch.randperm(100_000).split(500):
    table(ids).sum().backward()
print(peak() - before)
"""


def test_a_table_of_100_mib_stays_near_a_budget_of_16(tmp_path):
    grown = subprocess.run([sys.executable, "-B", "-c", PEAK_GROWTH, tmp_path], capture_output=True, check=True).stdout
    assert int(grown) < 24 << 20


def test_gradients_that_were_only_asked_for_are_never_applied():
    table = capsule_gnn.Embedding(ROWS, WIDTH)
    before = rows_of(table)
    torch.autograd.grad(table(torch.tensor([1])).sum(), list(table.parameters()))
    table(torch.tensor([2])).sum().backward()
    assert (rows_of(table) != before).any(1).nonzero().tolist() == [[2]]


def test_a_copy_never_clones_the_rows_and_a_child_never_writes_them(monkeypatch):
    table = capsule_gnn.Embedding(ROWS, WIDTH, memory=BUDGETS[0])
    monkeypatch.setattr(torch.Tensor, "__deepcopy__", None)  # A Parameter has its own.
    assert torch.equal(rows_of(copy.deepcopy(table)), rows_of(table))
    state = table.state_dict()
    monkeypatch.setattr("os.getpid", lambda: -1)
    with pytest.raises(capsule_gnn.Error, match="parent process"):
        table.load_state_dict(state)
