"""Capsule's typed PNA, written in PyTorch Geometric under the same names, so that either loads the other's weights.

PyG's to_hetero cannot make it: its PNAConv takes one type of node, and edges have no way to be updated.
"""

import torch
from torch import Tensor
from torch_geometric import nn

EdgeType = tuple[str, str, str]


def key_of(relation: EdgeType) -> str:
    return "__".join(relation).replace(" ", "_")


def per_type(inputs: dict[str, int], outputs: int) -> torch.nn.ModuleDict:
    return torch.nn.ModuleDict({name: torch.nn.Linear(width, outputs) for name, width in inputs.items()})


class PairPnaConv(nn.PNAConv):  # type: ignore[misc]
    def __init__(self, hidden: int) -> None:
        super().__init__(
            hidden,
            hidden,
            ["mean", "min", "max", "std"],
            ["identity", "amplification", "attenuation"],
            torch.ones(2),
            edge_dim=hidden,
        )
        self.aggr_module.avg_deg_log.fill_(2)

    def forward(self, sources: Tensor, targets: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        heard = self.propagate(edge_index, x=(sources[:, None], targets[:, None]), edge_attr=edge_attr)
        return self.lin(self.post_nns[0](torch.cat([targets, heard[:, 0]], -1)))


class TypedPna(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self,
        widths: dict[str, int],
        edge_widths: dict[EdgeType, int],
        layers: int,
        hidden: int,
        outputs: int,
        dropout: float = 0,
    ) -> None:
        super().__init__()
        lists, keyed = torch.nn.ModuleList, torch.nn.ModuleDict
        keys = [key_of(relation) for relation in edge_widths]
        self.dropout = torch.nn.Dropout(dropout)
        self.node_emb = per_type(widths, hidden)
        self.edge_emb = per_type(dict(zip(keys, edge_widths.values(), strict=True)), hidden)
        self.convs = lists(keyed({key: PairPnaConv(hidden) for key in keys}) for _ in range(layers))
        self.norms = lists(keyed({name: torch.nn.LayerNorm(hidden) for name in widths}) for _ in range(layers))
        self.emlps = lists(
            keyed(
                {
                    "0": per_type(dict.fromkeys(keys, 3 * hidden), hidden),
                    "2": per_type(dict.fromkeys(keys, hidden), hidden),
                }
            )
            for _ in range(layers - 1)
        )
        inputs = dict.fromkeys(widths, hidden)
        self.mlp = keyed({"0": per_type(inputs, hidden), "2": per_type(inputs, outputs)})

    def forward(
        self, features: dict[str, Tensor], edges: dict[EdgeType, Tensor], edge_attr: dict[EdgeType, Tensor]
    ) -> dict[str, Tensor]:
        x = {name: self.node_emb[name](rows) for name, rows in features.items()}
        e = {relation: self.edge_emb[key_of(relation)](rows) for relation, rows in edge_attr.items()}
        for depth, convs in enumerate(self.convs):
            heard = {name: torch.zeros_like(rows) for name, rows in x.items()}
            for relation, ends in edges.items():
                source, _, target = relation
                heard[target] = heard[target] + convs[key_of(relation)](x[source], x[target], ends, e[relation])
            x = {name: (x[name] + self.dropout(self.norms[depth][name](heard[name]).relu())) / 2 for name in x}
            for relation, ends in edges.items() if depth < len(self.emlps) else ():
                mlp, key = self.emlps[depth], key_of(relation)
                both = torch.cat([x[relation[0]][ends[0]], x[relation[2]][ends[1]], e[relation]], 1)
                e[relation] = e[relation] + mlp["2"][key](mlp["0"][key](both).relu()) / 2
        return {name: self.mlp["2"][name](self.mlp["0"][name](rows).relu()) for name, rows in x.items()}
