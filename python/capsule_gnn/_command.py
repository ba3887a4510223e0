"""Runs the bundled `capsule` command. Keywords become its flags, its notes warnings, and its progress log records."""

from __future__ import annotations

import difflib
import functools
import json
import keyword
import logging
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from ._store import Error, size_in_bytes

PACKAGE = Path(__file__).parent
BINARY = PACKAGE / "bin" / "capsule"

_FAILURE = "capsule: "
_PROGRESS = re.compile(r".* \[[# ]{20}\] .* left$")
_ROUTINE = re.compile(
    r"epoch \d|computing on the|resuming after|stopped early|no epoch was|the earlier model|\d+ \w+ of up to \d"
)
# Import lists what each column, array and file is used for. That is worth a warning only if one is not used.
_USES = re.compile(
    r"note: (taken over from .*|.*: ((source|id|type|label|split|feature)( \([^)]*\))?: .*|its rows are .*"
    r"|(edges|features|labels|splits|coordinates|graphs|sizes|weights)( from .*)?|(adjacency|series), with .*))"
)
_SIZES = ("memory", "device_memory", "disk")

_log = logging.getLogger("capsule_gnn")


def main() -> None:
    """The console script."""
    os.execv(BINARY, ["capsule", *sys.argv[1:]])


def warn(message: str | Warning) -> None:
    """Points at the user's line, however deep in the package it is called."""
    frame, level = sys._getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def flags_for(command: str, options: Mapping[str, Any], *, withheld: Collection[str] = ()) -> list[str]:
    """None leaves a flag out, and `validate=False` is `--no-validate`. The `withheld` are the caller's to give."""
    takes_value = {name: takes for name, takes in _keywords_of(command).items() if name not in withheld}
    words = []
    for name, value in options.items():
        if name not in takes_value and f"no_{name}" not in takes_value:
            likely = difflib.get_close_matches(name, takes_value, n=1)
            remedy = f"did you mean {likely[0]!r}?" if likely else f"`capsule {command} --help` lists them"
            raise TypeError(f"there is no option {name!r}; {remedy}")
        if value is None:
            continue
        if takes_value.get(name):
            text = _text_of(size_in_bytes(value) if name in _SIZES else value)
            words += [f"{_flag(name)}={text}"] if text else [_flag(name), ""]
        elif value not in (True, False):
            raise TypeError(f"{name} is {value!r}; give True or False")
        elif (switch := name if value else f"no_{name}") in takes_value:
            words.append(_flag(switch))
        elif options.get("config") is not None:  # The default must be spelled out to overrule the file.
            words.append(f"{_flag(f'no_{name}' if value else name)}=false")
    return words


def run(
    command: str, paths: Sequence[Path], flags: Sequence[str], reword: Callable[[str], str] = str
) -> dict[str, Any]:
    """Returns its report. `reword` takes temporary files out of its messages."""
    failure = ""

    def hear(line: str) -> None:
        nonlocal failure
        if failure or line.startswith(_FAILURE):
            failure += line
        else:
            _pass_on(with_keywords(command, reword(line.rstrip("\n"))))

    # An absolute path cannot be taken for a flag. The report goes to a file, since a second pipe could fill unread.
    words = [str(BINARY), command, *(str(path.absolute()) for path in paths), "--json", "--keywords", *flags]
    with tempfile.TemporaryFile() as report:
        status = _wait_for(words, report.fileno(), hear)
        if status == 0:
            report.seek(0)
            return json.load(report)
    if failure:
        raise Error(with_keywords(command, reword(failure.removeprefix(_FAILURE).rstrip("\n"))))
    if status == -signal.SIGKILL:
        raise Error(f"capsule {command} was killed; if the system ran out of memory, lower `memory`")
    raise Error(f"capsule {command} ended with {signal.strsignal(-status) if status < 0 else f'status {status}'}")


def _wait_for(words: list[str], output: int, hear: Callable[[str], None]) -> int:
    # Ctrl-C can strike between reading a line and passing it on. So a thread reads, and a line stays until it is heard.
    # The two share no lock, not even an Event's, since Ctrl-C can leave one held for good.
    lines: deque[bytes] = deque()
    has_ended = False

    def read(pipe: Iterable[bytes]) -> None:
        nonlocal has_ended
        try:
            lines.extend(pipe)
        finally:
            has_ended = True

    def hear_all(deadline: float = math.inf) -> None:
        while (not has_ended and time.monotonic() < deadline) or lines:
            if lines:
                hear(os.fsdecode(lines[0]))
                lines.popleft()
            else:
                time.sleep(0.01)

    # Under mpirun it is this process that is a rank, and its child is none.
    alone = {name: value for name, value in os.environ.items() if name not in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")}
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, env=alone) as child:
        try:
            threading.Thread(target=read, args=[child.stderr], daemon=True).start()
            hear_all()
        except BaseException as cause:
            # Not SIGINT: the terminal may have sent one already, and a second would leave no time to clean up.
            child.terminate()
            try:
                child.wait()
                if isinstance(cause, KeyboardInterrupt):
                    hear_all(time.monotonic() + 1)
            finally:
                child.kill()
                child.wait()
            raise
        return child.wait()


def _pass_on(line: str) -> None:
    if _PROGRESS.match(line):
        _log.debug(line)
    elif _ROUTINE.match(line) or (_USES.fullmatch(line) and "not used" not in line):
        _log.info(line.removeprefix("note: "))
    else:
        warn(line.removeprefix("note: ").removeprefix("warning: "))


@functools.cache
def _help_of(command: str) -> str:
    try:
        return subprocess.run([BINARY, command, "--help"], capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", None) or str(error)
        raise Error(f"the package's command cannot be run: {cause.strip()}; install capsule-gnn again") from error


def _choices_of(command: str, flag: str) -> list[str]:
    listed = re.search(rf"^ +--{flag} \w+:\{{(\S+)\}}", _help_of(command), re.MULTILINE)
    return listed[1].split(",") if listed else []


@functools.cache
def _keywords_of(command: str) -> dict[str, bool]:
    """Whether each takes a value. They are read from its help, so that a new flag needs no change here."""
    found = re.findall(r"^ {2,10}--([a-z0-9-]+)( \[| [A-Z]+\b)?", _help_of(command), re.MULTILINE)
    return {_keyword(flag): bool(value) for flag, value in found if flag not in ("json", "help")}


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
        if name not in _keywords_of(command):
            return found[0]
        if word in _choices_of(command, found["flag"]):
            return f'`{name}="{word}"`'
        return (f"`{name[3:]}=False`" if name.startswith("no_") else f"`{name}`") + (f" {word}" if word else "")

    # What is quoted, or goes on as a file's name does, is the user's own text.
    flag = r"(?<!\S)(?:'[^']*'|--(?P<flag>[a-z][a-z0-9-]*)(?![\w-]|[./]\w)(?: (?P<word>\w[\w-]*))?)"
    return re.sub(flag, keyword_for, message.removesuffix("; see --help"))
