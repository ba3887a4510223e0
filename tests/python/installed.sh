#!/bin/sh
# installed.sh PACKAGE CORA: installs the package in a new environment, and trains from Python and by the command.
set -eu
began=$(date +%s)
python3 -m venv --clear user
user/bin/pip install --quiet --disable-pip-version-check --no-cache-dir "$1"
echo "$1: installed in $(($(date +%s) - began)) s"
user/bin/capsule import "$2" by-command --undirected --force >/dev/null
user/bin/capsule train by-command --out user/run --json >report.json
user/bin/python - "$2" <<'END'
import json, sys
import capsule_gnn

by_command = json.load(open("report.json"))["test"]
from_python = capsule_gnn.train(capsule_gnn.create("from-python", sys.argv[1], undirected=True, force=True)).test
print(f"test accuracy {by_command:.3f} by the command, {from_python:.3f} from Python")
assert min(by_command, from_python) > 0.75
END
