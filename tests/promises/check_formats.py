"""Stores, runs and an encoder of format version 1 still open, whole. Usage: check_formats.py COMMAND [--make]

--make wrote version1.tar.gz, with release 1.0.0. It is never made again: a new format gets an archive of its own.
"""

import contextlib
import csv
import json
import math
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from files import run, write_inputs

ARCHIVE = Path(__file__).resolve().with_name("version1.tar.gz")
COMMAND = Path(sys.argv[1]).resolve()
TABLES = "--edges edges.csv --features nodes.csv --feature-columns size,colour,since --dates dmy"
STORES = {
    "classes": f"{TABLES} --coordinates places.csv --label-column label --normalize standard --undirected",
    "amounts": f"{TABLES} --label-column amount --feature-type int8",
    "flags": f"{TABLES} --label-column a,b --task multilabel --feature-type float16",
    "series": "--adjacency matrix.csv --series series.csv --no-header",
    "graphs": "tu",
}
RUNS = {
    "sage": "classes --norm batch --keep-best",
    "gat": "classes --model gat --heads 2 --norm layer --method delayed --capsules 2",
    "gatv2": "flags --model gatv2 --heads 2 --method cluster --optimizer sgd",
    "gcn": "amounts --model gcn --weighted --method exact",
    "link": "classes --task link --aggregator max",
    "gin": "graphs --model gin",
    "dcrnn": "series --window 3 --horizon 2",
    "unignn": "classes --model unignn",
    "scn": "classes --model scn",
    "cwn": "classes --model cwn",
}
DRAWN = {"link", "gat"}  # Their later losses depend on random negatives or on parts, which a release may change.


def train(name, epochs):
    shape = "--hidden 4 --layers 2 --lr 0.05 --memory 64MiB --device cpu"
    shape += "" if name == "dcrnn" else " --dropout 0"
    return run(COMMAND, f"train {RUNS[name]} --out {name} {shape} --epochs {epochs} --resume")["loss"]


def predictions(name):
    run(COMMAND, f"predict {name} --out out.csv --device cpu" + (" --pairs pairs.csv" if name == "link" else ""))
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    return [row[:-1] for row in rows] if rows[0][-2:] == ["probability", "score"] else rows  # 1.0.0 had no score.


def adapted():
    run(COMMAND, "adapt encoder classes --out adapted --steps 0")
    return predictions("adapted")


def make():
    write_inputs()
    for name, source in STORES.items():
        run(COMMAND, f"import {source} {name}")
    run(COMMAND, "pretrain classes amounts --out encoder --hidden 4 --pairs 2 --epochs 2")
    expected = {name: run(COMMAND, f"info {name}") for name in STORES} | {"adapted": adapted()}
    expected |= {name: {"loss": train(name, 2), "predictions": predictions(name)} for name in RUNS}
    for name in RUNS:
        shutil.copytree(name, "kept")
        expected[name]["later"] = train(name, 5)[2:]
        shutil.rmtree(name)
        Path("kept").rename(name)
        shutil.rmtree(f"{name}/checkpoint.previous")
        Path(name, "report.html").unlink()
    Path("expected.json").write_text(json.dumps(expected))
    with tarfile.open(ARCHIVE, "x:gz", format=tarfile.GNU_FORMAT) as archive:
        for name in [*STORES, *RUNS, "encoder", "pairs.csv", "expected.json"]:
            archive.add(name)


def check_close(found, expected, share=1e-3):
    for row, wanted in zip(found, expected, strict=True):
        for one, other in zip(row, wanted, strict=True):
            assert one == other or math.isclose(float(one), float(other), rel_tol=share, abs_tol=1e-4), (row, wanted)


def check():
    shutil.unpack_archive(ARCHIVE)
    expected = json.loads(Path("expected.json").read_text())
    for name in STORES:
        run(COMMAND, f"verify {name}")
        assert run(COMMAND, f"info {name}").items() >= expected[name].items(), name
    check_close(adapted(), expected["adapted"])
    for name in RUNS:
        print(name, flush=True)
        check_close(predictions(name), expected[name]["predictions"])
        losses = train(name, 5)
        assert losses[:2] == expected[name]["loss"]
        check_close([losses[2:]], [expected[name]["later"]], 0.3 if name in DRAWN else 0.01)


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    make() if "--make" in sys.argv else check()
