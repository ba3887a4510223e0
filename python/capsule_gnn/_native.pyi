from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

version: str

class Error(RuntimeError): ...

def parse_size(text: str, /) -> int: ...
def format_size(size: int, /) -> str: ...
def default_budget() -> int: ...

class Graph:
    def __init__(self, path: str | PathLike[str], /) -> None: ...
    @property
    def path(self) -> Path: ...
    @property
    def columns(self) -> dict[str, tuple[str, int, int]]: ...
    @property
    def attributes(self) -> dict[str, str]: ...
    def read_bytes(self, column: str, offset: int, out: NDArray[np.uint8]) -> None: ...
    def gather_features(
        self, nodes: NDArray[np.uint32], places: NDArray[np.int64], out: NDArray[np.float32]
    ) -> None: ...

class Sizes:
    examples: int
    nodes: list[int]
    edges: list[int]

class Plan:
    capsules: int
    kept_mass: float
    dropped_weight: float

class Batches:
    def __init__(
        self,
        graph: Graph,
        examples: NDArray[np.uint32],
        negative_count: int,
        clusters: int,
        fanout: list[int],
        redraws: bool,
        may_prune: bool,
        keeps_plan: bool,
        batch_size: int,
        in_order: bool,
        memory: int,
        device_memory: int,
        disk: int,
        threads: int,
        capsules: int,
        cache: str | PathLike[str] | None,
        gpu: int | None,
    ) -> None: ...
    @property
    def plan(self) -> Plan: ...
    def __len__(self) -> int: ...
    def start(self, epoch: int, /) -> None: ...
    def stop(self) -> None: ...
    def next(self) -> Sizes | None: ...
    def fill(self, arrays: Mapping[str, object]) -> None: ...
    def take_notices(self) -> list[str]: ...
