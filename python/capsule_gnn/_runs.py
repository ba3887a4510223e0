"""The folder that a command makes, and the result that stands for it."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _library
from ._library import Epoch, Listener
from ._store import Store

StoreLike = Store | str | os.PathLike[str]


class Run:
    """`report` has every key of the command's --json, and `path` is its folder."""

    def __init__(self, path: Path, report: dict[str, Any], owner: object) -> None:
        self.path = path
        self.report = report
        self._owner = owner  # Of a temporary folder.


RunLike = Run | str | os.PathLike[str]


def opened(store: StoreLike) -> Store:
    return store if isinstance(store, Store) else Store(Path(store).absolute())


def folder_of(run: RunLike) -> Path:
    return run.path if isinstance(run, Run) else Path(run).absolute()


def make_run(
    command: str,
    paths: Sequence[Path],
    out: str | os.PathLike[str] | None,
    options: Mapping[str, Any],
    progress: bool | None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> tuple[Path, dict[str, Any], object]:
    """The arguments of a Run. With no `out`, its folder is beside the last of `paths`, and goes when the Run does."""
    flags = _library.flags_for(command, options, withheld=["out"])
    if out is not None:
        path = Path(out).absolute()
        return path, _library.run(Listener(command, progress, str, on_epoch), paths, [f"--out={path}", *flags]), None
    temporary = TemporaryFolder(beside=paths[-1])
    try:
        listener = Listener(command, progress, temporary.reword, on_epoch)
        return temporary.path, _library.run(listener, paths, [f"--out={temporary.path}", *flags]), temporary
    except BaseException:
        temporary.remove()
        raise


class TemporaryFolder:
    """Beside the store if it can be: a checkpoint may be large, and the system's temporary folder may be memory."""

    def __init__(self, beside: Path) -> None:
        try:
            self.path = Path(tempfile.mkdtemp(prefix=".capsule-run-", dir=beside.absolute().parent))
        except OSError:
            self.path = Path(tempfile.mkdtemp(prefix="capsule-run-"))
        self.remove = weakref.finalize(self, _remove_if_maker, self.path, os.getpid())

    def reword(self, message: str) -> str:
        return message.replace(f"{self.path}/", "").replace(str(self.path), "the temporary run, which is not kept,")


def _remove_if_maker(folder: Path, maker: int) -> None:
    if os.getpid() == maker:  # A forked worker has a copy of the result, and ends first.
        shutil.rmtree(folder, ignore_errors=True)
