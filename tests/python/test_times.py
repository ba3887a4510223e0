"""A store with times is made, trained on and predicted for, and refused wherever its times would be dropped."""

import csv
from datetime import datetime, timedelta

import capsule_gnn
import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SMALL = {"epochs": 1, "hidden": 8}
START = datetime(2024, 1, 1)
SCHEMA = """
[nodes.shop]

[nodes.account]

[edges.pays]
files = "payments.csv"
source = { column = "payer", type = "account" }
target = { column = "shop", type = "shop" }
features = ["amount"]
time = "at"

[examples]
files = "churn.csv"
node = { column = "account", type = "account" }
time = "at"
label = "left"
"""


def write(path, **columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return columns


@pytest.fixture
def payments(tmp_path):
    random = np.random.default_rng(0)
    return write(
        tmp_path / "payments.csv",
        payer=[f"a{row % 20}" for row in range(200)],
        shop=[f"s{shop}" for shop in random.integers(0, 7, 200)],
        amount=random.random(200),
        at=[START + timedelta(hours=row) for row in range(200)],
        fraud=random.integers(0, 2, 200),
    )


@pytest.fixture
def labelled_edges(tmp_path, payments):
    columns = {"source_column": "payer", "target_column": "shop", "edge_feature_columns": ["amount"]}
    source = {"edges": tmp_path / "payments.csv"}
    return capsule_gnn.create(tmp_path / "bank", source, **columns, edge_label_column="fraud", time_column="at")


def test_labelled_edges_line_up_with_their_table_and_a_run_starts_from_another(labelled_edges, payments):
    store = labelled_edges
    assert (store.num_nodes, store.num_edges, store.num_edge_features) == (27, 400, 1)
    assert list(store.ids) == list(range(200))
    np.testing.assert_array_equal(store.y, payments["fraud"])
    assert store.split("train").max() < store.split("val").min() <= store.split("val").max() < store.split("test").min()

    first = capsule_gnn.train(store, **SMALL, past_labels=True, history=timedelta(days=2), neighbours="uniform")
    everything = first.predict()
    assert (everything.argmax(1) == store.y)[store.test_mask].mean() == pytest.approx(first.report["test_accuracy"])
    np.testing.assert_allclose(first.predict([190, 2]), everything[[190, 2]], atol=1e-5)
    second = capsule_gnn.train(store, from_=first, epochs=1, lr=0)
    np.testing.assert_allclose(second.predict(), everything, atol=1e-5)
    with pytest.raises(capsule_gnn.Error, match="train without `from_`"):
        capsule_gnn.train(store, from_=first.path, hidden=16)


def test_a_table_of_examples_is_predicted_as_of_any_time(tmp_path, payments):
    examples = write(
        tmp_path / "churn.csv",
        account=[f"a{7 * row % 20}" for row in range(60)],
        at=[START + timedelta(hours=20 + 3 * row) for row in range(60)],
        left=[row % 2 for row in range(60)],
    )
    (tmp_path / "schema.toml").write_text(SCHEMA)
    store = capsule_gnn.create(tmp_path / "bank", tmp_path / "schema.toml")
    assert list(store.ids) == examples["account"]
    np.testing.assert_array_equal(store.y, examples["left"])

    result = capsule_gnn.train(store, **SMALL)
    assert len(result.predict()) == 20
    last = [f"account:{examples['account'][-1]}"]
    np.testing.assert_allclose(result.predict(last, at=examples["at"][-1]), result.predict("test")[-1:], atol=1e-5)
    assert not np.allclose(result.predict(last, at=examples["at"][0]), result.predict("test")[-1:], atol=1e-5)
    with pytest.raises(capsule_gnn.Error, match="are not its nodes"):
        result.predict([0])


def test_what_would_drop_the_times_is_refused(labelled_edges):
    store = labelled_edges
    pytest.importorskip("torch_geometric")
    from capsule_gnn.pyg import ClusterLoader, LinkNeighborLoader, NeighborLoader

    for attempt in (
        lambda: capsule_gnn.infer(store, []),
        lambda: NeighborLoader(store, [2]),
        lambda: LinkNeighborLoader(store, [2]),
    ):
        with pytest.raises(capsule_gnn.Error, match="has times, "):
            attempt()
    for attempt in (lambda: store.edge_index, store.in_degrees, store.features, lambda: ClusterLoader(store, 2)):
        with pytest.raises(capsule_gnn.Error, match="has types of node and relations"):
            attempt()
