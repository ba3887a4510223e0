"""What every loader shares: the budgets, the passes over the native batches, and the tensors that those fill."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from . import _native
from ._arguments import positive, refuse_unsupported
from ._command import warn
from ._store import Error, PruningWarning, Store, memory_budget, size_in_bytes

Batch = TypeVar("Batch")
Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Request:
    """The neighbourhoods of examples, each a row of nodes; or clusters. See ExportRequest in train/exporter.hpp."""

    examples: NDArray[np.uint32] = field(default_factory=lambda: np.empty((0, 1), np.uint32))
    negative_count: int = 0
    fanout: list[int] = field(default_factory=list)
    redraws: bool = False
    clusters: int = 0


class Loader(ABC, Generic[Batch]):
    """Plans when it is made, or finds its plan in the cache. Each loop over it is an epoch."""

    def __init__(
        self,
        store: Store,
        request: Request,
        *,
        batch_size: int = 1,
        shuffle: bool | None = False,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        pin_memory: bool = False,
        device: torch.device | str | int | None = None,
        memory: int | str | None = None,
        device_memory: int | str | None = None,
        disk: int | str | None = None,
        cache: str | os.PathLike[str] | None = None,
        threads: int | None = None,
        capsules: int = 1,
        pruner: str | None = None,
        **others: Any,
    ) -> None:
        refuse_unsupported(type(self).__name__, others)
        if pruner not in (None, "importance", "none"):
            raise Error(f"there is no pruner {pruner!r} for a loader; give 'importance' or 'none'")
        self.batch_size = positive(batch_size, "batch_size")
        self.dataset = range(request.clusters or len(request.examples))
        self._store = store
        self._request = request
        self._drop_last = drop_last
        self._generator = generator
        self._allocator = _Allocator(device, pin_memory)
        self._settings: dict[str, Any] = {
            **vars(request),
            "may_prune": pruner == "importance" or (pruner is None and -1 not in request.fanout),
            "keeps_plan": True,
            "batch_size": self.batch_size,
            "in_order": not shuffle,
            "memory": memory_budget(memory),
            "device_memory": size_in_bytes(device_memory) or self._allocator.default_memory(),
            "disk": size_in_bytes(disk),
            "threads": 0 if threads is None else positive(threads, "threads"),
            "capsules": positive(capsules, "capsules"),
            "cache": cache and os.path.abspath(cache),  # noqa: PTH100
            "gpu": self._allocator.device.index,
        }
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._batches: _native.Batches | None = None
        self._latest_pass: object = None

        self._length, self.num_capsules, self.kept_mass = 0, 0, 1.0
        if self.dataset:
            with self._working() as batches:
                self._length, plan = len(batches), batches.plan
            self.num_capsules, self.kept_mass = plan.capsules, plan.kept_mass
        if not self:
            warn(f"this {type(self).__name__} has no batches: it was given {len(self.dataset)} examples")
        elif not request.clusters:
            if plan.dropped_weight:
                warn(PruningWarning(_pruning_notice(plan)))
            if shuffle and self.num_capsules == self._length > 1:
                warn(
                    "each capsule holds one batch, so every epoch has the same batches in the same order, and "
                    "drop_last leaves out the same examples; raise `memory`, or lower `batch_size`"
                )

    def __len__(self) -> int:
        return min(self._length, len(self.dataset) // self.batch_size) if self._drop_last else self._length

    def __iter__(self) -> Iterator[Batch]:
        # From torch's generator, so that torch.manual_seed repeats a run.
        return self._epoch(int(torch.randint(1 << 31, (), generator=self._generator, device="cpu")))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} batches of {str(self._store.path)!r})"

    def __reduce__(self) -> str:
        raise TypeError("a loader cannot be pickled or copied; pass its store, and make a loader where it is used")

    @abstractmethod
    def _assemble(self, sizes: _native.Sizes, tensors: Tensors) -> Batch: ...

    def _prepare_epoch(self, number: int) -> None:
        """May change the request's examples, if it drops the native batches."""

    def _epoch(self, number: int) -> Iterator[Batch]:
        if not self:
            return
        with self._own_lock():
            self._prepare_epoch(number)
            with self._working() as batches:
                self._latest_pass = this_pass = object()
                batches.start(number)
        del batches  # It is replaced if it fails, and two would pass the budget.
        try:
            for _ in range(len(self)):
                yield self._next(this_pass)
        finally:
            if self._latest_pass is this_pass and os.getpid() == self._process:
                with self._lock, self._allocator.selected():
                    if self._latest_pass is this_pass and self._batches is not None:
                        self._batches.stop()

    def _next(self, this_pass: object) -> Batch:
        with self._lock:
            if self._latest_pass is not this_pass:
                raise Error(
                    "a later loop over this loader has ended this one; make a loader for each loop that is open"
                )
            with self._working() as batches:
                sizes = batches.next()
                assert sizes is not None
                tensors = {name: self._allocator.empty(*form) for name, form in self._forms(sizes).items()}
                self._allocator.wait()
                batches.fill({name: tensor for name, tensor in tensors.items() if tensor.numel()})
        return self._assemble(sizes, tensors)

    def _forms(self, sizes: _native.Sizes) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each of ExportArrays."""
        store, nodes, edges = self._store, sizes.nodes[-1], sizes.edges[-1]
        forms: dict[str, tuple[str, tuple[int, ...]]] = {
            "node_ids": ("int64", (nodes,)),
            "features": ("float32", (nodes, store.num_features)),
            "masks": ("bool", (3, nodes)),
            "edge_ends": ("int64", (2, edges)),
        }
        if "targets" in store._columns:
            forms["targets"] = "float32", (nodes, store.num_classes)
        elif store.num_classes:
            forms["classes"] = "int64", (nodes,)
        if store.weighted:
            forms["edge_weights"] = "float32", (edges,)
        if store.num_edge_features:
            forms["edge_features"] = "float32", (edges, store.num_edge_features)
        if not self._request.clusters:
            forms["edge_ids"] = "int64", (edges,)
            forms["example_ids"] = "int64", (sizes.examples,)
            forms["example_rows"] = "int64", (sizes.examples, self._request.examples.shape[1])
        return forms

    @contextmanager
    def _own_lock(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise Error("this loader belongs to the parent process; make one in the process that uses it")
        with self._lock, self._allocator.selected():
            yield

    @contextmanager
    def _working(self) -> Iterator[_native.Batches]:
        """After a failure or Ctrl-C, the next loop starts afresh from the cached plan."""
        with self._own_lock():
            try:
                if self._batches is None:
                    self._batches = _native.Batches(self._store._graph, **self._settings)
                yield self._batches
                for notice in self._batches.take_notices():
                    warn(notice)
            except BaseException:
                self._batches = self._latest_pass = None
                raise


class _Allocator:
    """Makes tensors that the library may write after wait(), from a stream that torch knows nothing of."""

    def __init__(self, device: torch.device | str | int | None, pinned: bool) -> None:
        self.device = torch.device("cpu" if device is None else device)
        self._pinned = pinned and torch.cuda.is_available()
        self._stream = None
        if self.device.type == "cpu":
            self.device = torch.device("cpu")
        elif self.device.type == "cuda" and torch.cuda.is_available():
            self._stream = torch.cuda.Stream(self.device)
            self.device = self._stream.device
        else:
            raise Error(f"a loader cannot make batches on {self.device} here; leave out `device`, and move each batch")

    def selected(self) -> AbstractContextManager[object]:
        """The library selects its GPU on the thread that calls it. This gives the caller's own back."""
        return nullcontext() if self._stream is None else torch.cuda.device(self.device)

    def default_memory(self) -> int:
        """A quarter of a GPU, since the model needs the rest. It is the same in every run, as is then the plan."""
        return 0 if self._stream is None else torch.cuda.get_device_properties(self.device).total_memory // 4

    def empty(self, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
        if self._stream is not None:
            # Memory of an idle stream is handed out again only once the streams that were recorded are done with it.
            with torch.cuda.stream(self._stream):
                tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
            tensor.record_stream(torch.cuda.current_stream(self.device))
            return tensor
        if self._pinned:
            return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)
        return torch.from_numpy(np.empty(shape, dtype))  # NumPy asks for huge pages, which are far quicker to touch.

    def wait(self) -> None:
        """Under torch.use_deterministic_algorithms, torch.empty queues a fill. Otherwise the stream is idle."""
        if self._stream is not None:
            self._stream.synchronize()


def _pruning_notice(plan: _native.Plan) -> str:
    return (
        f"the neighbourhoods were pruned to fit {plan.capsules} capsules: kept_mass is {plan.kept_mass:.6g}, and a "
        f"node lost {plan.dropped_weight:.2%} of its neighbours on average. For exact results, raise `memory`, give "
        "pruner='none', or use capsule_gnn.infer"
    )
