"""The targets for learned rows: a recommender, a knowledge graph, and a table far larger than the budget."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from harness import HERE, MIB, Bench, Report, Row, discard, run_json

WIDTH, NEGATIVES, RIVALS = 64, 100, 10_000
RATE = 0.1  # Our default. The peer gets the same.


def timed(bench: Bench, store: Path, flags: str = "") -> Report:
    """Its `seconds` are of the whole process."""
    shutil.rmtree(bench.work / "run", ignore_errors=True)
    began = perf_counter()
    report = run_json(bench.command, "train", store, "--out", bench.work / "run", *bench.on_device(flags), "--json")
    return report | {"seconds": perf_counter() - began}


def scores_of(report: Report, *metrics: str) -> str:
    figures = ", ".join(f"{name} {report[f'test_{name}']:.4f}" for name in metrics)
    return f"{figures}; epoch {report['kept_epoch']} of {len(report['loss'])}, {report['seconds']:.0f} s in all"


def fresh_store(bench: Bench, source: Path) -> tuple[Path, Report]:
    store = bench.work / f"{source.name}.store"
    discard(store)
    return store, bench.capsule("import", source, store)


def recommend(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    store, made = fresh_store(bench, bench.data / "gowalla")
    plain = timed(bench, store)
    popular = f"recall {plain['test_popularity_recall']:.4f}, ndcg {plain['test_popularity_ndcg']:.4f}"
    yield Row("gowalla, the top 20 by popularity", popular)
    yield Row("with no flag", scores_of(plain, "recall", "ndcg"), "recall 0.16", plain["test"] >= 0.16)
    flags = f"--held-out 0,0 --epochs {plain['kept_epoch']}"
    whole = timed(bench, store, flags)
    met = whole["test"] >= 0.18 and plain["seconds"] + whole["seconds"] <= 1800
    what = f"again on all the training links, for the epochs that it kept: `{flags}`"
    yield Row(what, scores_of(whole, "recall", "ndcg"), "recall 0.180 within 30 minutes", met)
    cutting = "--capsules 66"  # Twelve partitions, of which three are resident.
    table = made["nodes"] * (WIDTH + 2) * 4
    budget = bench.capsule("plan", store, flags=f"{flags} {cutting}")["device_bytes"] - round(table * 8.5 / 12)
    cutting += f" --device-memory {budget // 1024}KiB"
    cut = timed(bench, store, f"{flags} {cutting}")
    what = f"the same with a quarter of the table resident: `{cutting}`"
    yield Row(what, scores_of(cut, "recall", "ndcg"), "within 0.005", cut["test"] >= whole["test"] - 0.005)

    store, _ = fresh_store(bench, bench.data / "fb15k237/FB15k-237.tar.gz")
    facts = timed(bench, store)
    yield Row("fb15k237, by popularity", f"mrr {facts['test_popularity_mrr']:.4f}")
    met = facts["test"] >= 0.31 and facts["seconds"] <= 1800
    yield Row("with no flag, which is ComplEx", scores_of(facts, "mrr", "hits"), "mrr 0.31 within 30 minutes", met)


def mrr_of(rows_file: Path, graph: Path) -> float:
    """Of both ends of each held-out edge, among the same random nodes for any model."""
    import numpy as np  # Not at the top, since most groups do without.

    rows, held_out = np.load(rows_file, mmap_mode="r"), np.load(graph / "test.npy")
    rivals = rows[np.sort(np.random.default_rng(1).choice(len(rows), RIVALS, replace=False))]
    ends = rows[held_out[:, 0]], rows[held_out[:, 1]]
    scores = (ends[0] * ends[1]).sum(axis=1, keepdims=True)
    return float(np.mean([1 / (1 + (end @ rivals.T >= scores).sum(axis=1)) for end in ends]))


def recommend_scale(bench: Bench) -> Iterator[Row]:
    graph, store = bench.work / f"links-{bench.scale:g}", bench.work / "links.store"
    if not (graph / "test.npy").exists():
        subprocess.run([sys.executable, HERE / "make_links.py", graph, f"--scale={bench.scale}"], check=True)
    discard(store)
    made = run_json(bench.command, "import", "--edges", graph / "edges.npy", store, "--memory=512MiB", "--json")
    table, resident = made["nodes"] * WIDTH * 4, 512 * MIB * bench.scale
    yield Row("the graph", f"{made['nodes']:,} nodes and {made['edges']:,} edges; {table / 1e9:.2f} GB of rows")

    flags = f"--task link --model embedding --hidden {WIDTH} --negatives {NEGATIVES} --held-out 0,0 --memory 512MiB"
    flags += " --row-penalty 0"
    flags += f" --device-memory {resident / MIB:.0f}MiB" if bench.scale < 1 else ""
    os.sync()
    ours = timed(bench, store, f"{flags} --epochs 1")
    rate, peak = made["edges"] / ours["epoch_seconds"], ours["peak_rss_bytes"]
    measured = f"{rate:,.0f} edges a second in {ours['capsules']} capsules; with planning and the checkpoint, "
    measured += f"{ours['seconds']:.0f} s; peak RSS {peak / MIB:.0f} MiB"
    yield Row(f"one epoch of `train {flags}`", measured, "inside the budget", peak <= 512 * MIB)
    moved = [bench.capsule("plan", store, flags=f"{flags} --order {order}") for order in ("hamiltonian", "random")]
    measured = " against ".join(f"{plan['bytes_per_epoch'] / 1e9:.1f} GB" for plan in moved)
    yield Row("bytes that an epoch moves, in the Hamiltonian order and in a random one", measured)
    bench.capsule("predict", bench.work / "run", flags=f"--embeddings --out {bench.work / 'rows.npy'} --force")
    mrr = mrr_of(bench.work / "rows.npy", graph)
    yield Row(f"MRR of 10,000 held-out edges, each among {RIVALS:,} random nodes", f"{mrr:.4f}")
    (bench.work / "rows.npy").unlink()
    shutil.rmtree(bench.work / "run")
    discard(store)
    if bench.biggraph is None:
        return

    shape = {
        "nodes": made["nodes"],
        "partitions": math.ceil(2 * table / resident),
        "width": WIDTH,
        "negatives": NEGATIVES,
    }
    words = [f"--{name}={value}" for name, value in (shape | {"lr": RATE}).items()]
    peer = run_json(bench.biggraph, HERE / "peer_biggraph.py", graph, bench.work / "biggraph", *words)
    peer_mrr = mrr_of(bench.work / "biggraph/rows.npy", graph)
    shutil.rmtree(bench.work / "biggraph")
    ratio = peer["seconds"] / ours["epoch_seconds"]
    measured = f"{made['edges'] / peer['seconds']:,.0f} edges a second, MRR {peer_mrr:.4f}: ours is {ratio:.1f}x"
    what = f"the same in PyTorch-BigGraph, with two of {shape['partitions']} partitions filling the budget"
    yield Row(what, measured, "at least 3x, at no lower MRR", ratio >= 3 and mrr >= peer_mrr)
