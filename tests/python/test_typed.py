"""A typed store is trained on and predicted for, and refused wherever its types would be dropped."""

import csv
import subprocess

import capsule_gnn
import numpy as np
import pytest
from capsule_gnn._script import BINARY

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SMALL = {"epochs": 2, "hidden": 8, "layers": 2}
SCHEMA = """
[nodes.shop]
files = "shops.csv"
id = "id"

[nodes.account]
files = "accounts.csv"
id = "id"
features = ["balance"]
{on_nodes}

[edges.pays]
files = "payments.csv"
source = {{ column = "payer", type = "account" }}
target = {{ column = "shop", type = "shop" }}
features = ["amount"]
{on_edges}
"""


def bank_in(folder, labels_edges):
    random = np.random.default_rng(0)
    closed, fraud = random.integers(0, 2, 40), random.integers(0, 2, 150)
    tables = {
        "shops": {"id": range(7), "size": random.random(7)},
        "accounts": {"id": range(39, -1, -1), "balance": random.random(40), "closed": closed},
        "payments": {
            "payer": random.integers(0, 40, 150),
            "shop": random.integers(0, 7, 150),
            "amount": random.random(150),
            "fraud": fraud,
        },
    }
    for name, columns in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    labels = {"on_nodes": "", "on_edges": 'label = "fraud"'} if labels_edges else {"on_nodes": 'label = "closed"'}
    (folder / "schema.toml").write_text(SCHEMA.format(**{"on_edges": "", **labels}))
    return capsule_gnn.create(folder / "bank", folder / "schema.toml"), fraud if labels_edges else closed


@pytest.mark.parametrize("labels_edges", [False, True])
def test_labels_splits_and_predictions_line_up_with_the_table_that_has_the_labels(tmp_path, labels_edges):
    store, labels = bank_in(tmp_path, labels_edges)
    assert (store.node_types, store.relations) == ({"shop": 7, "account": 40}, {"pays": 150})
    assert (store.num_nodes, store.num_edges) == (47, 300)
    assert list(store.ids) == (list(range(150)) if labels_edges else [str(i) for i in range(39, -1, -1)])
    np.testing.assert_array_equal(store.y, labels)

    result = capsule_gnn.train(store, **SMALL, class_weights=False)
    everything = result.predict()
    assert everything.shape == (len(labels), 2)
    assert (everything.argmax(1) == labels)[store.test_mask].mean() == pytest.approx(result.report["test_accuracy"])
    for nodes in ("test", store.test_mask, store.split("test")):
        np.testing.assert_allclose(result.predict(nodes), everything[store.test_mask], atol=1e-5)
    np.testing.assert_allclose(result.predict([9, 2]), everything[[9, 2]], atol=1e-5)
    with pytest.raises(capsule_gnn.Error, match="does not fit 150 edges" if labels_edges else "does not fit 40 nodes"):
        result.predict([len(labels)])
    subprocess.run([BINARY, "predict", result.path, "--out", tmp_path / "out.csv"], check=True, capture_output=True)
    with (tmp_path / "out.csv").open() as file:
        assert [row["row" if labels_edges else "id"] for row in csv.DictReader(file)] == [str(i) for i in store.ids]


def test_nodes_of_any_type_are_named_by_id(tmp_path):
    store, _ = bank_in(tmp_path, labels_edges=False)
    result = capsule_gnn.train(store, **SMALL, task="link")
    rows = result.predict(embeddings=True)
    assert len(rows) == 47
    np.testing.assert_allclose(result.predict(["account:39", "shop:1"], embeddings=True), rows[[7, 1]], atol=1e-5)
    probability = result.predict(pairs=[["account:39"], ["shop:1"]])
    np.testing.assert_allclose(probability, [[1 / (1 + np.exp(-rows[7] @ rows[1]))]], atol=1e-5)
    with pytest.raises(capsule_gnn.Error, match="give ids with their types"):
        result.predict(pairs=[[7], [1]])


def test_what_would_drop_the_types_is_refused(tmp_path):
    store, _ = bank_in(tmp_path, labels_edges=False)
    pytest.importorskip("torch_geometric")
    from capsule_gnn.pyg import ClusterLoader

    for attempt in (
        lambda: store.edge_index,
        lambda: store.edge_attr,
        store.features,
        lambda: ClusterLoader(store, 2),
    ):
        with pytest.raises(capsule_gnn.Error, match="has types of node and relations"):
            attempt()
