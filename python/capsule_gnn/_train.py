"""The native trainer."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _library
from ._library import Epoch
from ._predict import Model
from ._runs import Run, StoreLike, make_run, opened
from ._values import Error

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .options import TrainOptions


@_library.with_options_of("train", ["out", "dry_run"])
def train(
    store: StoreLike,
    *,
    out: str | os.PathLike[str] | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
    progress: bool | None = None,
    **options: Unpack[TrainOptions],
) -> TrainResult:
    """Trains one of the library's own models, and scores it exactly.

    out: the folder for the run. Without it, a temporary one lasts as long as the result.
    on_epoch: is called with an Epoch after each. An exception in it ends the run, as Ctrl-C does; `resume` goes on.
    progress: whether to show bars; by default, in a terminal or a notebook.
    """
    given: dict[str, Any] = dict(options)
    if isinstance(earlier := given.get("from_"), Run):  # `options` holds it until the end, and its folder with it.
        given["from_"] = earlier.path
    if out is None and given.get("resume"):
        raise Error("there is no run to resume; name its folder with `out`")
    if given.get("dry_run"):
        raise TypeError("there is no option 'dry_run'; run `capsule train --dry-run`")
    return TrainResult(*make_run("train", [opened(store).path], out, given, progress, on_epoch))


class TrainResult(Model):
    """What `train` returns.

    losses, val_scores: one for each epoch; a score is NaN where there was no validation.
    metric, val, test:  the metric's name, and its exact value for the finished model; None for an empty split.
    baseline:           the test score of the majority class, the mean or the last value.
    report:             every key of `capsule train --json`.
    weights:            under the names of PyG's `state_dict()`.
    path:               the run's folder.
    """

    def __init__(self, path: Path, report: dict[str, Any], owner: object) -> None:
        super().__init__(path, report, owner)
        epochs = [json.loads(line) for line in (path / "metrics.jsonl").read_bytes().splitlines()]
        self.losses: NDArray[np.float64] = np.array(report["loss"], np.float64)
        self.val_scores: NDArray[np.float64] = np.array([epoch["val"] for epoch in epochs], np.float64)
        self.metric: str = report["metric"]
        self.val: float | None = report["val"]
        self.test: float | None = report["test"]
        self.baseline: float | None = report["test_baseline"]
        self.weights = _read_safetensors(path / "model.safetensors")

    def __repr__(self) -> str:
        scores = f"val={self.val}, test={self.test}, baseline={self.baseline}"
        return f"TrainResult(epochs={len(self.losses)}, metric={self.metric!r}, {scores})"


def _read_safetensors(path: Path) -> dict[str, NDArray[np.float32]]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        content = bytearray(file.read())
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(memoryview(content)[slice(*entry["data_offsets"])], "<f4").reshape(entry["shape"])
        for name, entry in header.items()
    }
