"""Capsule's default models for a typed store, written in PyTorch Geometric under the same names.

So either loads the other's weights. The SAGE is made by to_hetero. That cannot make the PNA: PyG's PNAConv takes one
type of node, and edges have no way to be updated.

On a sample, both take a `Block` for each layer, and compute only the rows that the seeds need.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.utils import degree, to_torch_csr_tensor

EdgeType = tuple[str, str, str]


@dataclass(frozen=True)
class Block:
    """What one layer needs of a sample, which lists the nearest first: so many nodes and edges."""

    targets: dict[str, int]
    edges: dict[EdgeType, int]


def key_of(relation: EdgeType) -> str:
    return "__".join(relation).replace(" ", "_")


def per_type(inputs: dict[str, int], outputs: int) -> torch.nn.ModuleDict:
    return torch.nn.ModuleDict({name: torch.nn.Linear(width, outputs) for name, width in inputs.items()})


class PairPnaConv(nn.MessagePassing):  # type: ignore[misc]
    """From the `sent` columns of an edge and its two ends."""

    def __init__(self, sent: int, hidden: int) -> None:
        super().__init__(["mean", "min", "max", "std"])
        self.pre = torch.nn.Linear(sent, hidden)
        self.post = torch.nn.Linear(4 * hidden, 3 * hidden)

    def message(self, x_i: Tensor, x_j: Tensor, edge_attr: Tensor) -> Tensor:
        return self.pre(torch.cat([x_i, x_j, edge_attr], -1))

    def forward(self, ends: tuple[Tensor, Tensor], edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        plain, amplified, attenuated = self.post(self.propagate(edge_index, x=ends, edge_attr=edge_attr)).chunk(3, -1)
        scale = degree(edge_index[1], len(plain)).log1p()[:, None] / 2
        return plain + amplified * scale + attenuated * scale.reciprocal().where(scale != 0, 0)


def padded(rows: Tensor, width: int) -> Tensor:
    return rows if rows.size(1) == width else torch.nn.functional.pad(rows, (0, width - rows.size(1)))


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
        self.hidden, self.widest, self.widest_edges = hidden, max(widths.values()), max(edge_widths.values())
        first = 2 * min(self.widest, hidden) + self.widest_edges
        self.convs = lists(
            keyed({key: PairPnaConv(3 * hidden if depth else first, hidden) for key in keys}) for depth in range(layers)
        )
        self.roots = lists(per_type(dict.fromkeys(widths, hidden), hidden) for _ in range(layers))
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
        self,
        features: dict[str, Tensor],
        edges: dict[EdgeType, Tensor],
        edge_attr: dict[EdgeType, Tensor],
        blocks: list[Block] | None = None,
    ) -> dict[str, Tensor]:
        whole = Block({name: len(rows) for name, rows in features.items()}, {r: len(e) for r, e in edge_attr.items()})
        blocks = blocks or [whole] * len(self.convs)
        is_narrow = self.widest <= self.hidden
        x = {
            name: self.node_emb[name](rows[: blocks[0].targets[name]] if is_narrow else rows)
            for name, rows in features.items()
        }
        sent = {name: padded(rows, self.widest) for name, rows in features.items()} if is_narrow else x
        e: dict[EdgeType, Tensor] = {}
        for depth, block in enumerate(blocks):
            own = {name: x[name][:count] for name, count in block.targets.items()}
            heard = {name: self.roots[depth][name](rows) for name, rows in own.items()}
            for relation, count in block.edges.items():
                (source, _, target), key, ends = relation, key_of(relation), edges[relation][:, :count]
                if not len(own[target]):
                    continue
                rows = e[relation][:count] if depth > 1 else edge_attr[relation][:count]
                if depth:
                    mlp, rows = self.emlps[depth - 1], rows if depth > 1 else self.edge_emb[key](rows)
                    both = torch.cat([x[target][ends[1]], x[source][ends[0]], rows], 1)
                    rows = e[relation] = rows + mlp["2"][key](mlp["0"][key](both).relu()) / 2
                else:
                    rows = padded(rows, self.widest_edges)
                pair = sent[source], sent[target][: len(own[target])]
                heard[target] = heard[target] + self.convs[depth][key](pair, ends, rows)
            x = {name: (own[name] + self.dropout(self.norms[depth][name](heard[name]).relu())) / 2 for name in own}
            sent = x
        return {name: self.mlp["2"][name](self.mlp["0"][name](rows).relu()) for name, rows in x.items()}


class Sage(torch.nn.Module):  # type: ignore[misc]
    """For to_hetero. Its shapes are found in the first call."""

    def __init__(self, layers: int, hidden: int, outputs: int, dropout: float, encodes: bool) -> None:
        super().__init__()
        self.encoder = nn.Linear(-1, hidden) if encodes else None
        self.convs = torch.nn.ModuleList(nn.SAGEConv((-1, -1), hidden) for _ in range(layers))
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(hidden) for _ in range(layers - 1))
        self.norm = torch.nn.LayerNorm(hidden)
        self.head = torch.nn.Linear(hidden, outputs)
        self.dropout = torch.nn.Dropout(dropout)  # A module, since tracing would freeze `training` into a function.

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        if self.encoder is not None:
            x = self.dropout(self.encoder(x).relu())
        for conv, norm in zip(self.convs, [*self.norms, self.norm], strict=True):
            x = self.dropout(norm(conv(x, edges)).relu())
        return self.head(x)


def sage_on_blocks(
    model: torch.nn.Module, x: dict[str, Tensor], edges: dict[EdgeType, Tensor], blocks: list[Block]
) -> dict[str, Tensor]:
    """What `model`, a Sage after to_hetero, gives for a sample's seeds. Sparse products need no copy of the sources."""
    if hasattr(model, "encoder"):
        x = {name: model.dropout[name](model.encoder[name](rows).relu()) for name, rows in x.items()}
    for depth, block in enumerate(blocks):
        heard: dict[str, Tensor] = {}
        for relation, count in block.edges.items():
            source, _, target = relation
            if targets := block.targets[target]:
                ends, shape = edges[relation][:, :count].flip(0), (targets, len(x[source]))
                matrix = to_torch_csr_tensor(ends, x[source].new_ones(count), shape, is_coalesced=True)
                sent = model.convs[depth].get_submodule(key_of(relation))((x[source], x[target][:targets]), matrix)
                heard[target] = heard[target] + sent if target in heard else sent
        norms = model.norm if depth + 1 == len(blocks) else model.norms[depth]
        none = next(iter(heard.values()))[:0]
        x = {name: model.dropout[name](norms[name](heard.get(name, none)).relu()) for name in x}
    return {name: model.head[name](rows) for name, rows in x.items()}
