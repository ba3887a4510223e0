"""One encoder from several graphs with no labels, and a model of another graph from a few."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._predict import Model
from ._runs import Run, RunLike, StoreLike, folder_of, make_run, opened
from ._store import Store
from ._values import Error

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .options import AdaptOptions, PretrainOptions


class PretrainResult(Run):
    """What `pretrain` returns: `losses`, one for each epoch; `report`; and `path`, the folder with the encoder."""

    def __init__(self, path: Path, report: dict[str, Any], owner: object) -> None:
        super().__init__(path, report, owner)
        self.losses: NDArray[np.float64] = np.array(report["loss"], np.float64)

    def __repr__(self) -> str:
        return f"PretrainResult(epochs={len(self.losses)}, lowest_loss={self.report['lowest_loss']})"


class AdaptResult(Model):
    """What `adapt` returns: `accuracy` and `f1`, the means over the draws; `report`; `path`; and `predict`."""

    def __init__(self, path: Path, report: dict[str, Any], owner: object) -> None:
        super().__init__(path, report, owner)
        self.accuracy: float = report["accuracy"]
        self.f1: float = report["f1"]

    def __repr__(self) -> str:
        return f"AdaptResult(shots={self.report['shots']}, accuracy={self.accuracy}, f1={self.f1})"


@_library.with_options_of("pretrain", ["out"])
def pretrain(
    stores: Sequence[StoreLike],
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Unpack[PretrainOptions],
) -> PretrainResult:
    """Trains one encoder on two or more stores of different domains. Their labels are not used.

    out: the folder for the encoder. Without it, a temporary one lasts as long as the result.
    progress: whether to show bars; by default, in a terminal or a notebook.
    """
    if isinstance(stores, Store | str | os.PathLike) or len(stores) < 2:
        raise Error("stores is not a list of two or more; give graphs of different domains")
    return PretrainResult(*make_run("pretrain", [opened(store).path for store in stores], out, options, progress))


@_library.with_options_of("adapt", ["out"])
def adapt(
    encoder: RunLike,
    store: StoreLike,
    *,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Unpack[AdaptOptions],
) -> AdaptResult:
    """Fits an encoder to a store, from a few labelled nodes of each class, and scores it on the others.

    encoder: what `pretrain` gave, or its folder.
    out: the folder for the model. Without it, a temporary one lasts as long as the result.
    progress: whether to show bars; by default, in a terminal or a notebook.
    """
    return AdaptResult(*make_run("adapt", [folder_of(encoder), opened(store).path], out, options, progress))
