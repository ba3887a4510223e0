"""The public names, with their arguments. One that was released changes only with an entry in CHANGELOG.md."""

import importlib
import inspect

import capsule_gnn
import pytest

SIGNATURES = {
    "open": "path",
    "Store.split": "self, name",
    "Store.features": "self, nodes=None",
    "Store.in_degrees": "self",
    "create": "path, source, *, time_attr=True, progress=None, **options",
    "update": "store, source, *, progress=None, **options",
    "predict": "run, nodes=None, *, pairs=None, store=None, frame=False, progress=None, **options",
    "pretrain": "stores, *, out=None, progress=None, **options",
    "adapt": "encoder, store, *, out=None, progress=None, **options",
    "infer": "store, layers, *, edge_weight=None, memory=None, device=None, out=None, scratch=None",
    "train": "store, *, out=None, on_epoch=None, progress=None, **options",
    "TrainResult.predict": "self, nodes=None, *, pairs=None, store=None, frame=False, progress=None, **options",
    "pyg.NeighborLoader": "data, num_neighbors, input_nodes=None, input_time=None,"
    " *, time_attr=None, temporal_strategy='uniform', disjoint=False, transform=None, **options",
    "pyg.LinkNeighborLoader": "data, num_neighbors, edge_label_index=None, edge_label=None, edge_label_time=None,"
    " *, neg_sampling=None, neg_sampling_ratio=None, time_attr=None, temporal_strategy='uniform', disjoint=False,"
    " transform=None, **options",
    "pyg.ClusterLoader": "data, num_parts, *, transform=None, **options",
    "dgl.DataLoader": "graph, indices, graph_sampler, device=None, **options",
}


def arguments_of(function):
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature(bare))[1:-1]


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_call_keeps_its_arguments(name):
    module, _, member = f"capsule_gnn.{name}".rpartition(".")
    if module.endswith(("pyg", "dgl")):
        pytest.importorskip("dgl" if module.endswith("dgl") else "torch_geometric")
        owner = importlib.import_module(module)
    else:
        owner = getattr(capsule_gnn, name.partition(".")[0]) if "." in name else capsule_gnn
    assert arguments_of(getattr(owner, member)) == SIGNATURES[name]


def test_the_names_stay(random_store):
    names = "AdaptResult EdgeType Epoch Error NodeType PretrainResult PruningWarning Store TrainResult __version__"
    assert set(capsule_gnn.__all__) == set(f"{names} adapt create infer open predict pretrain train update".split())
    store = random_store()
    members = "path num_nodes num_edges num_features num_node_features num_classes num_graphs num_steps weighted y"
    members += " train_mask val_mask test_mask split edge_index edge_weight in_degrees features ids label_names"
    members += " num_edge_features edge_attr node_types relations edge_types metadata"
    assert {name for name in dir(store) if not name.startswith("_")} == set(members.split())
    result = capsule_gnn.train(store, epochs=1, hidden=4)
    members = "losses val_scores metric val test baseline report weights path predict"
    assert {name for name in dir(result) if not name.startswith("_")} == set(members.split())
