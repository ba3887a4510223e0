"""Seeded random graphs with types, as plain arrays, which the tests turn into those of PyG and DGL."""

import itertools

import numpy as np

TYPES = ("user", "item", "shop")


def random_graph(seed, times=None, nodes=40, edges=120):
    """`times` is None, "nodes" or "edges". It has hubs, repeated edges, self loops, ties in time and shared names."""
    random = np.random.default_rng(seed)
    names = TYPES[: random.integers(1, 4)]
    types = {}
    for name in names:
        count = int(random.integers(nodes // 4, nodes))
        types[name] = {"num_nodes": count}
        if random.random() < 0.7:
            types[name]["x"] = random.standard_normal((count, random.integers(1, 20)), np.float32)
        if times == "nodes" and (name == names[0] or random.random() < 0.6):
            types[name]["time"] = random.integers(-5, 20, count)
    first = types[names[0]]
    if random.random() < 0.7:
        first["y"] = np.arange(first["num_nodes"]) % 3
        codes = random.permutation(np.arange(first["num_nodes"]) % 4)
        first |= {f"{split}_mask": codes == code for code, split in enumerate(("train", "val", "test"))}

    keys = [(source, name, target) for source, target in itertools.product(names, names) for name in ("to", "likes")]
    chosen = [keys[0], *(key for key in keys[1:] if random.random() < 0.35)]
    # pyg-lib reads out of bounds if its seeds are of a type that no relation leads to.
    chosen += [key for name in names[1:] for key in ((name, "in", names[0]), (names[0], "has", name))]
    relations = {}
    for key in chosen:
        count = int(random.integers(5, edges))
        ends = [(random.random(count) ** 2 * types[name]["num_nodes"]).astype(np.int64) for name in key[::2]]
        relations[key] = {"edge_index": np.stack(ends)}
        if random.random() < 0.5:
            relations[key]["edge_attr"] = random.standard_normal((count, random.integers(1, 4)), np.float32)
        if times == "edges" and (key == keys[0] or random.random() < 0.7):
            relations[key]["time"] = random.integers(-5, 20, count)
    return types, relations


def as_pyg(types, relations):
    import torch
    from torch_geometric.data import HeteroData

    data = HeteroData()
    for key, arrays in (types | relations).items():
        for name, value in arrays.items():
            data[key][name] = value if name == "num_nodes" else torch.from_numpy(value)
    return data


def as_dgl(types, relations):
    import dgl
    import torch

    counts = {name: arrays["num_nodes"] for name, arrays in types.items()}
    graph = dgl.heterograph({key: tuple(arrays["edge_index"]) for key, arrays in relations.items()}, counts)
    called = {"x": "feat", "y": "label", "edge_attr": "feat"}
    for key, arrays in (types | relations).items():
        data = graph.nodes[key].data if key in types else graph.edges[key].data
        for name in arrays.keys() - {"num_nodes", "edge_index"}:
            data[called.get(name, name)] = torch.from_numpy(arrays[name])
    return graph
