"""Tries the layers on tiny graphs before any work: whether chunks give the whole graph's answer, and what they cost."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._values import Error, warn
from .chunks import Chunk, Cost
from .layers import Layer, Step, describe, is_basic_gnn, parts_of_basic_gnn
from .tables import RowType
from .typed import TypedLayers

PROBE_NODES = 40
CUTS = (0, 1, 2, 9)

# For what torch's functions do not return: the numbering of a chunk's nodes, DGL's sparse formats, and kernels' sorts.
UNSEEN_BYTES_PER_EDGE = 128
UNSEEN_BYTES_PER_TARGET = 128


@dataclass(frozen=True)
class Stage:
    """One pass over the nodes. Only its first step may be a hop."""

    steps: Sequence[Step]
    output: RowType
    cost: Cost


def run_steps(steps: Sequence[Step], x: Tensor, chunk: Chunk) -> Tensor:
    for step in steps:
        x = step.run(x, chunk)
    return x


def plan_stages(
    layers: Sequence[Any],
    features: Callable[[Chunk], Tensor],
    typed: TypedLayers | None,
    weighted: bool,
    overlooked_weights: bool,
) -> list[Stage]:
    """`features` gives rows of the store for the nodes of a trial graph."""
    probe = _Probe(weighted, typed)
    steps: list[Step] = []
    rows = x = features(probe.connected)
    for index, layer in enumerate(layers):
        verify = probe.verify_model if is_basic_gnn(layer) and not typed else probe.verify
        way, rows = verify(layer, f"layer {index}", rows)
        steps += way
    if weighted and not probe.weights_are_taken:
        raise Error("no layer has an argument called edge_weight; leave edge_weight=True out")
    if overlooked_weights and probe.weights_are_taken:
        warn("the store has edge weights, and the layers are run without them; say edge_weight=True or False")

    stages = []
    starts = [index for index, step in enumerate(steps) if step.is_hop or index == 0]
    for begin, end in pairwise([*starts, len(steps)]):
        costs = [_measure(steps[begin:end], x, weighted, typing) for typing in (typed.stars() if typed else [replace])]
        cost = Cost(*map(max, zip(*map(astuple, costs), strict=True)))
        x = run_steps(steps[begin:end], x.clone(), probe.connected)
        stages.append(Stage(steps[begin:end], _row_type(x), cost))
    return stages


class _Probe:
    def __init__(self, weighted: bool, typed: TypedLayers | None) -> None:
        self._random = np.random.default_rng(0)
        self._typed = typed
        self.connected = self._graph(weighted, isolated=False)
        self._with_isolated = self._graph(weighted, isolated=True)
        self.weights_are_taken = False

    def verify(self, given: Any, place: str, x: Tensor) -> tuple[list[Step], Tensor]:
        """The fastest steps that are exact, and the layer's output."""
        layer = self._typed.describe(given, place) if self._typed else describe(given, place)
        self.weights_are_taken |= layer.takes_weights
        out = _whole(layer, x, self.connected)
        cases = [(x, self.connected, out), *self._cases_with_noise(layer, x)]
        failure = None
        for way in layer.ways:
            try:
                if all(_agree(_in_chunks(way, rows, graph), expected) for rows, graph, expected in cases):
                    return way, out
                failure = None
            except Exception as error:
                failure = error
        symptom = f"fails on a part of a graph ({failure!r})" if failure else "gives other rows on a part of a graph"
        raise Error(
            f"{layer.name} {symptom}, so chunks would not be exact; list layers that each take at most one hop, and "
            "that use no randomness (a traced F.dropout has), no statistics of all nodes, and no degrees of sources "
            "(GCNConv and DGL's GraphConv may, as items of their own)"
        ) from failure

    def verify_model(self, model: Any, place: str, x: Tensor) -> tuple[list[Step], Tensor]:
        steps: list[Step] = []
        out = x
        for part in parts_of_basic_gnn(model):
            way, out = self.verify(part, f"a part of {type(model).__name__}", out)
            steps += way
        layer = describe(model, place)
        if not _agree(out, _whole(layer, x, self.connected)):
            raise Error(f"{layer.name} does more than run its convs, norms and activation in turn; list its layers")
        return steps, out

    def _cases_with_noise(self, layer: Layer, x: Tensor) -> list[tuple[Tensor, Chunk, Tensor]]:
        """Real rows may be too much alike to show a fault. A layer may refuse noise, or nodes that hear from none."""
        noise = torch.from_numpy(self._random.standard_normal(tuple(x.shape))).to(x) if x.is_floating_point() else x
        for graph in (self._with_isolated, self.connected):
            try:
                return [(noise, graph, _whole(layer, noise, graph))]
            except Error:
                continue
        return []

    def _graph(self, weighted: bool, isolated: bool) -> Chunk:
        """Directed, with a hub, self loops and repeated edges."""
        if self._typed:
            return self._typed.trial_graph(self._random, isolated)
        degrees = self._random.integers(1, 5, PROBE_NODES)
        degrees[3] = PROBE_NODES
        if isolated:
            degrees[[0, 5, PROBE_NODES - 1]] = 0
        offsets = np.append(0, np.cumsum(degrees))
        sources = self._random.integers(0, PROBE_NODES, offsets[-1], np.uint32)
        sources[offsets[3] : offsets[3] + 2] = 3
        weights = self._random.uniform(0.5, 2, len(sources)).astype(np.float32) if weighted else None
        return Chunk(0, offsets, sources, weights, np.bincount(sources, minlength=PROBE_NODES).astype(np.float32))


def _whole(layer: Layer, x: Tensor, graph: Chunk) -> Tensor:
    try:
        out = layer.whole(x.clone(), graph)
    except Error:
        raise
    except Exception as error:
        raise Error(
            f"{layer.name} fails on a trial graph, with x of {x.dtype} {tuple(x.shape)} on {x.device} ({error!r}); "
            "give layers that take such an (x), (x, edge_index) or (graph, x)"
        ) from error
    if not isinstance(out, Tensor) or out.shape[:1] != x.shape[:1] or out.numel() == 0:
        found = f"shape {tuple(out.shape)}" if isinstance(out, Tensor) else f"a {type(out).__name__}"
        raise Error(f"{layer.name} gives {found} for {len(x)} nodes; give layers that return a row for each node")
    return out


def _in_chunks(steps: Sequence[Step], x: Tensor, graph: Chunk) -> Tensor:
    chunks = [_cut(graph, first, end) for first, end in pairwise([*CUTS, graph.size])]
    for step in steps:
        wanted = [chunk.nodes if step.is_hop else chunk.nodes[: chunk.size] for chunk in chunks]
        x = torch.cat([step.run(x[nodes.tolist()], chunk) for nodes, chunk in zip(wanted, chunks, strict=True)])
    return x


def _cut(graph: Chunk, first: int, end: int) -> Chunk:
    edges = slice(graph.offsets[first], graph.offsets[end])
    return replace(
        graph,
        first=first,
        offsets=graph.offsets[first : end + 1] - edges.start,
        sources=graph.sources[edges],
        weights=None if graph.weights is None else graph.weights[edges],
        out_degrees=None if graph.out_degrees is None else graph.out_degrees[first:end],
        relations=None if graph.relations is None else graph.relations[edges],
    )


def _agree(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    if not expected.is_floating_point():
        return torch.equal(found, expected)
    largest = float(expected.nan_to_num(0, 0, 0).abs().max())
    rounding = max(2e-5, 4 * torch.finfo(expected.dtype).eps)
    return torch.allclose(found, expected, rtol=0, atol=rounding * largest, equal_nan=True)


def _row_type(x: Tensor) -> RowType:
    try:
        return RowType(tuple(x.shape[1:]), x.cpu().numpy().dtype)
    except TypeError as error:
        raise Error(f"NumPy cannot hold a layer's output ({error}); put torch.Tensor.float after that layer") from None


class _AllocationCounter(TorchFunctionMode):  # type: ignore[misc]
    """Counts nothing as freed: malloc cannot be relied on to use a freed block for the next tensor."""

    bytes = 0

    def __torch_function__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = operator(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        self.bytes += sum(size for address, size in _storages(out).items() if address not in given)
        return out


def _tensors_in(values: Any) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple | Mapping):
        for each in values.values() if isinstance(values, Mapping) else values:
            yield from _tensors_in(each)


def _storages(values: Any) -> dict[int, int]:
    storages = [tensor.untyped_storage() for tensor in _tensors_in(values) if tensor.layout == torch.strided]
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


def _measure(steps: Sequence[Step], x: Tensor, weighted: bool, typing: Callable[[Chunk], Chunk]) -> Cost:
    """What a stage allocates is taken to be linear in targets and edges, so three chunks tell it."""

    def allocated(targets: int, edges: int) -> int:
        offsets = np.arange(targets + 1) * (edges // targets)
        sources = np.arange(targets, targets + edges, dtype=np.uint32)
        weights = np.ones(edges, np.float32) if weighted else None
        chunk = typing(Chunk(0, offsets, sources, weights, np.ones(targets, np.float32)))
        rows = torch.arange(targets + edges if steps[0].is_hop else targets, device=x.device) % len(x)
        with _AllocationCounter() as counter:
            run_steps(steps, x[rows], chunk).clone()  # The copy stands for the one that is written out.
        return counter.bytes

    targets, edges = 8, 32
    base = allocated(targets, edges)
    per_target = max(allocated(2 * targets, edges) - base, 0) // targets
    per_edge = max(allocated(targets, 2 * edges) - base, 0) // edges
    fixed = max(base - targets * per_target - edges * per_edge, 0)
    return Cost(fixed, per_target + UNSEEN_BYTES_PER_TARGET, per_edge + UNSEEN_BYTES_PER_EDGE)
