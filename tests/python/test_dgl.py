"""What the blocks hold, against DGL's own sampler on the same graph in memory."""

import pytest

dgl = pytest.importorskip("dgl")
torch = pytest.importorskip("torch")
ours = pytest.importorskip("capsule_gnn.dgl")


@pytest.fixture(scope="module")
def store(random_store):
    return random_store()


@pytest.fixture(scope="module")
def graph(store):
    graph = dgl.graph(tuple(torch.from_numpy(store.edge_index)), num_nodes=store.num_nodes)
    for name, array in {"feat": store.features(), "label": store.y, "val_mask": store.val_mask}.items():
        graph.ndata[name] = torch.from_numpy(array)
    graph.edata["weight"] = torch.from_numpy(store.edge_weight)
    return graph


def assert_is_part_of(graph, batch):
    inputs, outputs, blocks = batch
    assert torch.equal(inputs, blocks[0].srcdata[dgl.NID]) and torch.equal(outputs, blocks[-1].dstdata[dgl.NID])
    for block in blocks:
        sides = block.srcdata, block.dstdata
        for side, rows, nodes in zip(sides, block.edges(), graph.find_edges(block.edata[dgl.EID]), strict=True):
            assert torch.equal(side[dgl.NID][rows], nodes)
            assert all(torch.equal(side[name], whole[side[dgl.NID]]) for name, whole in graph.ndata.items())
        assert torch.equal(block.edata["weight"], graph.edata["weight"][block.edata[dgl.EID]])


@pytest.mark.parametrize("capsules", [1, 5])
@pytest.mark.parametrize("layers", [1, 3])
def test_all_neighbours_give_the_blocks_of_dgl(store, graph, layers, capsules):
    seeds = torch.randperm(store.num_nodes, generator=torch.manual_seed(layers))[:150]
    sampler = dgl.dataloading.MultiLayerFullNeighborSampler(layers)
    loader = ours.DataLoader(store, seeds, sampler, batch_size=16, capsules=capsules)
    theirs = dgl.dataloading.DataLoader(graph, seeds, sampler, batch_size=16)
    assert (len(loader), loader.num_capsules) == (len(theirs), capsules)
    for batch, (_, outputs, blocks) in zip(list(loader), theirs, strict=True):
        assert_is_part_of(graph, batch)
        assert torch.equal(batch[1], outputs)
        for block, expected in zip(batch[2], blocks, strict=True):
            for data in ("srcdata", "dstdata", "edata"):
                ids = [sorted(getattr(one, data)[dgl.NID].tolist()) for one in (block, expected)]
                assert ids[0] == ids[1]


def test_every_node_draws_again_for_each_layer(store, graph):
    sampler = dgl.dataloading.NeighborSampler([2, 3, 3], prefetch_node_feats=["feat"], prefetch_labels=["label"])
    for batch in ours.DataLoader(store, "train", sampler, batch_size=50, shuffle=True, drop_last=True, num_workers=2):
        assert_is_part_of(graph, batch)
        _, outputs, blocks = batch
        for block, fanout in zip(blocks, sampler.fanouts, strict=True):
            assert torch.equal(block.in_degrees(), graph.in_degrees(block.dstdata[dgl.NID]).clamp(max=fanout))
            assert len(block.edata[dgl.EID].unique()) == block.num_edges()
        assert len(outputs) == 50
        assert set(blocks[2].edata[dgl.EID].tolist()) - set(blocks[1].edata[dgl.EID].tolist())


@pytest.mark.parametrize(
    ("sampler", "options", "name"),
    [
        (dgl.dataloading.NeighborSampler([2], prob="p"), {}, "prob"),
        (dgl.dataloading.NeighborSampler([2], edge_dir="out"), {}, "edge_dir"),
        (dgl.dataloading.NeighborSampler([2], prefetch_node_feats=["h"]), {}, "'h'"),
        (dgl.dataloading.ShaDowKHopSampler([2]), {}, "ShaDowKHopSampler"),
        (dgl.dataloading.NeighborSampler([2]), {"use_ddp": True}, "use_ddp"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(store, sampler, options, name):
    with pytest.raises(TypeError, match=name):
        ours.DataLoader(store, "train", sampler, **options)
