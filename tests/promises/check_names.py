"""Each name that the headers declare outside `detail` is used by names_test.cpp, so none is promised by accident."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The command uses those that need MPI or nvcc.
USERS = ["tests/promises/names_test.cpp", "cli/launch.cpp", "cli/cuda_trainer.cu"]
TYPE = re.compile(r"(?:class|struct|enum class|concept|using) (\w+)")
# A member that is defined outside its class declares no name.
FUNCTION = re.compile(r'(?!template|static_assert|[ /#}\n]|[^=(]*::\w+\()[^=(]*?(?:operator"")?(\w+) ?[(={]')


def public_names(header):
    namespaces = []
    for line in header.read_text().splitlines():
        if opened := re.match(r"(?:inline )?namespace ?([\w:]*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif namespaces and not any("detail" in name for name in namespaces):
            yield from (match[1] for match in [TYPE.match(line) or FUNCTION.match(line)] if match)


names = {name for header in (ROOT / "include").rglob("*.*") for name in public_names(header)}
assert {"OutOfCoreTrainer", "open", "Layer", "_MiB"} <= names
texts = [(ROOT / user).read_text() for user in USERS]
assert "detail" not in texts[0]
assert not (left := sorted(name for name in names if not re.search(rf"(?<![A-Za-z_]){name}\b", " ".join(texts)))), left
print(len(names), "public names")
