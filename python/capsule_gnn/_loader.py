"""What every loader shares: the budgets, the passes over the native batches, and the tensors that those fill."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from . import _native
from ._arguments import positive, refuse_unsupported
from ._requests import Forms, Request, Settings, Tensors, TypedRequest
from ._store import PruningWarning, Store
from ._values import Error, memory_budget, size_in_bytes, warn

Batch = TypeVar("Batch")


class Loader(ABC, Generic[Batch]):
    """Plans when it is made, or finds its plan in the cache. Each loop over it is an epoch."""

    def __init__(
        self,
        store: Store,
        request: Request | TypedRequest,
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
        self._device = _device_named(device)
        is_typed = isinstance(request, TypedRequest)  # Those are sampled on the host, and then moved.
        on_host = is_typed and self._device.type != "cpu"
        self._allocator = _Allocator(torch.device("cpu") if on_host else self._device, pin_memory or on_host)
        self._settings = Settings(
            batch_size=self.batch_size,
            in_order=not shuffle,
            memory=memory_budget(memory),
            device_memory=size_in_bytes(device_memory) or self._allocator.default_memory(),
            disk=size_in_bytes(disk),
            threads=0 if threads is None else positive(threads, "threads"),
            capsules=positive(capsules, "capsules"),
            cache=os.path.abspath(cache) if cache else "",  # noqa: PTH100
            gpu=self._allocator.device.index,
            may_prune=pruner == "importance" or (pruner is None and -1 not in getattr(request, "fanout", ())),
        )
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._batches: Any = None
        self._latest_pass: object = None

        self._length, self.num_capsules, self.kept_mass = 0, 0, 1.0
        if self.dataset:
            with self._working() as batches:
                self._length, plan = len(batches), batches.plan
            self.num_capsules, self.kept_mass = plan.capsules, plan.kept_mass
        if not self:
            warn(f"this {type(self).__name__} has no batches: it was given {len(self.dataset)} examples")
        elif not request.clusters and not is_typed:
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
    def _assemble(self, subgraph: Any) -> Batch:
        """From what the request's `take` gives."""

    def _prepare_epoch(self, number: int) -> None:
        """May change the request's examples. No epoch is under way."""

    def _epoch(self, number: int) -> Iterator[Batch]:
        if not self:
            return
        with self._own_lock():
            if self._batches is not None:
                self._batches.stop()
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
                subgraph: Any = self._request.take(self._store, batches, self._allocator.allocate)
        return self._assemble(
            subgraph if self._allocator.device.type == self._device.type else subgraph.to(self._device)
        )

    @contextmanager
    def _own_lock(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise Error("this loader belongs to the parent process; make one in the process that uses it")
        with self._lock, self._allocator.selected():
            yield

    @contextmanager
    def _working(self) -> Iterator[Any]:
        """After a failure or Ctrl-C, the next loop starts afresh from the cached plan."""
        with self._own_lock():
            try:
                if self._batches is None:
                    self._batches = self._request.open(self._store, self._settings)
                yield self._batches
                for notice in self._batches.take_notices():
                    warn(notice)
            except BaseException:
                self._batches = self._latest_pass = None
                raise


def _device_named(given: torch.device | str | int | None) -> torch.device:
    device = torch.device("cpu" if given is None else given)
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda" or not torch.cuda.is_available():
        raise Error(f"a loader cannot make batches on {device} here; leave out `device`, and move each batch")
    return device


class _Allocator:
    """Makes tensors that the library may write, from a stream that torch knows nothing of."""

    def __init__(self, device: torch.device, pinned: bool) -> None:
        self._pinned = pinned and torch.cuda.is_available()
        self._stream = None if device.type == "cpu" else torch.cuda.Stream(device)
        self.device = device if self._stream is None else self._stream.device

    def selected(self) -> AbstractContextManager[object]:
        """The library selects its GPU on the thread that calls it. This gives the caller's own back."""
        return nullcontext() if self._stream is None else torch.cuda.device(self.device)

    def default_memory(self) -> int:
        """A quarter of a GPU, since the model needs the rest. It is the same in every run, as is then the plan."""
        return 0 if self._stream is None else torch.cuda.get_device_properties(self.device).total_memory // 4

    def allocate(self, forms: Forms) -> Tensors:
        tensors = {name: self._empty(*form) for name, form in forms.items()}
        if self._stream is not None:  # Under torch.use_deterministic_algorithms, torch.empty queues a fill.
            self._stream.synchronize()
        return tensors

    def _empty(self, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
        if self._stream is not None:
            # Memory of an idle stream is handed out again only once the streams that were recorded are done with it.
            with torch.cuda.stream(self._stream):
                tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=self.device)
            tensor.record_stream(torch.cuda.current_stream(self.device))
            return tensor
        if self._pinned:
            return torch.empty(shape, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)
        return torch.from_numpy(np.empty(shape, dtype))  # NumPy asks for huge pages, which are far quicker to touch.


def _pruning_notice(plan: _native.Plan) -> str:
    return (
        f"the neighbourhoods were pruned to fit {plan.capsules} capsules: kept_mass is {plan.kept_mass:.6g}, and a "
        f"node lost {plan.dropped_weight:.2%} of its neighbours on average. For exact results, raise `memory`, give "
        "pruner='none', or use capsule_gnn.infer"
    )
