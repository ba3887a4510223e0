"""Tiny generated inputs, and a way to run the command on them."""

import json
import math
import random
import shlex
import subprocess
from pathlib import Path

NODES = 60


def write(name, rows, separator=","):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def write_inputs():
    dice = random.Random(1)

    def noise():
        return round(dice.random() - 0.5, 3)

    nodes = range(NODES)
    edges = [(u, (u + step) % NODES, 1 + u % 3) for u in nodes for step in (2, 6, 14)] + [(0, 1, 1)]
    splits = ["train", "train", "train", "val", "test"]
    write("edges.csv", [("source", "target", "weight"), *((f"n{u}", f"n{v}", w) for u, v, w in edges)])
    heading = ("id", "size", "colour", "since", "label", "amount", "a", "b", "split")
    rows = []
    for u in nodes:
        features = (u % 2 + noise(), "rgb"[u % 3], f"{1 + u % 28}/2/2020")
        labels = ("no" if u % 2 else "yes", u / 7 + noise(), u % 2, int(u % 3 == 0))
        rows.append((f"n{u}", *features, *labels, splits[u % 5]))
    write("nodes.csv", [heading, *rows])
    write("places.csv", [("id", "x", "y"), *((f"n{u}", noise(), noise()) for u in nodes)])
    write("labels.csv", [("id", "label"), *((row[0], row[4]) for row in rows)])
    write("splits.csv", [("id", "split"), *((row[0], row[8]) for row in rows)])
    write("pairs.csv", [("source", "target"), ("n1", "n3"), ("n2", "n5")])
    transfers = [(f"n{u}", f"n{v}", w, 7 * row % len(edges), row % 2) for row, (u, v, w) in enumerate(edges)]
    write("transfers.csv", [("source", "target", "amount", "day", "fraud"), *transfers])
    write("ids.txt", [("n7",), ("n3",)])
    write("new/edges.csv", [("source", "target", "weight"), ("m", "n1", 2)])
    write("new/nodes.csv", [heading, ("m", *rows[0][1:])])
    write("new/places.csv", [("id", "x", "y"), ("m", 0.1, 0.2)])
    write("new/labels.csv", [("id", "label"), ("m", "yes")])
    write("new/splits.csv", [("id", "split"), ("m", "train")])
    for name, separator in {"bar": "|", "blank": " ", "comma": ",", "semicolon": ";", "tab": "\t"}.items():
        write(f"{name}.txt", [edge[:2] for edge in edges], separator)
    write("bare.csv", [(noise(), noise()) for _ in nodes])
    write("matrix.csv", [[0.5 * (v == (u + 1) % 5) for v in range(5)] for u in range(5)])
    write("series.csv", [[round(2 + math.sin(step / 3 + u), 3) for u in range(5)] for step in nodes])
    write("tu/T_A.txt", [(u + 1, u // 3 * 3 + (u + 1) % 3 + 1) for u in nodes])
    write("tu/T_graph_indicator.txt", [(u // 3 + 1,) for u in nodes])
    write("tu/T_node_labels.txt", [(u // 3 % 2 + u % 2,) for u in nodes])
    write("tu/T_graph_labels.txt", [(graph % 2,) for graph in range(NODES // 3)])


def run(command, line):
    done = subprocess.run([command, *shlex.split(line), "--json"], capture_output=True, text=True)
    assert done.returncode == 0, f"capsule {line}\n{done.stderr}"
    return json.loads(done.stdout)
