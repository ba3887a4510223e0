"""PyG's keywords for sampling in time."""

from __future__ import annotations

from dataclasses import dataclass

from .._values import Error


@dataclass
class Sampling:
    time_attr: str | None = None
    temporal_strategy: str = "uniform"
    disjoint: bool = False

    def __post_init__(self) -> None:
        if self.temporal_strategy not in ("uniform", "last"):
            raise Error(f"there is no temporal_strategy {self.temporal_strategy!r}; give 'uniform' or 'last'")

    def require_time_attr(self, times: object, argument: str) -> None:
        if times is not None and self.time_attr is None:
            raise Error(f"{argument} is given with no time_attr; give time_attr='time'")
