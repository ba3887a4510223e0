#!/usr/bin/env python3
"""Train PyTorch Geometric's GINE on a capsule store of many graphs with edge features; print one JSON line.

It follows `capsule train --model gine --norm batch --dropout 0 --no-scale --keep-best`, from PyG's own first weights
and batches. `test` lists the score for seeds 0, 1, and so on. Needs torch and torch_geometric.
"""

import argparse
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from peer_graph import SPLITS, Graph, load_store
from peer_tasks import auc, edges_of
from torch import Tensor
from torch_geometric import seed_everything
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, GINEConv, global_add_pool


def pooled_gine(example: Data, hidden: int, layers: int, outputs: int) -> GIN:
    model = GIN(example.num_node_features, hidden, layers, hidden, norm="batch_norm")
    model.convs = torch.nn.ModuleList(GINEConv(conv.nn, edge_dim=example.num_edge_features) for conv in model.convs)
    model.supports_edge_attr = True
    model.head = torch.nn.Linear(hidden, outputs)
    return model


def predict(model: GIN, batch: Batch) -> Tensor:
    nodes = model(batch.x, batch.edge_index, edge_attr=batch.edge_attr)
    return model.head(global_add_pool(nodes.relu(), batch.batch))


def examples_of(graph: Graph, split: str) -> list[Data]:
    if graph.graph_offsets is None or graph.edge_features is None:
        raise SystemExit("the store must have many graphs, with edge features")
    edges, labels = edges_of(graph), graph.y if graph.targets is None else graph.targets
    examples = []
    for index in graph.splits[split]:
        first, end = graph.graph_offsets[index : index + 2]
        own = slice(graph.colptr[first], graph.colptr[end])
        examples.append(Data(graph.x[first:end], edges[:, own] - first, graph.edge_features[own], labels[index][None]))
    return examples


def run(train: list[Data], held_out: list[Batch], args: argparse.Namespace, seed: int) -> float:
    """The test score of the best validated epoch. Amounts are learnt standardised, and scored in their own units."""
    seed_everything(seed)
    is_error = args.metric == "rmse"
    deviation, mean = torch.std_mean(torch.cat([example.y for example in train]).float(), dim=0, correction=0)
    model = pooled_gine(train[0], args.hidden, args.layers, len(mean) if is_error else 2)
    optimizer = torch.optim.Adam(model.parameters(), args.lr)

    def score(batch: Batch) -> float:
        with torch.no_grad():
            out = predict(model.eval(), batch)
        if is_error:
            return float(F.mse_loss(out * deviation + mean, batch.y).sqrt())
        return auc(out[:, 1] - out[:, 0], batch.y)

    scores = []
    for _ in range(args.epochs):
        for batch in DataLoader(train, args.batch_size, shuffle=True):
            optimizer.zero_grad()
            out = predict(model.train(), batch)
            (F.mse_loss(out, (batch.y - mean) / deviation) if is_error else F.cross_entropy(out, batch.y)).backward()
            optimizer.step()
        scores.append([score(batch) for batch in held_out])
    return (min(scores) if is_error else max(scores))[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    for flag in ("--layers", "--hidden", "--batch-size", "--epochs", "--seeds"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--metric", choices=["auc", "rmse"], required=True)
    args = parser.parse_args()

    graph = load_store(args.store)
    train, *others = (examples_of(graph, split) for split in SPLITS)
    held_out = [Batch.from_data_list(examples) for examples in others]
    print(json.dumps({"test": [run(train, held_out, args, seed) for seed in range(args.seeds)]}))


if __name__ == "__main__":
    main()
