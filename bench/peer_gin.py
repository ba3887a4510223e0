#!/usr/bin/env python3
"""Train PyTorch Geometric's GIN on a capsule store of many graphs, from capsule's weights and on capsule's batches.

Prints one JSON line with each epoch's loss. It follows `capsule train --model gin --dropout 0 --seed 0`, and WEIGHTS is
the model.safetensors of such a run with `--lr 0`. Needs torch, torch_geometric and safetensors.
"""

import argparse
import json
from pathlib import Path

import torch
import torch.nn.functional as F
from peer_graph import load_store
from safetensors.torch import load_file
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GIN, global_add_pool

WORD = (1 << 64) - 1
SHUFFLE = 5  # Purpose::shuffle


def pooled_gin(inputs: int, hidden: int, layers: int, outputs: int) -> GIN:
    model = GIN(inputs, hidden, layers, hidden)
    model.head = torch.nn.Linear(hidden, outputs)
    return model


def logits(model: GIN, batch: Batch) -> Tensor:
    return model.head(global_add_pool(model(batch.x, batch.edge_index).relu(), batch.batch))


def branch(key: int, index: int) -> int:
    """Random::operator[] of core/random.hpp."""
    bits = (key + (index + 1) * 0x9E3779B97F4A7C15) & WORD
    bits = ((bits ^ bits >> 30) * 0xBF58476D1CE4E5B9) & WORD
    bits = ((bits ^ bits >> 27) * 0x94D049BB133111EB) & WORD
    return bits ^ bits >> 31


def shuffled(count: int, epoch: int) -> list[int]:
    """Permutation, from the same file."""
    key, half = branch(branch(0, SHUFFLE), epoch), max(3, ((count - 1).bit_length() + 1) // 2)

    def place(index: int) -> int:
        for turn in range(6):
            left, right = divmod(index, 1 << half)
            index = right << half | left ^ branch(key, right * 6 + turn) % (1 << half)
        return index if index < count else place(index)

    return [place(index) for index in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("weights", type=Path)
    for flag in ("--layers", "--hidden", "--batch-size", "--epochs"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--double", action="store_true", help="compute in float64, to show what rounding alone does")
    args = parser.parse_args()
    real = torch.float64 if args.double else torch.float32

    graph = load_store(args.store)
    if graph.graph_offsets is None:
        raise SystemExit(f"{args.store} is one graph")
    edges = torch.stack([graph.row, torch.repeat_interleave(graph.colptr.diff())])
    examples = []
    for index in graph.splits["train"]:
        first, end = graph.graph_offsets[index : index + 2]
        own = edges[:, graph.colptr[first] : graph.colptr[end]] - first
        examples.append(Data(x=graph.x[first:end].to(real), edge_index=own, y=graph.y[index]))

    model = pooled_gin(graph.x.shape[1], args.hidden, args.layers, int(graph.y.max()) + 1)
    model.load_state_dict(load_file(args.weights))
    model.to(real)
    optimizer = torch.optim.Adam(model.parameters(), args.lr)
    losses = []
    for epoch in range(args.epochs):
        order, total = shuffled(len(examples), epoch), 0.0
        for first in range(0, len(order), args.batch_size):
            batch = Batch.from_data_list([examples[i] for i in order[first : first + args.batch_size]])
            optimizer.zero_grad()
            loss = F.cross_entropy(logits(model, batch), batch.y)
            loss.backward()
            optimizer.step()
            total += loss.item() * batch.num_graphs
        losses.append(total / len(examples))
    print(json.dumps({"loss": losses}))


if __name__ == "__main__":
    main()
