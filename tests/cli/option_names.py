"""The library's strings name no flag, and cli/option_names.hpp has a real flag for each option that they name.

Usage: option_names.py COMMAND
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOKEN = re.compile(r"""//.*|'(?:[^'\\\n]|\\.)'|((?:"(?:[^"\\\n]|\\.)*"\s*)+)""")

table = dict(re.findall(r'\{"(.+)", "(--.+)"\},', (ROOT / "cli/option_names.hpp").read_text()))
headers = {header: header.read_text() for header in (ROOT / "include").rglob("*.*")}
faults = []

for header, text in headers.items():
    for literals in filter(None, TOKEN.findall(text)):
        string = re.sub(r'(?<!\\)"\s+"', "", literals.strip())[1:-1]
        if re.match(r"[A-Z]\w+: ", string):  # A static_assert, which only a compiler prints.
            continue
        faults += [f"{header} names {flag}" for flag in re.findall(r"(?<![\w(:-])--[a-z][a-z-]+", string)]
        for code in re.findall(r"(?<![^ (])`([^`]+)`", string):
            name = code.split(" = ")[0]
            is_filled_in = name.endswith("::{}") and any(known.startswith(name[:-2]) for known in table)
            if not (code in table or name in table or is_filled_in):
                faults.append(f"{header} names `{code}`, which cli/option_names.hpp lacks")

commands = ["import", "update", "partition", "train", "predict", "check", "pretrain", "adapt"]
helps = "".join(subprocess.check_output([sys.argv[1], command, "--help"], text=True) for command in commands)
declarations = re.sub(TOKEN, "", "".join(headers.values()))
for name, flag in table.items():
    if not re.search(rf"^ +{flag.split()[0]}\s", helps, re.MULTILINE):
        faults.append(f"the command has no {flag}")
    owner, _, member = name.split(" = ")[0].rpartition("::")
    body = rf"struct (?:Basic)?{owner} .*?\n *\}};|enum class {owner} .*?\}};" if owner else ".*"
    if not any(re.search(rf"\b{member}\b", declared) for declared in re.findall(body, declarations, re.DOTALL)):
        faults.append(f"the library has no {name}")

assert len(table) > 50
assert not faults, "\n".join(faults)
