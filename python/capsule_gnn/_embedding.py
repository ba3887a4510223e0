"""Learned rows for a torch model, in a table that need not fit in memory."""

from __future__ import annotations

import copy
import math
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import _native
from ._arguments import positive
from ._values import Error, as_numpy, memory_budget


class Embedding(torch.nn.Module):  # type: ignore[misc]
    """Stands in for torch.nn.Embedding. It keeps `memory` of its rows in RAM, and the rest in a file with no name.

    The rows that a loss used learn at the end of its backward(), by Adagrad with one number of state for each row. So
    they need no optimiser, and yours leaves them alone. The result is the same in any budget.

    lr: Adagrad's rate. It may be changed at any time, and 0 holds the rows still.
    std: the deviation of the normal values that a row starts from.
    memory: the budget, in bytes or like "512MiB". The rows that a batch uses, and their gradients, are outside it.
    scratch: the folder for the file; by default the working directory.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        lr: float = 0.1,
        std: float = 0.1,
        memory: int | str | None = None,
        scratch: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        if not 0 < num_embeddings <= 1 << 40:
            raise Error(f"num_embeddings is {num_embeddings}; give a number from 1 to 2^40")
        if not (math.isfinite(lr) and math.isfinite(std) and min(lr, std) >= 0):
            raise Error(f"lr is {lr} and std is {std}; give numbers from 0 up")
        self.num_embeddings = int(num_embeddings)
        self.embedding_dim = positive(embedding_dim, "embedding_dim")
        self.lr = lr
        self._std = std
        self._memory = memory_budget(memory)
        self._scratch = Path(scratch or ".").absolute()
        # Every lookup depends on it, so autograd tells it when all their gradients are in. It follows to() as well.
        self.anchor = torch.nn.Parameter(torch.zeros(0))
        self._gradients: list[tuple[NDArray[np.int64], torch.Tensor]] = []
        self._complete = self._gradients.copy()
        self._lock = threading.Lock()
        self._hooked: Any = None
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Any, freeze: bool = True, **options: Any) -> Embedding:
        """From an array, a memory map or a tensor, with a row for each."""
        if len(embeddings.shape) != 2:
            raise Error(f"embeddings has the shape {tuple(embeddings.shape)}; give a row for each")
        table = cls(*embeddings.shape, **options).requires_grad_(not freeze)
        table._load(embeddings)
        return table

    def reset_parameters(self) -> None:
        seed = int(torch.randint(1 << 62, (), device="cpu"))  # So that torch.manual_seed repeats a run.
        self._rows: Any = None  # Two tables would pass the budget.
        sizes = self.num_embeddings, self.embedding_dim
        self._rows = _native.Rows(*sizes, self._std, seed, self._memory - self._piece_bytes, self._scratch)
        self._process = os.getpid()

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, lr={self.lr}"

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        given = as_numpy(ids)
        if given.dtype.kind not in "iu":
            raise Error(f"the ids are {given.dtype}; give integers")
        distinct, places = np.unique(given.astype(np.int64).ravel(), return_inverse=True)
        if distinct.size and not 0 <= distinct[0] <= distinct[-1] < self.num_embeddings:
            raise IndexError(f"the ids run from {distinct[0]} to {distinct[-1]}; give 0 to {self.num_embeddings - 1}")
        rows = torch.from_numpy(self._read(distinct)[:, :-1]).to(self.anchor)
        if torch.is_grad_enabled() and self.anchor.requires_grad:
            self._hook_anchor()
            rows = _Lookup.apply(self.anchor, rows, self, distinct)
        return torch.nn.functional.embedding(torch.from_numpy(places.reshape(given.shape)).to(rows.device), rows)

    def get_extra_state(self) -> torch.Tensor:
        """For state_dict(): a copy of each row and its state. One that the budget has no room for is in a file."""
        shape = self.num_embeddings, self.embedding_dim + 1
        if 4 * math.prod(shape) <= self._piece_bytes:
            return torch.from_numpy(self._read(np.arange(shape[0])))
        with tempfile.TemporaryFile(dir=self._scratch) as file:
            for ids in self._pieces():
                file.write(self._read(ids).data)
            file.flush()
            return torch.from_numpy(np.memmap(file, np.float32, "r+", shape=shape))

    def set_extra_state(self, state: torch.Tensor) -> None:
        if tuple(state.shape) != (self.num_embeddings, self.embedding_dim + 1):
            raise Error(f"the state is of {len(state)} rows of {state.shape[-1] - 1}; make an Embedding of that size")
        self._load(state)

    def __getstate__(self) -> dict[str, Any]:
        fresh: dict[str, Any] = {"_lock": None, "_gradients": [], "_complete": [], "_hooked": None}
        return {**vars(self), "_rows": self.get_extra_state(), **fresh}

    def __deepcopy__(self, memo: dict[int, Any]) -> Embedding:
        """The state's rows may be a file's, and a copy of them would be in RAM."""
        state = self.__getstate__()
        rows = state.pop("_rows")
        twin = memo[id(self)] = type(self).__new__(type(self))
        twin.__setstate__({**copy.deepcopy(state, memo), "_rows": rows})
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_lock": threading.Lock()})
        self._scratch = self._scratch if self._scratch.is_dir() else Path.cwd()
        with torch.random.fork_rng([]):
            self.reset_parameters()
        self._load(state["_rows"])

    @property
    def _piece_bytes(self) -> int:
        return min(self._memory // 8, 64 << 20)

    def _pieces(self) -> Any:
        step = self._piece_bytes // (8 * self.embedding_dim + 16) + 1
        return (
            np.arange(first, min(first + step, self.num_embeddings)) for first in range(0, self.num_embeddings, step)
        )

    def _load(self, table: Any) -> None:
        """Rows, with their state or without."""
        for ids in self._pieces():
            records = np.zeros((len(ids), self.embedding_dim + 1), np.float32)
            piece = table[ids[0] : ids[-1] + 1]
            records[:, : table.shape[1]] = as_numpy(piece.float() if isinstance(piece, torch.Tensor) else piece)
            self._write(ids, records)

    def _read(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        records = np.empty((len(ids), self.embedding_dim + 1), np.float32)
        with self._own_lock():
            self._rows.read(ids, records)
        return records

    def _write(self, ids: NDArray[np.int64], records: NDArray[np.float32]) -> None:
        with self._own_lock():
            self._rows.write(ids, records)

    def _own_lock(self) -> Any:
        if os.getpid() != self._process:
            raise Error("this Embedding belongs to the parent process, whose file it shares; make one in this process")
        return self._lock

    def _end_pass(self, _: torch.Tensor) -> None:
        """torch.autograd.grad ends here and takes no step, so the next pass replaces what it found."""
        self._complete, self._gradients = self._gradients, []

    def _step(self, _: torch.Tensor) -> None:
        """One for each row, by the sum of its gradients. A step that has overflowed is left out, as GradScaler does."""
        taken, self._complete = self._complete, []
        if not taken or self.lr == 0:
            return
        ids, sums = taken[0]
        if len(taken) > 1:
            ids, places = np.unique(np.concatenate([ids for ids, _ in taken]), return_inverse=True)
            gradients = torch.cat([gradient for _, gradient in taken])
            sums = gradients.new_zeros(len(ids), self.embedding_dim).index_add_(0, torch.from_numpy(places), gradients)
        squares = sums.square().mean(1, keepdim=True)
        if not squares.isfinite().all():
            return
        records = torch.from_numpy(self._read(ids))
        records[:, -1:] += squares
        records[:, :-1].addcdiv_(sums, records[:, -1:].sqrt() + 1e-8, value=-self.lr)
        self._write(ids, records.numpy())

    def _hook_anchor(self) -> None:
        """Again if it has been replaced, as a copy's is."""
        if self._hooked is None or self._hooked[0] is not self.anchor:
            self.anchor.register_hook(_weakly(self._end_pass))
            self._hooked = self.anchor, self.anchor.register_post_accumulate_grad_hook(_weakly(self._step))


def _weakly(method: Any) -> Any:
    """A hook that does not keep the table, and so its file, alive."""
    step = weakref.WeakMethod(method)
    return lambda anchor: (step() or (lambda _: None))(anchor)


class _Lookup(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, rows: torch.Tensor, table: Embedding, ids: Any) -> torch.Tensor:
        context.table, context.ids = table, ids
        return rows.view_as(rows)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        context.table._gradients.append((context.ids, gradient.detach().to("cpu", torch.float32)))
        return torch.zeros_like(context.table.anchor), None, None, None
