"""Cuts a model that PyG's `to_hetero` made into layers of one hop each. Whatever a later layer needs of an earlier one
travels as more columns of its type's rows."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node, map_arg

from .._values import Error, is_instance

_Rows = dict[str, Tensor]


def layers_of(model: GraphModule) -> Iterator[Callable[..., _Rows]]:
    cut = _Cut(model)
    yield lambda x_dict: cut.run(0, x_dict, None)
    for depth in range(1, cut.hops + 1):
        yield cut.hop(depth)


def _without_trimming(model: GraphModule) -> list[Node]:
    """A whole graph has nothing to trim, and TrimToLayer would make the edges seem to depend on the rows."""
    graph = copy.deepcopy(model.graph)
    for node in list(graph.nodes):
        if node.op == "call_module" and type(model.get_submodule(node.target)).__name__ == "TrimToLayer":
            inputs = {item: node.args[3 + item.args[1]] for item in node.users}
            for user in {user for item in inputs for user in item.users}:
                user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda given: inputs.get(given, given))  # noqa: B023
            for unused in (*inputs, node):
                graph.erase_node(unused)
    return list(graph.nodes)


class _Cut:
    def __init__(self, model: GraphModule) -> None:
        self._model = model
        nodes = _without_trimming(model)
        self._inputs = [node for node in nodes if node.op == "placeholder"]
        self._depths: dict[Node, int] = {self._inputs[0]: 0}  # Of those that depend on the rows.
        for node in nodes:
            if depths := [self._depths[given] for given in node.all_input_nodes if given in self._depths]:
                module = model.get_submodule(node.target) if node.op == "call_module" else None
                self._depths[node] = max(depths) + is_instance(module, "torch_geometric.nn", "MessagePassing")
        self._output = nodes[-1]
        self.hops = self._depths.get(self._output, 0)
        self._carried: dict[int, dict[Node, tuple[str, tuple[int, ...]] | None]] = {}  # Each one's type and shape.

    def hop(self, depth: int) -> Callable[[_Rows, Any], _Rows]:
        return lambda x_dict, edge_index_dict: self.run(depth, x_dict, edge_index_dict)

    def run(self, depth: int, rows: _Rows, edges: Any) -> _Rows:
        runner = Interpreter(self._model)
        runner.env = {node: node.args[0] if node.args else None for node in self._inputs[2:]}
        runner.env.update(zip(self._inputs[:2], (rows, edges), strict=False))
        taken = dict.fromkeys(rows, 0)
        for node, form in self._carried.get(depth - 1, {}).items():
            runner.env[node] = None
            if form is not None:
                kind, shape = form
                taken[kind] += math.prod(shape)
                runner.env[node] = rows[kind][:, taken[kind] - math.prod(shape) : taken[kind]].reshape(
                    len(rows[kind]), *shape
                )

        def value_of(node: Node) -> Any:
            if node not in runner.env:
                for given in node.all_input_nodes:
                    value_of(given)
                runner.env[node] = runner.run_node(node)
            return runner.env[node]

        for node in (node for node, own in self._depths.items() if own == depth):
            value_of(node)
        if depth == self.hops:
            return value_of(self._output)
        return self._carry(depth, rows, {node: value_of(node) for node in self._needed_after(depth)})

    def _needed_after(self, depth: int) -> list[Node]:
        later = {node for node, own in self._depths.items() if own > depth}
        return [node for node, own in self._depths.items() if own <= depth and not later.isdisjoint(node.users)]

    def _carry(self, depth: int, rows: _Rows, values: dict[Node, Any]) -> _Rows:
        if depth not in self._carried:  # On the trial graph, where no two types have as many nodes.
            kinds = {len(own): kind for kind, own in rows.items()}
            for node, value in values.items():
                if value is not None and not (isinstance(value, Tensor) and value.ndim and len(value) in kinds):
                    raise Error(
                        f"the model keeps {node.name!r} over a hop, which has no row for each node; list its layers"
                    )
            self._carried[depth] = {
                node: None if value is None else (kinds[len(value)], tuple(value.shape[1:]))
                for node, value in values.items()
            }
        columns: dict[str, list[Tensor]] = {}
        for node, form in self._carried[depth].items():
            if form is not None:
                columns.setdefault(form[0], []).append(values[node].reshape(len(values[node]), math.prod(form[1])))
        return {kind: torch.cat(parts, 1) for kind, parts in columns.items()}
