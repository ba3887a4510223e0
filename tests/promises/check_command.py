"""The command keeps its flags, their choices and defaults, and its JSON keys. Usage: check_command.py COMMAND

commands.txt is run, and command.json has all that was promised. What the command gains must be added to both.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from files import run, write_inputs

HERE = Path(__file__).resolve().parent
COMMAND = Path(sys.argv[1]).resolve()
KINDS = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}


def help_of(*words):
    return subprocess.run([COMMAND, *words, "--help"], capture_output=True, text=True, check=True).stdout


def flags_of(name):
    """Each flag, with its choices and its default."""
    found = re.findall(r"^ {2,4}(--[\w-]+)(?: \S*?(:\{\S+\})?(=\S+)?(?= |$))?", help_of(name), re.MULTILINE)
    return {flag: choices[1:] + default for flag, choices, default in found if flag != "--json"}


def expand(line):
    choice = re.search(r"\{(.*?)\}", line)
    if not choice:
        return [line]
    return [each for word in choice[1].split("|") for each in expand(line.replace(choice[0], word, 1))]


def lines():
    written = (HERE / "commands.txt").read_text().splitlines()
    return [each for line in written if line and not line.startswith("#") for each in expand(line)]


def observe():
    names = re.findall(r"^  ([a-z]+)  ", help_of().partition("Subcommands:")[2], re.MULTILINE)
    seen = {name: {"flags": flags_of(name), "keys": {}} for name in names}
    write_inputs()
    Path("empty.toml").touch()
    for line in lines():
        keys = seen[line.split()[0]]["keys"]
        for key, value in run(COMMAND, line).items():
            if value is not None or key not in keys:
                keys[key] = KINDS.get(type(value))
    seen["train"]["keys"]["energy_joules"] = None  # Few machines can measure it.
    seen["metrics.jsonl"] = {"keys": sorted(json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0]))}
    seen["run folder"] = {"files": sorted(path.name for path in Path("again").iterdir())}
    return seen


def unused(seen):
    """Commands share flags, so one that is used with any counts for all."""
    used = " ".join(lines()) + " --device cuda "
    for about in seen.values():
        for flag, described in about.get("flags", {}).items():
            choices = re.match(r"\{(.*)\}", described)
            wanted = [f" {flag} {choice} " for choice in choices[1].split(",")] if choices else [f" {flag} "]
            yield from (words for words in wanted if words not in used)


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    seen = observe()
assert not (left := sorted(set(unused(seen)))), f"commands.txt does not use {left}"
assert re.fullmatch(r"capsule \d+\.\d+\.\d+\n", subprocess.check_output([COMMAND, "--version"], text=True))
promised = json.loads((HERE / "command.json").read_text())
for name in sorted(promised | seen):
    assert seen.get(name) == promised.get(name), f"{name} was\n{promised.get(name)}\nand is\n{seen.get(name)}"
