#!/usr/bin/env python3
"""Train PyTorch Geometric's stock models, full-batch on the CPU, on a capsule store; print one JSON line.

This is the yardstick for the quality of each model and task. The flags and their defaults are those of `capsule train`.
`val` and `test` list the metric for seeds 0, 1, and so on. Nodes are split as in the store. Links are split anew for
each seed, as in PyG's link_pred example, so those held out are not capsule's.

Needs torch and torch_geometric.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from peer_graph import Graph, load_store
from torch import Tensor
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn.models import GAT, GCN, GraphSAGE
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import negative_sampling, to_torch_csr_tensor

warnings.filterwarnings("ignore")


@dataclass(frozen=True)
class Task:
    edges: Tensor  # those that carry messages: a row of sources, and a row of targets
    outputs: int
    loss: Callable[[Tensor], Tensor]  # of every node's output
    score: Callable[[Tensor, str], float]  # the same, and a split's name


def edges_of(graph: Graph) -> Tensor:
    return torch.stack([graph.row, torch.repeat_interleave(graph.colptr.diff())])


def auc(scores: Tensor, labels: Tensor) -> float:
    """The chance that a positive outscores a negative; a tie counts half."""
    positives, negatives = scores[labels == 1], scores[labels == 0].sort().values
    twice_beaten = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return int(twice_beaten.sum()) / (2 * len(positives) * len(negatives))


def classification(graph: Graph, metric: str) -> Task:
    classes, train = int(graph.y.max()) + 1, graph.splits["train"]
    if graph.targets is not None:
        raise SystemExit("the store has no classes: use --metric rmse")
    if metric == "auc" and classes != 2:
        raise SystemExit(f"--metric auc needs 2 classes, and the store has {classes}")

    def score(out: Tensor, split: str) -> float:
        logits, labels = out[graph.splits[split]], graph.y[graph.splits[split]]
        if metric == "auc":
            return auc(logits[:, 1] - logits[:, 0], labels)
        return float((logits.argmax(1) == labels).double().mean())

    return Task(edges_of(graph), classes, lambda out: F.cross_entropy(out[train], graph.y[train]), score)


def regression(graph: Graph) -> Task:
    """Learns standardised targets, and scores in their own units."""
    if graph.targets is None:
        raise SystemExit("--metric rmse needs a store with amounts for labels")
    targets, train = graph.targets, graph.splits["train"]
    deviation, mean = torch.std_mean(targets[train], dim=0, correction=0)
    standard = (targets[train] - mean) / deviation

    def score(out: Tensor, split: str) -> float:
        ids = graph.splits[split]
        return float(F.mse_loss(out[ids] * deviation + mean, targets[ids]).sqrt())

    return Task(edges_of(graph), targets.shape[1], lambda out: F.mse_loss(out[train], standard), score)


def link_prediction(graph: Graph, width: int) -> Task:
    """Only training edges carry messages, even when the test pairs are scored."""
    nodes = len(graph.x)
    divide = RandomLinkSplit(num_val=0.05, num_test=0.1, is_undirected=True, add_negative_train_samples=False)
    train, val, test = divide(Data(edge_index=edges_of(graph), num_nodes=nodes))
    held_out = {"val": val, "test": test}

    def dot(out: Tensor, pairs: Tensor) -> Tensor:
        return (out[pairs[0]] * out[pairs[1]]).sum(1)

    def loss(out: Tensor) -> Tensor:
        negatives = negative_sampling(train.edge_index, nodes, len(train.edge_label), method="sparse")
        pairs = torch.cat([train.edge_label_index, negatives], dim=1)
        labels = torch.cat([train.edge_label, torch.zeros(negatives.shape[1])])
        return F.binary_cross_entropy_with_logits(dot(out, pairs), labels)

    def score(out: Tensor, split: str) -> float:
        return auc(dot(out, held_out[split].edge_label_index), held_out[split].edge_label)

    return Task(train.edge_index, width, loss, score)


def make_task(graph: Graph, args: argparse.Namespace) -> Task:
    if args.task == "link":
        return link_prediction(graph, args.hidden)
    return regression(graph) if args.metric == "rmse" else classification(graph, args.metric)


def make_model(args: argparse.Namespace, inputs: int, outputs: int) -> torch.nn.Module:
    shape = (inputs, args.hidden, args.layers, outputs)
    if args.model == "sage":
        return GraphSAGE(*shape, dropout=args.dropout)
    if args.model == "gcn":
        return GCN(*shape, dropout=args.dropout, cached=True)
    model = GAT(*shape, dropout=args.dropout, heads=args.heads)
    for layer in model.convs:
        layer.dropout = 0.0  # GAT would drop attention weights too
    return model


def run(graph: Graph, args: argparse.Namespace, seed: int) -> tuple[float, float]:
    """Gives the validation score and the test score."""
    seed_everything(seed)
    task = make_task(graph, args)
    model = make_model(args, graph.x.shape[1], task.outputs)
    optimizer = torch.optim.Adam(model.parameters(), args.lr, weight_decay=args.weight_decay)
    edges = task.edges
    if args.model == "sage":  # a matrix spares a copy of the features for each edge
        edges = to_torch_csr_tensor(edges.flip(0), size=len(graph.x))
    scores = []
    for epoch in range(1, args.epochs + 1):
        optimizer.zero_grad()
        task.loss(model.train()(graph.x, edges)).backward()
        optimizer.step()
        if args.keep_best or epoch == args.epochs:
            with torch.no_grad():
                out = model.eval()(graph.x, edges)
            scores.append((task.score(out, "val"), task.score(out, "test")))
    best = min if args.metric == "rmse" else max
    return best(scores, key=lambda pair: pair[0])


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--task", choices=["node", "link"], default="node")
    parser.add_argument("--model", choices=["sage", "gcn", "gat"], default="sage")
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--hidden", type=int, default=256, help="for GAT, the total over its heads")
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--dropout", type=float, default=0.5, help="between layers")
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--weight-decay", type=float, default=0.0)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--metric", choices=["accuracy", "auc", "rmse"], default="accuracy")
    parser.add_argument("--keep-best", action="store_true", help="score the epoch with the best validation metric")
    parser.add_argument("--seeds", type=int, default=1, help="how many runs")
    args = parser.parse_args()
    if args.task == "link" and args.metric != "auc":
        parser.error("--task link needs --metric auc")
    if min(args.epochs, args.seeds) < 1:
        parser.error("--epochs and --seeds must be at least 1")
    return args


def main() -> None:
    args = parse_args()
    graph = load_store(args.store)
    val, test = zip(*(run(graph, args, seed) for seed in range(args.seeds)), strict=True)
    print(json.dumps({"metric": args.metric, "val": val, "test": test}))


if __name__ == "__main__":
    main()
