"""Calls the library's commands. Keywords become their flags, their notes warnings, and their progress bars."""

from __future__ import annotations

import difflib
import functools
import json
import keyword
import logging
import os
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import _native
from ._values import Error, size_in_bytes, warn

_SIZES = ("memory", "device_memory", "disk")
_Function = TypeVar("_Function", bound=Callable[..., Any])

_log = logging.getLogger("capsule_gnn")


@dataclass(frozen=True)
class Epoch:
    """What `on_epoch` is given. `epochs` is the most that the run will take, and `val` is None with no validation."""

    epoch: int
    epochs: int
    loss: float
    metric: str
    val: float | None
    seconds: float


class Listener:
    """Hears one command, on the thread that called it. `reword` takes temporary files out of its messages."""

    def __init__(
        self,
        command: str,
        progress: bool | None = None,
        reword: Callable[[str], str] = str,
        on_epoch: Callable[[Epoch], object] | None = None,
    ) -> None:
        if on_epoch is not None and not callable(on_epoch):
            raise TypeError(f"on_epoch is {on_epoch!r}; give a function of one Epoch")
        self.command = command
        self._reword = reword
        self._on_epoch = on_epoch
        self._shows_bars = _is_watched() if progress is None else progress
        self._task: tuple[str, Any] | None = None
        self._epochs: Any = None

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end_task()
        if self._epochs is not None:
            if error is None:
                self._epochs.total = self._epochs.n  # A run that stops early is whole too.
            self._epochs.close()

    def reworded(self, message: str) -> str:
        return with_keywords(self.command, self._reword(message))

    def say(self, line: str) -> None:
        _log.info(self.reworded(line))

    def warn(self, line: str) -> None:
        warn(self.reworded(line))

    def show(self, task: str, unit: str, done: int, total: int) -> None:
        if not self._shows_bars:
            return
        if self._task is None or self._task[0] != task or done < self._task[1].n:
            self._end_task()
            self._task = task, _bar(task, initial=done, unit=f" {unit}", unit_scale=True, leave=False, delay=0.5)
        self._task[1].total = total
        self._task[1].update(done - self._task[1].n)

    def end_epoch(self, *figures: Any) -> None:
        epoch = Epoch(*figures)
        if self._shows_bars:
            self._end_task()
            if self._epochs is None:
                self._epochs = _bar("training", total=epoch.epochs, initial=epoch.epoch - 1, unit=" epochs")
            scores = {} if epoch.val is None else {f"val {epoch.metric}": epoch.val}
            self._epochs.set_postfix({"loss": epoch.loss, **scores}, refresh=False)
            self._epochs.update()
        if self._on_epoch is not None:
            self._on_epoch(epoch)

    def _end_task(self) -> None:
        if self._task is not None:
            self._task[1].close()
        self._task = None


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _bar(task: str, **style: Any) -> Any:
    from tqdm.auto import tqdm

    return tqdm(desc=task, **style)


def run(
    listener: Listener,
    paths: Sequence[Path],
    flags: Sequence[str],
    tables: Mapping[Path, Any] | None = None,
    predictions: _native.Columns | None = None,
) -> dict[str, Any]:
    """Returns the command's report. Each of `tables` stands for its path, and has `__arrow_c_stream__`."""
    words = [listener.command, *(str(path.absolute()) for path in paths), *flags]  # No absolute path is like a flag.
    with listener:
        try:
            return json.loads(_native.run(words, dict(tables or {}), listener, predictions))
        except Error as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # The user's own callback raised it.
                raise
            raise Error(listener.reworded(str(error))) from None


class _Flag(NamedTuple):
    takes: str  # Empty for a switch.
    meaning: str
    default: str

    @property
    def choices(self) -> list[str]:
        return self.takes.partition("{")[2].rstrip("}").split(",")


@functools.cache
def _flags_of(command: str) -> dict[str, _Flag]:
    return {_keyword(flag): _Flag(*rest) for flag, *rest in _native.flags_of(command)}


def keywords_of(command: str, withheld: Collection[str] = ()) -> dict[str, str]:
    """What each means. A switch and its opposite are one keyword."""
    keywords: dict[str, str] = {}
    for name, flag in _flags_of(command).items():
        if name in withheld:
            continue
        meaning = f"{flag.meaning} (one of: {', '.join(flag.choices)})" if "{" in flag.takes else flag.meaning
        meaning += f"; default: {flag.default}" if flag.default and "efault" not in meaning else ""
        if name.startswith("no_"):
            name = name.removeprefix("no_")
            meaning = f"{keywords[name]}. False: {meaning}" if name in keywords else f"False: {meaning}"
        keywords[name] = with_keywords(command, meaning)
    return keywords


def with_options_of(command: str, withheld: Collection[str] = ()) -> Callable[[_Function], _Function]:
    """Ends a docstring with the keywords, in the words of the command's own help."""

    def document(function: _Function) -> _Function:
        lines = (f"{name}: {meaning}" for name, meaning in keywords_of(command, withheld).items())
        listed = "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in lines)
        first, _, rest = (function.__doc__ or "").partition("\n")
        function.__doc__ = f"{first}\n{textwrap.dedent(rest)}\nOptions:\n\n{listed}\n"
        return function

    return document


def flags_for(command: str, options: Mapping[str, Any], *, withheld: Collection[str] = ()) -> list[str]:
    """None leaves a flag out, and `validate=False` is `--no-validate`. The `withheld` are the caller's to give."""
    flags = {name: flag for name, flag in _flags_of(command).items() if name not in withheld}
    words = []
    for name, value in options.items():
        if name not in flags and f"no_{name}" not in flags:
            likely = difflib.get_close_matches(name, flags, n=1)
            remedy = f"did you mean {likely[0]!r}?" if likely else "the function's docstring lists them"
            raise TypeError(f"there is no option {name!r}; {remedy}")
        if value is None:
            continue
        if name in flags and flags[name].takes:
            text = _text_of(size_in_bytes(value) if name in _SIZES else value)
            words += [f"{_flag(name)}={text}"] if text else [_flag(name), ""]
        elif value not in (True, False):
            raise TypeError(f"{name} is {value!r}; give True or False")
        elif (switch := name if value else f"no_{name}") in flags:
            words.append(_flag(switch))
        elif options.get("config") is not None:  # The default must be spelled out to overrule the file.
            words.append(f"{_flag(f'no_{name}' if value else name)}=false")
    return words


def _keyword(flag: str) -> str:
    return f"{flag}_" if keyword.iskeyword(flag) else flag.replace("-", "_")


def _flag(name: str) -> str:
    return "--" + name.removesuffix("_").replace("_", "-")


def _text_of(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return ",".join(map(_text_of, value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, timedelta):
        return f"{value.total_seconds()}s"
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def with_keywords(command: str, message: str) -> str:
    """For the command's messages about its own flags. It has put keywords into the library's already."""

    def keyword_for(found: re.Match[str]) -> str:
        name, word = _keyword(found["flag"] or ""), found["word"]
        if name not in _flags_of(command):
            return found[0]
        if word in _flags_of(command)[name].choices:
            return f'`{name}="{word}"`'
        return (f"`{name[3:]}=False`" if name.startswith("no_") else f"`{name}`") + (f" {word}" if word else "")

    # What is quoted, or goes on as a file's name does, is the user's own text.
    flag = r"(?<!\S)(?:'[^']*'|--(?P<flag>[a-z][a-z0-9-]*)(?![\w-]|[./]\w)(?: (?P<word>\w[\w-]*))?)"
    return re.sub(flag, keyword_for, message)
