"""What users give and are told: sizes, arrays of any framework, errors and warnings."""

from __future__ import annotations

import operator
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import Error as Error

SPLITS = ("train", "val", "test")


def warn(message: str | Warning) -> None:
    """Points at the user's line, however deep in the package it is called."""
    frame, level = sys._getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(Path(__file__).parent):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def size_in_bytes(size: float | str | None) -> int:
    """Zero leaves the choice to the library."""
    if size is None:
        return 0
    if isinstance(size, float) and size.is_integer():  # As 1e9.
        size = int(size)
    count = _native.parse_size(size) if isinstance(size, str) else operator.index(size)  # type: ignore[arg-type]
    if not 0 < count <= 1 << 60:
        raise Error(f"{size!r} is no budget; give a number of bytes, a size like '512MiB', or None")
    return count


def memory_budget(memory: float | str | None) -> int:
    """By default a quarter of the command's, since a script has several loaders and a model beside them."""
    return size_in_bytes(memory) or _native.default_budget() // 4


def as_numpy(values: Any) -> NDArray[Any]:
    """Also takes a torch tensor on any device."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def is_instance(thing: object, module: str, name: str) -> bool:
    """Imports nothing: a package that is not loaded has made no object."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(thing, kind)


def is_pandas(thing: object) -> bool:
    return is_instance(thing, "pandas", "Series") or is_instance(thing, "pandas", "DataFrame")


def has_own_index(thing: Any) -> bool:
    """Whether it is a Series or frame whose index says more than where each row is."""
    if not is_pandas(thing):
        return False
    return thing.index.name is not None or not thing.index.equals(sys.modules["pandas"].RangeIndex(len(thing)))


def is_mask(given: Any) -> bool:
    """torch takes its bytes for a mask too."""
    return str(getattr(given, "dtype", "")) == "torch.uint8" or as_numpy(given).dtype.kind == "b"
