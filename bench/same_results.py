"""Whether two builds of the command give the same bits, under every method and task.

    same_results.py BEFORE AFTER WORK [--only WORD...]

Each case trains on a small generated store and predicts. Its losses, weights, scores and predictions are compared.
WORK keeps BEFORE's results, so a second comparison runs only AFTER. Build both with the same compiler and flags.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from harness import run_json
from numpy.typing import NDArray

NODES = 900
Results = dict[str, NDArray[np.float64]]

STORES = {
    "classes": "--edges edges.csv --features nodes.csv --feature-columns a,b,c,d --label-column class --undirected",
    "weighted": "--edges edges.csv --weight-column w --features nodes.csv --feature-columns a,b,c --label-column class",
    "narrow": "--edges edges.csv --features nodes.csv --feature-columns a,b --label-column rare --feature-type int8",
    "amounts": "--edges edges.csv --features nodes.csv --feature-columns a,b --label-column c,d --task regression",
    "flags": "--edges edges.csv --features nodes.csv --feature-columns a,b --label-column rare,odd --task multilabel",
    "bare": "--edges edges.csv --undirected",
    "graphs": "tu --undirected",
    "series": "--adjacency matrix.csv --series series.csv --no-header",
}

METHODS = {
    "whole": "",
    "capsule": "--capsules 4 --batch-size 64 --fanout 4",
    "cluster": "--method cluster --batch-size 128",
    "exact": "--method exact --capsules 3 --placement disk",
    "delayed": "--method delayed --capsules 3",
}
PRUNED = "--batch-size 64 --fanout 4 --allow-heavy-pruning --device-memory"

# A name, its store and the flags of `train`.
CASES = [
    *((f"{store}-{method}", store, flags) for store in ("amounts", "flags") for method, flags in METHODS.items()),
    *(
        (f"{name}-{method}", store, f"{model} {flags}")
        for name, store, model in [
            ("sage", "classes", "--model sage"),
            ("max", "classes", "--aggregator max --norm layer --residual --layers 3"),
            ("gcn", "classes", "--model gcn"),
            ("weighted", "weighted", "--model gcn --weighted"),
            ("gat", "classes", "--model gat --heads 2 --attention-dropout 0.1"),
            ("gatv2", "weighted", "--model gatv2 --heads 2"),
            ("gin", "narrow", "--model gin --norm batch"),
        ]
        for method, flags in METHODS.items()
    ),
    ("pruned", "classes", f"{PRUNED} 200KiB"),
    ("pruned-unbiased", "classes", f"{PRUNED} 240KiB --pruner unbiased --no-preaggregate"),
    ("pruned-links", "classes", f"{PRUNED} 240KiB --task link"),
    ("balanced", "narrow", "--balanced --capsules 2 --batch-size 64"),
    ("links", "classes", "--task link --model gcn --metric mrr"),
    ("links-bare", "bare", "--task link --capsules 3 --batch-size 64"),
    ("delayed-by-sweep", "classes", "--method delayed --capsules 3 --step sweep --layout delta"),
    ("exact-recomputed", "classes", "--method exact --capsules 3 --placement recompute --layers 3"),
    *((f"cells-{model}", "classes", f"--model {model}") for model in ("unignn", "scn", "cwn")),
    *((f"graphs-{pool}", "graphs", f"--model gin --pool {pool} --batch-size 16") for pool in ("sum", "mean", "max")),
    ("graphs-gat", "graphs", "--model gat --heads 2"),
    ("forecast", "series", "--hops 1 --window 3 --horizon 2"),
    ("forecast-sage", "series", "--model sage --window 4 --horizon 1"),
    ("ag2m", "classes", "--optimizer ag2m --capsules 2"),
    *(
        (f"subdomains-{store}", store, "--optimizer 2dd-ag2m --subdomains 2 --global-steps 1")
        for store in ("classes", "graphs")
    ),
]


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def write_inputs(folder: Path) -> None:
    dice = np.random.default_rng(0)
    sources = dice.integers(NODES, size=5 * NODES)
    targets = (sources + 3 * dice.geometric(0.05, sources.size) * (dice.random(sources.size) < 0.98)) % NODES
    targets[:200] = 7  # A hub.
    weights = dice.integers(1, 4, sources.size)
    write_table(folder / "edges.csv", [("source", "target", "w"), *zip(sources, targets, weights, strict=True)])
    values = dice.normal(np.arange(NODES)[:, None] % 3, size=(NODES, 4)).round(3) * [1, 100, 1, 1]
    rows = [(u, *values[u], u % 3, int(u % 9 == 0), u % 2) for u in range(NODES)]
    write_table(folder / "nodes.csv", [("id", "a", "b", "c", "d", "class", "rare", "odd"), *rows])
    write_table(folder / "pairs.csv", [("source", "target"), (1, 4), (7, 300), (5, 2)])
    write_table(folder / "few.txt", [(5,), (3,)])
    write_table(folder / "matrix.csv", [[0.5 * (v == (u + 1) % 6) for v in range(6)] for u in range(6)])
    write_table(folder / "series.csv", np.sin(np.arange(80)[:, None] / 3 + np.arange(6)).round(3))
    write_table(folder / "tu/T_A.txt", [(u + 1, u // 6 * 6 + dice.integers(6) + 1) for u in range(600)])
    write_table(folder / "tu/T_graph_indicator.txt", [(u // 6 + 1,) for u in range(600)])
    write_table(folder / "tu/T_node_labels.txt", [(u // 6 % 2 + u % 2,) for u in range(600)])
    write_table(folder / "tu/T_graph_labels.txt", [(graph % 2,) for graph in range(100)])


def run_case(command: Path, folder: Path, store: str, flags: str) -> Results:
    def capsule(line: str) -> dict[str, object]:
        return run_json("env", "-C", folder, command, *line.split(), "--json")

    if not (folder / store).exists():
        capsule(f"import {STORES[store]} {store}")
    shutil.rmtree(folder / "run", ignore_errors=True)
    shutil.rmtree(folder / f"{store}.cache", ignore_errors=True)
    machine = "--memory 256MiB --device cpu"
    depth = "" if "--layers" in flags else "--layers 2"
    report = capsule(f"train {store} --out run --epochs 2 --hidden 8 {depth} {machine} {flags}")
    epochs = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    results = {
        "losses": np.array([epoch["loss"] for epoch in epochs], float),
        "weights": np.fromfile(folder / "run/checkpoint/weights", np.float32).astype(float),
        "scores": np.array([report[key] for key in ("val", "test", "test_loss", "test_baseline")], float),
    }
    asked = {"embeddings": "--embeddings"}
    asked |= {"pairs": "--pairs pairs.csv"} if "link" in flags else {"all": "", "few": "--nodes few.txt"}
    for name, which in asked.items():
        capsule(f"predict run --out out.npy {machine} {which}")
        results[name] = np.load(folder / "out.npy").astype(float)
    return results


def difference(before: NDArray[np.float64], after: NDArray[np.float64]) -> float:
    """As a share of the largest value, or of 1."""
    if before.shape != after.shape or not np.array_equal(np.isnan(before), np.isnan(after)):
        return np.inf
    return float(np.nanmax(np.abs(before - after)) / max(np.nanmax(np.abs(before)), 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("before", "after", "work"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", default=[""], help="the cases whose names hold one of these words")
    parser.add_argument("--tolerance", type=float, default=0, help="for a change to the order of a sum")
    arguments = parser.parse_args()
    old, new = arguments.work / "before", arguments.work / "after"
    shutil.rmtree(new, ignore_errors=True)
    for folder in (old, new):
        write_inputs(folder)

    worst = []
    for name, store, flags in CASES:
        if not any(word in name for word in arguments.only):
            continue
        if not (kept := old / f"{name}.npz").exists():
            np.savez(kept, **run_case(arguments.before, old, store, flags))  # type: ignore[arg-type]
        before, after = np.load(kept), run_case(arguments.after, new, store, flags)
        gaps = {key: difference(before[key], values) for key, values in after.items()}
        worst.append(max(gaps.values()))
        if worst[-1] != 0:
            print(f"{name}:", ", ".join(f"{key} by {gap:.1e}" for key, gap in gaps.items() if gap != 0), flush=True)
    print(f"{worst.count(0)} of {len(worst)} cases have the same bits; the largest difference is {max(worst):.1e}")
    sys.exit(max(worst) > arguments.tolerance)


if __name__ == "__main__":
    main()
