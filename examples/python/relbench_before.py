"""A RelBench-style model in PyG: each example is a node at a time, and sees only the rows of its past.

relbench_before.py takes a saved HeteroData, and relbench_after.py a store that was made from it. Then come the type of
the examples' nodes, and a CSV of them with the columns node, time, label and split.
"""

import sys
from typing import Any

import pandas
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, HeteroDictLinear, PositionalEncoding, SAGEConv

data = torch.load(sys.argv[1], weights_only=False)
entity, table = sys.argv[2], pandas.read_csv(sys.argv[3])
WIDTH, DAY = 64, 86_400

embed = HeteroDictLinear({name: data[name].num_features for name in data.node_types}, WIDTH)
embed_age = torch.nn.Sequential(PositionalEncoding(WIDTH), torch.nn.Linear(WIDTH, WIDTH))
layers = [HeteroConv({key: SAGEConv(WIDTH, WIDTH) for key in data.edge_types}) for _ in range(2)]
head = torch.nn.Linear(WIDTH, 1)
optimizer = torch.optim.Adam(torch.nn.ModuleList([embed, embed_age, *layers, head]).parameters(), lr=0.003)


def loader_of(split: str) -> tuple[Any, torch.Tensor]:
    nodes, times, labels = torch.tensor(table.loc[table.split == split, ["node", "time", "label"]].to_numpy()).T
    options: dict[str, Any] = {"time_attr": "time", "temporal_strategy": "last", "shuffle": split == "train"}
    return NeighborLoader(data, [8, 4], (entity, nodes), times, batch_size=512, **options), labels.float()


def logits_of(batch: Any) -> torch.Tensor:
    x = embed(batch.x_dict)
    for name, times in batch.time_dict.items():
        x[name] = x[name] + embed_age((batch[entity].seed_time[batch[name].batch] - times) / DAY)
    for layer in layers:
        x = layer(x, batch.edge_index_dict)
        x = {name: torch.nn.functional.layer_norm(rows, [WIDTH]).relu() for name, rows in x.items()}
    return head(x[entity][: batch[entity].batch_size]).squeeze(1)


train, labels = loader_of("train")
for _ in range(4):
    for batch in train:
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits_of(batch), labels[batch[entity].input_id])
        loss.backward()
        optimizer.step()

test, labels = loader_of("test")
with torch.no_grad():
    print(f"test AUC {roc_auc_score(labels, torch.cat([logits_of(batch) for batch in test])):.4f}")
