"""GraphSAGE in PyG. pyg_before.py takes a saved Data, and pyg_after.py a store; `diff` shows what changes."""

import sys

import torch
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

data = torch.load(sys.argv[1], weights_only=False)
train = NeighborLoader(data, [10, 10], input_nodes=data.train_mask, batch_size=256, shuffle=True)
test = NeighborLoader(data, [-1, -1], input_nodes=data.test_mask, batch_size=256)

model = GraphSAGE(data.num_features, 32, num_layers=2, out_channels=int(data.y.max()) + 1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(10):
    for batch in train:
        optimizer.zero_grad()
        logits = model(batch.x, batch.edge_index)[: batch.batch_size]
        torch.nn.functional.cross_entropy(logits, batch.y[: batch.batch_size]).backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    right = [(model(batch.x, batch.edge_index).argmax(1) == batch.y)[: batch.batch_size] for batch in test]
print(f"test accuracy {torch.cat(right).float().mean():.3f}")
