"""Holds the user's modules in eval mode, and then leaves them as they were."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._values import Error


class EvalMode:
    def __init__(self) -> None:
        self._was_training: dict[torch.nn.Module, bool] = {}

    def __enter__(self) -> EvalMode:
        return self

    def __exit__(self, *_: object) -> None:
        for module, training in self._was_training.items():
            module.train(training)
        for module, training in self._was_training.items():  # train() also sets a module's children.
            module.training = training

    def add(self, layer: Any) -> None:
        """A module, or a module's method. Anything else has no mode."""
        owner = getattr(layer, "__self__", layer)
        if not isinstance(owner, torch.nn.Module) or owner in self._was_training:
            return
        for module in owner.modules():
            self._was_training.setdefault(module, module.training)
        owner.eval()

    def device(self) -> torch.device:
        """Where the first parameter is."""
        devices = (parameter.device for module in self._was_training for parameter in module.parameters())
        return next(devices, torch.device("cpu"))

    @contextmanager
    def watching_calls(self) -> Iterator[None]:
        """Finds the modules inside functions too, before the probe's graph can get into their statistics or caches."""
        thread = threading.get_ident()

        def before_call(module: torch.nn.Module, _: object) -> None:
            if threading.get_ident() != thread:
                return
            if getattr(module, "cached", False) is True or getattr(module, "_cached", False) is True:
                name = type(module).__name__
                raise Error(f"{name} has cached=True, and would use one graph for every chunk; build it without")
            self.add(module)

        with torch.nn.modules.module.register_module_forward_pre_hook(before_call):
            yield
