#!/usr/bin/env python3
"""Train PyTorch Geometric's R-GCN on a capsule store of triples with labelled entities; print one JSON line.

It has two layers, 16 wide, on one-hot ids, and takes 50 steps of Adam at 0.01 on the nodes within two hops of a label.
`test` lists the last step's accuracy for seeds 0, 1, and so on, under two recipes: that of PyG's example, and that of
Schlichtkrull et al. for AIFB.
"""

import argparse
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from peer_graph import keep_freed_memory
from peer_typed_graph import TypedGraph, load_typed_store
from torch_geometric import seed_everything
from torch_geometric.nn import FastRGCNConv
from torch_geometric.utils import k_hop_subgraph

HIDDEN, STEPS = 16, 50
RECIPES = {"30 bases, weight decay 5e-4": (30, 5e-4), "no bases, no weight decay": (None, 0)}


def run(graph: TypedGraph, bases: int | None, weight_decay: float, seed: int) -> float:
    seed_everything(seed)
    train, test = graph.splits["train"], graph.splits["test"]
    by_relation = list(graph.data.edge_index_dict.values())
    nodes, edges, rows, kept = k_hop_subgraph(
        torch.cat([train, test]), 2, torch.cat(by_relation, 1), relabel_nodes=True
    )
    relations = torch.repeat_interleave(torch.tensor([ends.size(1) for ends in by_relation]))[kept]
    first = FastRGCNConv(len(nodes), HIDDEN, len(by_relation), bases)
    second = FastRGCNConv(HIDDEN, graph.classes, len(by_relation), bases)
    optimizer = torch.optim.Adam(
        [*first.parameters(), *second.parameters()], 0.01, weight_decay=weight_decay, fused=True
    )

    def logits() -> torch.Tensor:
        return second(first(None, edges, relations).relu(), edges, relations)[rows]

    for _ in range(STEPS):
        optimizer.zero_grad()
        F.cross_entropy(logits()[: len(train)], graph.y[train]).backward()
        optimizer.step()
    return float((logits()[len(train) :].argmax(1) == graph.y[test]).double().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--seeds", type=int, required=True)
    args = parser.parse_args()
    keep_freed_memory()
    graph = load_typed_store(args.store)
    scores = {name: [run(graph, *recipe, seed) for seed in range(args.seeds)] for name, recipe in RECIPES.items()}
    print(json.dumps({"test": scores}))


if __name__ == "__main__":
    main()
