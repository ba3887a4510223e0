"""Typed blocks, beside DGL's own."""

from collections import Counter

import numpy as np
import pytest
from capsule_gnn import Error, create, infer
from typed_graphs import as_dgl, random_graph

dgl = pytest.importorskip("dgl")
torch = pytest.importorskip("torch")

from capsule_gnn.dgl import DataLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def contents_of(block):
    def rows_of(data):
        return Counter(zip(*(map(str, data[name].tolist()) for name in sorted(data)), strict=True)), sorted(data)

    found = {}
    for side, kinds, nodes in (("src", block.srctypes, block.srcnodes), ("dst", block.dsttypes, block.dstnodes)):
        found |= {(side, kind): rows_of(nodes[kind].data) for kind in kinds}
    for key in block.canonical_etypes:
        sources, targets = block.edges(etype=key)
        ends = {"u": block.srcnodes[key[0]].data[dgl.NID][sources], "v": block.dstnodes[key[2]].data[dgl.NID][targets]}
        found[key] = rows_of({**block.edges[key].data, **ends})
    return found


@pytest.mark.parametrize("seed", range(200))
def test_all_neighbours_give_dgls_own_blocks(tmp_path, seed):
    random = np.random.default_rng(seed)
    types, relations = random_graph(seed)
    relations.setdefault(("user", "knows", "user"), {"edge_index": np.array([[0], [1]])})  # So that it has types.
    graph = as_dgl(types, relations)
    store = create(tmp_path / "s", graph)
    fanouts = [
        {key: int(random.choice([-1, -1, 0])) for key in relations} if random.random() < 0.5 else -1
        for _ in range(random.integers(1, 4))
    ]
    kind = list(types)[random.integers(len(types))]
    seeds = {kind: torch.from_numpy(random.permutation(types[kind]["num_nodes"]))}
    sampler = dgl.dataloading.NeighborSampler(fanouts, fused=False)
    ours = DataLoader(store, seeds, sampler, batch_size=7, capsules=int(random.choice([1, 4])))
    for found, expected in zip(ours, dgl.dataloading.DataLoader(graph, seeds, sampler, batch_size=7), strict=True):
        assert [*map(contents_of, found[2])] == [*map(contents_of, expected[2])]
        assert (type(found[0]), found[1].keys()) == (type(expected[0]), expected[1].keys())
        assert torch.equal(*(blocks[-1].dstnodes[kind].data[dgl.NID] for *_, blocks in (found, expected)))
        for block, later in zip(found[2], found[2][1:], strict=False):
            assert all(torch.equal(block.dstnodes[t].data[dgl.NID], later.srcnodes[t].data[dgl.NID]) for t in types)


def test_a_layer_of_0_gives_a_block_with_no_edges(tmp_path):
    graph = dgl.rand_graph(30, 90)
    store = create(tmp_path / "s", graph)
    sampler = dgl.dataloading.NeighborSampler([-1, 0, -1], fused=False)
    (*_, found), (*_, expected) = (
        next(iter(kind(source, torch.arange(4), sampler, batch_size=4)))
        for kind, source in ((DataLoader, store), (dgl.dataloading.DataLoader, graph))
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.num_edges(), ours.num_dst_nodes()) == (theirs.num_edges(), theirs.num_dst_nodes())
        assert sorted(ours.srcdata[dgl.NID].tolist()) == sorted(theirs.srcdata[dgl.NID].tolist())


def test_blocks_refuse_times(tmp_path):
    store = create(tmp_path / "s", as_dgl(*random_graph(0, "edges")))
    with pytest.raises(Error, match="would show an example its future"):
        DataLoader(store, {"user": [0]}, dgl.dataloading.NeighborSampler([1]))


def test_infer_serves_hetero_graph_convs(tmp_path):
    random = np.random.default_rng(0)
    types = {name: {"num_nodes": 300, "x": random.standard_normal((300, 4), np.float32)} for name in ("user", "item")}
    keys = [("user", "buys", "item"), ("item", "sold", "user"), ("user", "knows", "user")]
    graph = as_dgl(types, {key: {"edge_index": random.integers(0, 300, (2, 900))} for key in keys})
    first, second = (dgl.nn.HeteroGraphConv({key[1]: dgl.nn.SAGEConv(4, 4, "mean") for key in keys}) for _ in range(2))
    found = infer(create(tmp_path / "s", graph), [first, torch.relu, second], memory="2MiB")
    expected = second(graph, {name: rows.relu() for name, rows in first(graph, graph.ndata["feat"]).items()})
    for name in types:
        np.testing.assert_allclose(found[name], expected[name].detach(), atol=1e-4)
