"""The loaders on typed stores, with and without times, beside PyG's own."""

from collections import Counter

import capsule_gnn
import numpy as np
import pytest
from capsule_gnn import Error, create
from typed_graphs import as_pyg, random_graph

geometric = pytest.importorskip("torch_geometric")
torch = pytest.importorskip("torch")

from capsule_gnn.pyg import LinkNeighborLoader, NeighborLoader  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OF_NODES = ("x", "y", "time", "train_mask", "val_mask", "test_mask")


def rows_of(part, names, count):
    columns = [part[name].reshape(count, -1).tolist() if count else [] for name in names if name in part]
    return [tuple(map(tuple, row)) for row in zip(*columns, strict=True)] if columns else [()] * count


def contents_of(batch):
    """All that a batch says, whatever the order of its rows. A row is known by its node and its subgraph."""
    names, found = {}, {}
    for kind in batch.node_types:
        part = batch[kind]
        trees = part.batch.tolist() if "batch" in part else [0] * len(part.n_id)
        hops = np.repeat(range(len(part.num_sampled_nodes)), part.num_sampled_nodes)
        names[kind] = list(zip(part.n_id.tolist(), trees, hops.tolist(), strict=True))
        found[kind] = Counter(zip(names[kind], rows_of(part, OF_NODES, len(trees)), strict=True))
        found[kind, "has"] = {name for name in OF_NODES if name in part}, part.num_nodes
    for key in batch.edge_types:
        part = batch[key]
        sources, targets = (
            [names[kind][row] for row in rows] for kind, rows in zip(key[::2], part.edge_index.tolist(), strict=True)
        )
        hops = np.repeat(range(len(part.num_sampled_edges)), part.num_sampled_edges).tolist()
        own = rows_of(part, ("e_id", "edge_attr", "time"), len(sources))
        found[key] = Counter(zip(sources, targets, hops, own, strict=True))
    return found


def fanouts_for(data, random):
    hops = int(random.integers(1, 4))
    if random.random() < 0.5:
        return [-1] * hops
    return {key: random.choice([-1, -1, 0], hops).tolist() for key in data.edge_types}


@pytest.mark.parametrize("seed", range(200))
def test_all_neighbours_give_pygs_own_subgraphs(tmp_path, seed):
    random, times = np.random.default_rng(seed), (None, "nodes", "edges")[seed % 3]
    data = as_pyg(*random_graph(seed, times))
    store = create(tmp_path / "s", data)
    kind = data.node_types[random.integers(len(data.node_types))]
    count = data[kind].num_nodes
    options = {"num_neighbors": fanouts_for(data, random), "batch_size": int(random.integers(1, 9))}
    # PyG misnumbers its rows if a seed is repeated, unless the subgraphs are disjoint.
    seeds = torch.from_numpy(random.choice(count, count, replace=times is not None))
    if times:
        options |= {"time_attr": "time", "temporal_strategy": random.choice(["uniform", "last"]).item()}
        if "time" not in data[kind] or random.random() < 0.7:
            options["input_time"] = torch.from_numpy(random.integers(-6, 22, count))
    elif random.random() < 0.3:
        options["disjoint"] = True
    ours = NeighborLoader(store, input_nodes=(kind, seeds), capsules=int(random.choice([1, 4])), **options)
    theirs = geometric.loader.NeighborLoader(data, input_nodes=(kind, seeds), **options)
    assert len(ours) == len(theirs)
    for found, expected in zip(ours, theirs, strict=True):
        assert contents_of(found) == contents_of(expected)
        size = expected[kind].batch_size
        assert found[kind].batch_size == size
        assert torch.equal(found[kind].n_id[:size], expected[kind].n_id[:size])
        for name in ("input_id", "seed_time"):
            assert name not in expected[kind] or torch.equal(found[kind][name], expected[kind][name])


@pytest.mark.parametrize("seed", range(60))
def test_links_with_all_neighbours_give_pygs_own_subgraphs(tmp_path, seed):
    random, times = np.random.default_rng(seed), (None, "nodes", "edges")[seed % 3]
    data = as_pyg(*random_graph(1000 + seed, times))
    store = create(tmp_path / "s", data)
    key = data.edge_types[random.integers(len(data.edge_types))]
    count = data[key].num_edges
    options = {"num_neighbors": fanouts_for(data, random), "batch_size": 16, "edge_label": torch.rand(count)}
    options["edge_label_index"] = key if seed % 2 else (key, data[key].edge_index.flip(1))
    if times:
        options |= {"time_attr": "time", "edge_label_time": torch.from_numpy(random.integers(-6, 22, count))}
    ours = LinkNeighborLoader(store, capsules=int(random.choice([1, 4])), **options)
    for found, expected in zip(ours, geometric.loader.LinkNeighborLoader(data, **options), strict=True):
        assert contents_of(found) == contents_of(expected)
        for kind, mine, their in zip(
            key[::2], found[key].edge_label_index, expected[key].edge_label_index, strict=True
        ):
            assert torch.equal(found[kind].n_id[mine], expected[kind].n_id[their])
            assert not times or torch.equal(mine, their)
        for name in ("input_id", "edge_label", *(["edge_label_time"] if times else [])):
            assert torch.equal(found[key][name], expected[key][name])


@pytest.mark.parametrize("seed", range(10))
def test_the_last_neighbours_are_pygs_own(tmp_path, seed):
    types, relations = random_graph(seed, "edges")
    random = np.random.default_rng(seed)
    for arrays in relations.values():  # With no ties, which PyG breaks in no set way.
        arrays["time"] = random.permutation(200)[: arrays["edge_index"].shape[1]]
    data = as_pyg(types, relations)
    times = torch.from_numpy(random.integers(0, 200, data["user"].num_nodes))
    fanouts = {key: random.integers(0, 4, 2).tolist() for key in relations}
    options = {"input_nodes": "user", "input_time": times, "time_attr": "time", "temporal_strategy": "last"}
    ours = NeighborLoader(create(tmp_path / "s", data), fanouts, batch_size=3, capsules=1 + seed % 3, **options)
    for found, expected in zip(
        ours, geometric.loader.NeighborLoader(data, fanouts, batch_size=3, **options), strict=True
    ):
        assert contents_of(found) == contents_of(expected)


@pytest.fixture(scope="module")
def star(tmp_path_factory):
    """Item 0 hears 20 users, at the times 0 to 19. User u comes to be at time u."""
    edges = {"edge_index": np.stack([np.arange(20), np.zeros(20, int)]), "time": np.arange(20)}
    types = {"user": {"num_nodes": 20, "time": np.arange(20)}, "item": {"num_nodes": 5}}
    return create(tmp_path_factory.mktemp("star") / "s", as_pyg(types, {("user", "buys", "item"): edges}))


@pytest.mark.parametrize("capsules", [1, 5])
def test_every_subset_of_the_earlier_edges_is_as_likely_and_each_epoch_draws_anew(star, capsules):
    seeds = {"input_nodes": ("item", np.zeros(3000, int)), "input_time": np.full(3000, 5), "time_attr": "time"}
    loader = NeighborLoader(star, [2], batch_size=100, capsules=capsules, **seeds)
    torch.manual_seed(0)
    first, second = (
        [tuple(sorted(pair)) for batch in loader for pair in batch["buys"].e_id.view(-1, 2).tolist()] for _ in range(2)
    )
    counts = Counter(first)
    assert counts.keys() == {(a, b) for b in range(6) for a in range(b)}
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 36  # Chi-squared with 14 degrees, at 0.001.
    assert first != second
    assert loader.num_capsules == capsules


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_negatives_are_of_their_type_are_there_by_then_and_change(star, mode):
    key, times = ("user", "buys", "item"), torch.arange(20).repeat(10)
    links = (key, torch.from_numpy(star[key].edge_index).repeat(1, 10))
    negatives = {"mode": mode, "amount": 2}
    loader = LinkNeighborLoader(star, [1], links, None, times, time_attr="time", neg_sampling=negatives, batch_size=200)

    def negatives_of(batch):
        if mode == "triplet":
            assert torch.equal(batch["user"].n_id[batch["user"].src_index], times)
            assert torch.equal(batch["item"].seed_time, times)
            return batch["item"].n_id[batch["item"].dst_neg_index]
        users, items = batch[key].edge_label_index
        assert batch[key].edge_label.tolist() == [1] * 200 + [0] * 400
        assert torch.equal(batch[key].edge_label_time, times.repeat(3))
        assert (batch["user"].time[users] <= batch[key].edge_label_time).all()
        return batch["item"].n_id[items[200:]]

    first, second = (negatives_of(next(iter(loader))) for _ in range(2))
    assert set(first.ravel().tolist()) == set(range(5))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("times", [None, "edges"])
def test_a_small_budget_gives_the_same_batches_and_a_shuffle_takes_each_seed_once(tmp_path, times):
    types, relations = random_graph(5, times, nodes=40_000, edges=200_000)
    store = create(tmp_path / "s", as_pyg(types, relations))
    seeds = np.arange(6000)
    options = {"input_nodes": ("user", seeds), "batch_size": 64}
    if times:
        options |= {"time_attr": "time", "input_time": seeds % 23}
    large, small = (NeighborLoader(store, [3, 2], memory=memory, **options) for memory in ("1GiB", "16MiB"))
    assert (large.num_capsules, small.num_capsules > 1) == (1, True)
    epochs = []
    for loader in (large, small):
        torch.manual_seed(0)
        epochs.append([[part.e_id.tolist() for part in batch.edge_stores] for batch in loader])
    assert epochs[0] == epochs[1]

    shuffled = NeighborLoader(store, [3, 2], memory="16MiB", shuffle=True, **options)
    next(iter(shuffled))  # An epoch may be left early.
    first, second = (torch.cat([batch["user"].input_id for batch in shuffled]).tolist() for _ in range(2))
    assert sorted(first) == sorted(second) == seeds.tolist() != first != second
    with pytest.raises(Error, match="raise `memory`"):
        list(NeighborLoader(store, [-1] * 4, memory="16MiB", **options | {"batch_size": 6000}))


def test_a_data_with_times_gives_a_data(tmp_path):
    data = geometric.data.Data(x=torch.rand(30, 2), edge_index=torch.randint(30, (2, 200)), at=torch.randint(9, (200,)))
    store = create(tmp_path / "s", data, time_attr="at")
    options = {"input_time": torch.randint(9, (30,)), "time_attr": "at", "batch_size": 30}
    found, expected = (
        next(iter(kind(graph, [-1, -1], **options)))
        for kind, graph in [(NeighborLoader, store), (geometric.loader.NeighborLoader, data)]
    )

    def edges_of(batch):
        columns = [*batch.n_id[batch.edge_index], batch.batch[batch.edge_index[1]], batch.e_id, batch.at]
        return sorted(torch.stack(columns, 1).tolist())

    assert type(found) is geometric.data.Data
    assert edges_of(found) == edges_of(expected)
    assert torch.equal(found.x, data.x[found.n_id])


def test_dates_examples_and_a_freeze(tmp_path):
    pandas = pytest.importorskip("pandas")
    at = pandas.date_range("2024-01-01", periods=40, freq="500ms")
    payments = pandas.DataFrame({"payer": np.arange(40) % 2, "shop": np.arange(40) % 3, "at": at})
    examples = pandas.DataFrame({"who": np.arange(40) % 2, "at": at, "left": np.arange(40) // 2 % 2})
    ends = {"source": {"column": "payer", "type": "account"}, "target": {"column": "shop", "type": "shop"}}
    schema = {
        "nodes": {"account": {}, "shop": {}},
        "edges": {"pays": {"files": payments, "time": "at", **ends}},
        "examples": {"files": examples, "node": {"column": "who", "type": "account"}, "time": "at", "label": "left"},
    }
    store = create(tmp_path / "s", schema, frozen_at=at[30])

    def heard(**seeds):
        batch = next(iter(NeighborLoader(store, [-1], time_attr="time", batch_size=40, **seeds)))
        return batch, torch.bincount(batch["rev_pays"].edge_index[1], minlength=batch["account"].batch_size).tolist()

    batch, counts = heard(input_nodes="train")  # As in training, not what is at its very time.
    assert counts == [row // 2 for row in store.split("train")]
    assert batch["account"].y.tolist() == store.y[store.train_mask].tolist()
    seconds = batch["account"].seed_time
    assert seconds.tolist() == [1704067200 + row / 2 for row in store.split("train")]
    for times in (seconds, at[store.split("train")], at[store.split("train")].to_numpy()):
        assert heard(input_nodes=("account", batch["account"].n_id), input_time=times)[1] == [n + 1 for n in counts]
    assert heard(input_nodes=("account", [0]), input_time=at[-1:])[1] == [16]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time_attr": None, "input_time": None}, "would show an example its future"),
        ({"time_attr": None}, "input_time is given with no time_attr"),
        ({"input_time": None}, "'item' has no times of its own"),
        ({"input_time": [1, 2]}, "a time for each of the 5 seeds"),
        ({"input_time": [1, 2, 3, 4, np.nan]}, "holds nan, which is no time"),
        ({"input_time": np.zeros(5, "datetime64[s]")}, "the store's times are numbers"),
        ({"input_nodes": ("items", None)}, "no type of node 'items'; give one of 'user', 'item'"),
        ({"input_nodes": None}, r"give input_nodes as \(TYPE, nodes\)"),
        ({"input_nodes": ("item", [5])}, "the nodes of the type 'item' are 0 to 4"),
        ({"num_neighbors": {}}, "none for .'user', 'buys', 'item'."),
        ({"num_neighbors": {"sells": [1]}}, "no type or relation is called 'sells'"),
        ({"num_neighbors": [1] * 32}, "at most 31"),
        ({"temporal_strategy": "first"}, "no temporal_strategy 'first'"),
        ({"memory": "1MiB"}, "raise `memory` to at least"),
    ],
)
def test_misuse_is_refused(star, arguments, message):
    right = {"num_neighbors": [2], "input_nodes": "item", "input_time": range(5), "time_attr": "time"}
    with pytest.raises(Error, match=message):
        NeighborLoader(star, **right | arguments)


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("fanout", [[-1, -1], [-1, 0], [0, -1], []])
def test_repeated_seeds_get_a_row_each_and_a_hop_of_0_draws_nothing(tmp_path, is_typed, fanout):
    torch.manual_seed(0)
    data = geometric.data.Data(x=torch.rand(25, 3), edge_index=torch.randint(25, (2, 60)), edge_attr=torch.rand(60, 2))
    store = create(tmp_path / "s", data.to_heterogeneous() if is_typed else data)
    seeds = torch.randint(25, (70,))
    model = geometric.nn.GAT(3, 4, 2, edge_dim=2, add_self_loops=False)
    loader = NeighborLoader(store, fanout, seeds, batch_size=35)
    for batch, own in zip(loader, seeds.split(35), strict=True):
        assert torch.equal(batch.n_id[: batch.batch_size], own)
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert (sum(batch.num_sampled_nodes), len(batch.num_sampled_nodes)) == (batch.num_nodes, len(fanout) + 1)
        assert (sum(batch.num_sampled_edges), len(batch.num_sampled_edges)) == (batch.num_edges, len(fanout))
        heard = torch.bincount(data.edge_index[1], minlength=25)[own].sum() if fanout[:1] == [-1] else 0
        if fanout == [-1, -1]:
            found, expected = (model(graph.x, graph.edge_index, edge_attr=graph.edge_attr) for graph in (batch, data))
            torch.testing.assert_close(found[:35], expected[own])
        else:
            assert batch.num_edges == heard


def test_the_views_of_a_store_have_what_the_source_had(tmp_path):
    for seed, times in enumerate([None, "nodes", "edges"] * 3):
        types, relations = random_graph(seed, times)
        store = capsule_gnn.open(create(tmp_path / str(seed), as_pyg(types, relations)).path)
        assert store.metadata() == (list(types), list(relations))
        for name, arrays in types.items():
            assert store[name].ids.tolist() == [str(node) for node in range(arrays["num_nodes"])]
            np.testing.assert_array_equal(store[name].features([3, 1, 3]), arrays.get("x", np.empty((9, 0)))[[3, 1, 3]])
            for member in ("y", "time", *(["val_mask"] if "y" in arrays else [])):
                np.testing.assert_array_equal(getattr(store[name], member), arrays.get(member))
        for key, arrays in relations.items():
            for member in ("edge_index", "edge_attr", "time"):
                np.testing.assert_array_equal(getattr(store[key], member), arrays.get(member))


def timed_star(path, times, **options):
    """Each edge leads to the user 0, and to the user 1."""
    data = geometric.data.HeteroData()
    data["item"].num_nodes, data["user"].num_nodes = len(times), 2
    data["item", "to", "user"].edge_index = torch.cartesian_prod(torch.arange(2), torch.arange(len(times))).T.flip(0)
    data["item", "to", "user"].time = np.tile(times, 2)
    return create(path, data, **options)


def counts_heard(store, times, nodes=None):
    seeds = "user", [0] * len(times) if nodes is None else nodes
    batch = next(iter(NeighborLoader(store, [-1], seeds, times, time_attr="time", batch_size=9)))
    return torch.bincount(batch["to"].edge_index[1], minlength=batch["user"].batch_size).tolist()


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_seed_sees_a_fraction_at_its_time_and_none_just_after(tmp_path, kind):
    times = np.array([0.7, 1.3, 2.5], kind)
    store = timed_star(tmp_path / "s", times)
    assert counts_heard(store, times) == [1, 2, 3]
    assert counts_heard(store, np.nextafter(times, kind(0))) == [0, 1, 2]


def test_far_dates_do_not_wrap_and_finer_units_are_refused(tmp_path):
    days = np.array(["2024-01-01", "2024-01-03"], "datetime64[D]")
    store = timed_star(tmp_path / "s", days)
    assert counts_heard(store, np.array(["1600-01-01", "2024-01-02", "9999-12-31"], "datetime64[D]")) == [0, 1, 2]
    with pytest.raises(Error, match="give seconds or dates"):
        counts_heard(store, days.astype("datetime64[ms]").astype(np.int64))


def test_the_times_of_a_frame_follow_its_mask(tmp_path):
    seeds = pytest.importorskip("pandas").DataFrame({"chosen": True, "at": [100, 10]}, index=[1, 0])
    assert counts_heard(timed_star(tmp_path / "s", np.array([5, 50])), seeds["at"], seeds["chosen"]) == [1, 2]


def test_a_reverse_with_no_times_is_refused(tmp_path):
    data = geometric.data.HeteroData()
    data["a"].num_nodes = data["b"].num_nodes = 2
    data["a", "to", "b"].edge_index = torch.tensor([[0, 1], [1, 1]])
    data = geometric.transforms.ToUndirected()(data)
    data["to"].time = torch.arange(2)
    with pytest.raises(Error, match=r"rev_to.* has none"):
        create(tmp_path / "s", data)


def test_shuffled_seeds_hear_the_same_in_any_number_of_capsules(tmp_path):
    store = timed_star(tmp_path / "s", np.arange(60))

    def heard(capsules):
        torch.manual_seed(0)
        seeds = {"input_nodes": ("user", [0] * 40), "input_time": np.arange(20, 60), "time_attr": "time"}
        loader = NeighborLoader(store, [3], shuffle=True, capsules=capsules, **seeds)
        return {batch["user"].input_id.item(): batch["to"].e_id.tolist() for batch in loader}

    assert heard(1) == heard(4)
