"""What the batches hold, against PyG's own loaders on the same graph in memory."""

import re
import warnings

import capsule_gnn
import numpy as np
import pytest

pyg = pytest.importorskip("torch_geometric")
torch = pytest.importorskip("torch")
ours = pytest.importorskip("capsule_gnn.pyg")

MASKS = ("train_mask", "val_mask", "test_mask")
TIGHT = "6MiB"


def assert_is_part_of(data, batch):
    for name in ("x", "y", *MASKS):
        torch.testing.assert_close(batch[name], data[name][batch.n_id], rtol=0, atol=1e-6, equal_nan=True)
    assert len(batch.n_id.unique()) == batch.num_nodes
    if "e_id" in batch:
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert len(batch.e_id.unique()) == batch.num_edges
        assert "edge_weight" not in data or torch.equal(batch.edge_weight, data.edge_weight[batch.e_id])


def assert_same_subgraph(batch, expected):
    """Hop by hop. The order inside a hop is nobody's promise."""
    assert set(batch.keys()) == set(expected.keys())
    for counts, ids in (("num_sampled_nodes", "n_id"), ("num_sampled_edges", "e_id")):
        assert batch[counts] == expected[counts]
        for hop, expected_hop in zip(batch[ids].split(batch[counts]), expected[ids].split(batch[counts]), strict=True):
            assert sorted(hop.tolist()) == sorted(expected_hop.tolist())
    assert torch.equal(batch.input_id, expected.input_id)


@pytest.fixture(scope="module")
def store(random_store):
    return random_store()


@pytest.fixture(scope="module")
def large(random_store):
    """Several times TIGHT."""
    return random_store(nodes=20_000, edges=100_000, width=128, reach=50)


@pytest.mark.parametrize("capsules", [1, 5])
@pytest.mark.parametrize("hops", [1, 2, 3])
def test_all_neighbours_give_the_subgraphs_of_pyg(in_memory, store, hops, capsules):
    data = in_memory(store)
    seeds = torch.randperm(store.num_nodes, generator=torch.manual_seed(hops))[:150]
    loader = ours.NeighborLoader(store, [-1] * hops, seeds, batch_size=16, capsules=capsules)
    theirs = pyg.loader.NeighborLoader(data, [-1] * hops, seeds, batch_size=16)
    assert (len(loader), loader.num_capsules, loader.kept_mass) == (len(theirs), capsules, 1)
    for batch, expected in zip(list(loader), theirs, strict=True):  # Kept batches stay valid.
        assert_is_part_of(data, batch)
        assert_same_subgraph(batch, expected)
        assert torch.equal(batch.n_id[: batch.batch_size], expected.n_id[: expected.batch_size])


def test_all_neighbours_are_kept_whatever_the_budget(in_memory, large):
    data, seeds = in_memory(large), torch.arange(3000, 20_000, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error", capsule_gnn.PruningWarning)
        loader = ours.NeighborLoader(large, [-1, -1], seeds, batch_size=50, memory=TIGHT)
    assert loader.num_capsules > 4
    for batch, expected in zip(loader, pyg.loader.NeighborLoader(data, [-1, -1], seeds, batch_size=50), strict=True):
        assert_is_part_of(data, batch)
        assert_same_subgraph(batch, expected)


def test_pruning_is_announced_and_leaves_true_batches(in_memory, large):
    with pytest.warns(capsule_gnn.PruningWarning, match=r"kept_mass is 0\.\d"):
        loader = ours.NeighborLoader(large, [5, 5, 5], "train", batch_size=64, shuffle=True, memory=TIGHT)
    assert 0 < loader.kept_mass < 1
    data, batches = in_memory(large), list(loader)
    for batch in batches:
        assert_is_part_of(data, batch)
    assert [batch.batch_size for batch in batches[:-1]] == [64] * (len(loader) - 1)
    seeds = torch.cat([batch.n_id[: batch.batch_size] for batch in batches])
    assert sorted(seeds.tolist()) == large.split("train").tolist()


def test_a_node_draws_its_fanout_evenly(store):
    degrees = torch.from_numpy(store.in_degrees())
    loader = ours.NeighborLoader(store, [3, 2], [0, 300, 599], batch_size=3)
    draws = torch.zeros(store.num_edges)
    for _ in range(200):
        (batch,) = loader
        counts = torch.bincount(batch.edge_index[1], minlength=batch.num_nodes)
        fanouts = torch.tensor([3, 2, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes))
        assert torch.equal(counts, torch.minimum(degrees[batch.n_id], fanouts))
        draws[batch.e_id] += 1
    expected = 200 * 3 / degrees[0]
    chi_squared = ((draws[: degrees[0]] - expected) ** 2 / expected).sum()
    assert degrees[0] > 50 and chi_squared < degrees[0] + 5 * (2 * degrees[0]) ** 0.5


@pytest.mark.parametrize("drop_last", [False, True])
def test_shuffles_follow_the_seed_of_torch(in_memory, store, drop_last):
    mask = torch.from_numpy(store.train_mask)
    loader = ours.NeighborLoader(store, [2], mask, batch_size=16, shuffle=True, drop_last=drop_last, capsules=3)
    theirs = pyg.loader.NeighborLoader(in_memory(store), [2], mask, batch_size=16, drop_last=drop_last)
    assert [batch.batch_size for batch in loader] == [batch.batch_size for batch in theirs]
    assert (len(loader), len(loader.dataset)) == (len(theirs), len(theirs.dataset))

    def epochs(seed):
        torch.manual_seed(seed)
        return [[batch.n_id.tolist() for batch in loader] for _ in range(2)]

    first, second = epochs(1)
    assert first != second and epochs(1) == [first, second] != epochs(2)


@pytest.mark.parametrize("given", ["ids", "mask", "name", "all"])
def test_input_id_is_what_pyg_gives(in_memory, store, given):
    mask = torch.from_numpy(store.val_mask)
    nodes = {"ids": mask.nonzero().view(-1).flip(0), "mask": mask, "name": mask, "all": None}[given]
    loader = ours.NeighborLoader(store, [], "val" if given == "name" else nodes, batch_size=1000)
    (batch,), (expected,) = loader, pyg.loader.NeighborLoader(in_memory(store), [1], nodes, batch_size=1000)
    assert torch.equal(batch.input_id, expected.input_id)
    assert torch.equal(batch.n_id, expected.n_id[: expected.batch_size])


@pytest.mark.parametrize("storage", ["float16", "int8"])
def test_amounts_and_narrow_features(in_memory, random_store, storage):
    amounts = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    store = random_store(y=amounts, weighted=False, flags=["--feature-type", storage])
    data = in_memory(store)
    for loader in (ours.NeighborLoader(store, [4, 4], batch_size=99, capsules=2), ours.ClusterLoader(store, 3)):
        for batch in loader:
            assert_is_part_of(data, batch)
            assert torch.equal(batch.y, torch.from_numpy(amounts)[batch.n_id]) and "edge_weight" not in batch


@pytest.mark.parametrize("capsules", [1, 3])
def test_links_give_the_subgraphs_of_pyg(in_memory, store, capsules):
    data = in_memory(store)
    pairs, labels = data.edge_index[:, ::2], torch.arange(store.num_edges // 2) % 3
    loader = ours.LinkNeighborLoader(store, [-1, -1], pairs, labels, batch_size=400, capsules=capsules)
    theirs = pyg.loader.LinkNeighborLoader(data, [-1, -1], pairs, labels, batch_size=400)
    for batch, expected in zip(loader, theirs, strict=True):
        assert_is_part_of(data, batch)
        assert_same_subgraph(batch, expected)
        assert torch.equal(batch.n_id[batch.edge_label_index], expected.n_id[expected.edge_label_index])
        assert torch.equal(batch.edge_label, expected.edge_label)


def test_link_labels_need_their_links(store):
    labels = torch.arange(store.num_edges)
    with pytest.raises(capsule_gnn.Error, match="edge_label is given without edge_label_index"):
        ours.LinkNeighborLoader(store, [1], edge_label=labels)
    series = pytest.importorskip("pandas").Series([7, 8, 9], index=[2, 0, 1])
    (batch,) = ours.LinkNeighborLoader(store, [1], store.edge_index[:, :3], series, batch_size=3)
    assert batch.edge_label.tolist() == [7, 8, 9]


def test_a_few_links_get_new_negatives_in_every_epoch(store):
    loader = ours.LinkNeighborLoader(store, [-1], store.edge_index[:, :50], neg_sampling="triplet", batch_size=50)

    def negatives(seed):
        torch.manual_seed(seed)
        (batch,) = loader
        heard = torch.bincount(batch.edge_index[1], minlength=batch.num_nodes)[batch.dst_neg_index]
        assert np.array_equal(heard, store.in_degrees()[batch.n_id[batch.dst_neg_index]])
        return set(batch.n_id[batch.dst_neg_index].tolist())

    assert negatives(0) == negatives(0)
    # Two independent draws of 50 nodes share 2500 / num_nodes on average.
    assert len(negatives(0) & negatives(1)) < 5 * 2500 / store.num_nodes + 5


@pytest.mark.parametrize("negatives", [("binary", 1), ("binary", 0.5), ("binary", 2.5), ("triplet", 1), ("triplet", 3)])
def test_negatives_have_the_form_of_pyg_and_whole_neighbourhoods(in_memory, store, negatives):
    data = in_memory(store)
    options = {"neg_sampling": negatives, "batch_size": 701}
    loader = ours.LinkNeighborLoader(store, [-1], shuffle=True, capsules=2, **options)
    binary = negatives[0] == "binary"
    epochs = [[], []]
    for drawn in epochs:
        for batch, expected in zip(loader, pyg.loader.LinkNeighborLoader(data, [-1], **options), strict=True):
            assert_is_part_of(data, batch)
            assert set(batch.keys()) == set(expected.keys())
            if binary:
                assert torch.equal(batch.edge_label, expected.edge_label)
                given, random = (batch.edge_label_index[:, batch.edge_label == label] for label in (1, 0))
            else:
                assert batch.dst_neg_index.shape == expected.dst_neg_index.shape
                given, random = torch.stack([batch.src_index, batch.dst_pos_index]), batch.dst_neg_index
            assert torch.equal(batch.n_id[given], data.edge_index[:, batch.input_id])
            heard = torch.bincount(batch.edge_index[1], minlength=batch.num_nodes)
            assert np.array_equal(heard[random], store.in_degrees()[batch.n_id[random]])
            drawn.append(batch.n_id[random])
    assert len(torch.cat([nodes.flatten() for nodes in epochs[0]]).unique()) > 0.95 * store.num_nodes
    assert not torch.equal(epochs[0][0], epochs[1][0])


@pytest.mark.parametrize(("parts", "together", "shuffle"), [(1, 1, False), (12, 5, True), (7, 1, False)])
def test_clusters_cover_the_graph_with_induced_subgraphs(in_memory, store, parts, together, shuffle):
    data = in_memory(store)
    loader = ours.ClusterLoader(store, parts, batch_size=together, shuffle=shuffle)
    batches = list(loader)
    assert len(batches) == len(loader) == -(-parts // together)
    assert sorted(torch.cat([batch.n_id for batch in batches]).tolist()) == list(range(store.num_nodes))
    for batch in batches:
        assert_is_part_of(data, batch)
        induced = data.subgraph(batch.n_id)
        edges = [sorted(zip(*of.edge_index.tolist(), of.edge_weight.tolist(), strict=True)) for of in (batch, induced)]
        assert edges[0] == edges[1]
    assert ([batch.n_id.tolist() for batch in loader] != [batch.n_id.tolist() for batch in batches]) == shuffle


def test_other_spellings_that_pyg_takes(store):
    mask = torch.from_numpy(store.val_mask)
    for nodes in ((None, mask), mask.to(torch.uint8)):
        (batch,) = ours.NeighborLoader(store, [], nodes, batch_size=1000, memory=1e8, collate_fn=None)
        assert batch.n_id.tolist() == batch.input_id.tolist() == store.split("val").tolist()


def test_epochs_that_are_empty_or_all_alike_are_announced(store):
    with pytest.warns(UserWarning, match="no batches"):
        assert not list(ours.NeighborLoader(store, [2], []))
    with pytest.warns(UserWarning, match="each capsule holds one batch"):
        ours.NeighborLoader(store, [2], range(30), batch_size=8, shuffle=True, capsules=4)


def test_small_budgets_are_refused_with_a_remedy_that_works(large):
    with pytest.raises(capsule_gnn.Error, match="give a sample of them"):
        ours.LinkNeighborLoader(large, [2], neg_sampling=("binary", 10**6), memory=TIGHT)
    with pytest.raises(capsule_gnn.Error, match="lower `batch_size`"):
        ours.NeighborLoader(large, [-1] * 2, range(0, 20_000, 20), batch_size=1000, memory=TIGHT)
    with pytest.raises(capsule_gnn.Error, match="at least") as refusal:
        ours.ClusterLoader(large, 8, memory="1MiB")
    named = re.search(r"at least ([\d.]+\w+)", str(refusal.value))[1]
    assert len(list(ours.ClusterLoader(large, 8, memory=named))) == 8


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_gpu_gives_the_batches_of_the_cpu(store, deterministic, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(deterministic)  # torch then fills each new tensor, on its own stream.

    def batches(device):
        torch.manual_seed(0)
        return list(ours.NeighborLoader(store, [4, 3], batch_size=50, shuffle=True, capsules=3, device=device))

    for batch, expected in zip(batches("cuda"), batches("cpu"), strict=True):
        assert batch.x.is_cuda
        torch.testing.assert_close(batch.cpu().to_dict(), expected.to_dict())


def test_the_arguments_of_workers_are_taken_and_a_transform_is_applied(store):
    taken = {"num_workers": 4, "pin_memory": True, "persistent_workers": True, "replace": False}
    loader = ours.NeighborLoader(store, [1], batch_size=500, transform=lambda batch: batch.batch_size, **taken)
    assert list(loader) == [500, 100]
    assert list(ours.NeighborLoader(store, [1], [])) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"replace": True}, "'replace'"),
        ({"subgraph_type": "induced"}, "'subgraph_type'"),
        ({"input_time": torch.zeros(3)}, "input_time is given with no time_attr"),
        ({"time_attr": "time"}, "has no times"),
        ({"disjoint": True}, "'disjoint'"),
        ({"input_nodes": ("user", [1])}, "has no types"),
        ({"batchsize": 3}, "'batchsize'"),
        ({"num_neighbors": {("a", "b", "c"): [1]}}, "num_neighbors"),
        ({"num_neighbors": [5, -2]}, "num_neighbors"),
        ({"batch_size": 0}, "batch_size"),
        ({"memory": "lots"}, "not a size"),
        ({"memory": "1MiB"}, "raise `memory` to at least"),
        ({"device": "meta"}, "meta"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(store, arguments, message):
    with pytest.raises((TypeError, capsule_gnn.Error), match=message):
        ours.NeighborLoader(store, **{"num_neighbors": [2], **arguments})


@pytest.mark.parametrize("kind", ["NeighborLoader", "LinkNeighborLoader", "ClusterLoader"])
def test_the_budget_that_an_error_names_is_enough(large, kind):
    pairs = large.edge_index[:, ::50]
    arguments = {"NeighborLoader": ([3, 3], "val"), "LinkNeighborLoader": ([3, 3], pairs), "ClusterLoader": (40,)}

    def make(memory):
        return getattr(ours, kind)(
            large, *arguments[kind], batch_size=8 if kind == "ClusterLoader" else 256, memory=memory
        )

    with pytest.raises(capsule_gnn.Error, match="too small") as refusal:
        make("64KiB")
    memory = str(refusal.value).split()[-1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", capsule_gnn.PruningWarning)
        loader = make(memory)
    assert sum(1 for _ in loader) == len(loader)


@pytest.mark.parametrize("capsules", [1, 4])
def test_edges_with_features_keep_the_ids_and_the_rows_of_the_source(make_store, capsules):
    random = torch.manual_seed(capsules)
    data = pyg.data.Data(
        x=torch.randn(60, 3, generator=random),
        edge_index=torch.randint(60, (2, 900), generator=random),  # In no order, and with repeats.
        edge_attr=torch.randn(900, 2, generator=random),
        edge_weight=torch.rand(900, generator=random),
    )
    store = make_store(data.edge_index, data.x, edge_weight=data.edge_weight, edge_attr=data.edge_attr)
    assert (store.num_edges, store.num_edge_features) == (900, 2)
    loader = ours.NeighborLoader(store, [-1, -1], batch_size=8, capsules=capsules)
    for batch, expected in zip(loader, pyg.loader.NeighborLoader(data, [-1, -1], batch_size=8), strict=True):
        assert sorted(batch.e_id.tolist()) == sorted(expected.e_id.tolist())
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
        assert torch.equal(batch.edge_weight, data.edge_weight[batch.e_id])

    def edges_of(ends, rows):
        return sorted(zip(*ends.tolist(), rows.tolist(), strict=True))

    (whole,) = ours.ClusterLoader(store, 3, batch_size=3)
    assert edges_of(whole.n_id[whole.edge_index], whole.edge_attr) == edges_of(data.edge_index, data.edge_attr)
    assert edges_of(store.edge_index, store.edge_attr) == edges_of(data.edge_index, data.edge_attr)
