"""The console script. The command is a program of its own, so that `--memory` bounds a process with no Python in it."""

import os
import sys
from pathlib import Path

BINARY = Path(__file__).parent / "bin" / "capsule"


def main() -> None:
    os.execv(BINARY, ["capsule", *sys.argv[1:]])
