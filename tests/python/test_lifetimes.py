"""Loaders among threads, signals, forks and each other."""

import os
import signal
import threading
import time

import capsule_gnn
import pytest

pytest.importorskip("torch_geometric")
torch = pytest.importorskip("torch")
ours = pytest.importorskip("capsule_gnn.pyg")


def nodes_of(batches):
    return [batch.n_id.tolist() for batch in batches]


@pytest.fixture(scope="module")
def make_loader(random_store):
    store = random_store()
    return lambda split="train": ours.NeighborLoader(store, [-1, -1], split, batch_size=8, capsules=4)


def test_a_loop_may_be_left_early(make_loader):
    loader = make_loader()
    whole = nodes_of(loader)
    for taken in (0, 1, 7, 2, len(loader) - 1):
        assert nodes_of(batch for _, batch in zip(range(taken), loader, strict=False)) == whole[:taken]
    assert nodes_of(loader) == whole


def test_loaders_live_side_by_side_and_in_threads(make_loader):
    loaders = [make_loader(), make_loader("val"), make_loader()]
    alone = [nodes_of(loader) for loader in loaders]
    for step, batches in enumerate(zip(*loaders, strict=False)):
        assert nodes_of(batches) == [nodes[step] for nodes in alone]
    together = {}
    threads = [threading.Thread(target=lambda i=i: together.update({i: nodes_of(loaders[i])})) for i in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert together == dict(enumerate(alone))


def test_a_second_loop_ends_the_first_with_an_error(make_loader):
    loader = make_loader()
    first, second = iter(loader), iter(loader)
    begun = nodes_of([next(first), next(second)])
    with pytest.raises(capsule_gnn.Error, match="a later loop"):
        next(first)
    assert begun[1:] + nodes_of(second) == nodes_of(loader)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error_and_does_not_hang(make_loader):
    loader = make_loader()
    batches = iter(loader)
    next(batches)
    if (child := os.fork()) == 0:
        signal.alarm(20)
        try:
            next(batches)
        except capsule_gnn.Error:
            del loader, batches
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert len(list(batches)) == len(loader) - 1


def test_ctrl_c_stops_planning_and_leaves_nothing(random_store, tmp_path):
    store = random_store(nodes=50_000, edges=500_000, weighted=False)

    def interrupt_once_it_plans():  # It needs the GIL for this.
        while not any(tmp_path.glob("*/.*")):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_it_plans, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        ours.NeighborLoader(store, [-1] * 4, capsules=2000, cache=tmp_path)
    assert not list(tmp_path.glob("*/*"))


def test_a_loader_goes_on_after_a_failure(random_store):
    store = random_store()
    loader = ours.NeighborLoader(store, [-1], batch_size=200)
    with (store.path / "features").open("r+b", buffering=0) as file:
        byte = file.read(1)
        os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), 0)
        with pytest.raises(capsule_gnn.Error, match="features"):
            list(loader)
        os.pwrite(file.fileno(), byte, 0)
    assert all((batch.x.numpy() == store.features(batch.n_id)).all() for batch in loader)
