"""LightGCN in PyG, on sampled neighbours. Users like items, and the relation "rev_likes" leads back.

lightgcn_before.py takes a saved HeteroData, and lightgcn_after.py a store that was made from it. Then comes an .npy of
the test's links, with users above items.
"""

import sys

import numpy
import torch
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.nn import LGConv
from torch_geometric.utils import to_torch_csr_tensor

data = torch.load(sys.argv[1], weights_only=False)
LIKES, LIKED = ("user", "likes", "item"), ("item", "rev_likes", "user")
users, items = data["user"].num_nodes, data["item"].num_nodes

table, convolve = torch.nn.Embedding(users + items, 64), LGConv()
table.weight.data.mul_(0.01)
optimizer = torch.optim.Adam(table.parameters(), lr=0.05)


def embed(
    user_ids: torch.Tensor, item_ids: torch.Tensor, likes: torch.Tensor, liked: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    rows = [table(torch.cat([user_ids, users + item_ids]))]
    shift = torch.tensor([[0], [len(user_ids)]])
    edges = to_torch_csr_tensor(torch.cat([likes + shift, liked + shift.flip(0)], 1).flip(0), size=len(rows[0]))
    for _ in range(2):
        rows.append(convolve(rows[-1], edges))
    return torch.stack(rows).mean(0).split([len(user_ids), len(item_ids)])


train = LinkNeighborLoader(data, [10, 10], LIKES, neg_sampling="triplet", batch_size=32_768, shuffle=True)
for _ in range(3):
    for batch in train:
        optimizer.zero_grad()
        user, item = batch["user"], batch["item"]
        of_users, of_items = embed(user.n_id, item.n_id, batch[LIKES].edge_index, batch[LIKED].edge_index)
        margins = (of_users[user.src_index] * (of_items[item.dst_pos_index] - of_items[item.dst_neg_index])).sum(1)
        torch.nn.functional.softplus(-margins).mean().backward()
        optimizer.step()

known, held_out = torch.as_tensor(data[LIKES].edge_index), torch.from_numpy(numpy.load(sys.argv[2]))
with torch.no_grad():
    of_users, of_items = embed(torch.arange(users), torch.arange(items), known, known.flip(0))
best = torch.empty(users, 20, dtype=torch.long)
for first in range(0, users, 512):
    scores = of_users[first : first + 512] @ of_items.T
    own = known[:, (known[0] >= first) & (known[0] < first + 512)]
    scores[own[0] - first, own[1]] = -torch.inf
    best[first : first + 512] = scores.topk(20).indices
hits = (best[held_out[0]] == held_out[1, :, None]).any(1)
print(f"recall@20 {(held_out[0].bincount(hits) / held_out[0].bincount()).nanmean():.4f}")
