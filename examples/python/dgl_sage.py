"""GraphSAGE in DGL, trained on a store inside a budget, and scored exactly."""

import sys

import capsule_gnn
import dgl
import torch
from capsule_gnn.dgl import DataLoader

store = capsule_gnn.open(sys.argv[1])
sampler = dgl.dataloading.NeighborSampler([10, 10])
train = DataLoader(store, "train", sampler, batch_size=256, shuffle=True, memory="512MiB")

first = dgl.nn.SAGEConv(store.num_features, 32, "mean", activation=torch.relu)
second = dgl.nn.SAGEConv(32, store.num_classes, "mean")
optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)
for _ in range(10):
    for _input_nodes, _output_nodes, blocks in train:
        optimizer.zero_grad()
        logits = second(blocks[1], first(blocks[0], blocks[0].srcdata["feat"]))
        torch.nn.functional.cross_entropy(logits, blocks[-1].dstdata["label"]).backward()
        optimizer.step()

predicted = capsule_gnn.infer(store, [first, second], memory="512MiB").argmax(1)
print(f"test accuracy {(predicted == store.y)[store.test_mask].mean():.3f}")
