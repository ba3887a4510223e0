"""The targets for typed stores: as good as the peers on real databases, and faster than PyG on a large one."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path

from default_targets import trained
from harness import HERE, MIB, Bench, Report, Row, capsules_of, discard, phases_of, run_json

SEEDS, SPLITS = 10, 3
BUDGET = "--memory 512MiB"
EPOCHS, PEER_STEPS = 3, 10

ACM = """
[nodes.paper]
files = "p_feat.npz"
labels = "labels.npy"
train = "train_60.npy"
val = "val_60.npy"
test = "test_60.npy"

[nodes.author]

[nodes.subject]

[edges.written_by]
files = "pa.txt"
source = { column = 1, type = "paper" }
target = { column = 2, type = "author" }

[edges.about]
files = "ps.txt"
source = { column = 1, type = "paper" }
target = { column = 2, type = "subject" }
"""

# The file already lacks `affiliation` and `employs`, the two relations that give the label away.
AIFB = """
[nodes.entity]
labels = ["trainingSet.tsv", "testSet.tsv"]
id = "person"
label = "label_affiliation"
train = "trainingSet.tsv"
test = "testSet.tsv"

[edges.triples]
files = "aifb_stripped.nt.gz"
source = { column = 1, type = "entity" }
relation = 2
target = { column = 3, type = "entity" }
"""

AMLSIM = """
[nodes.account]
files = "nodes.csv"
id = "nodeid"
features = ["init_balance"]
label = "isFraud"

[edges.pays]
files = "transactions.csv"
source = { column = "sourceNodeId", type = "account" }
target = { column = "targetNodeId", type = "account" }
"""


def copied(bench: Bench, source: Path) -> Path:
    """A schema lies beside its tables, and the data sets' own folders may be read-only."""
    folder = bench.work / source.name
    folder.mkdir(exist_ok=True)
    for file in source.iterdir():
        shutil.copyfile(file, folder / file.name)
    return folder


def imported(bench: Bench, tables: Path, schema: str, name: str, flags: str = "") -> Path:
    store = bench.work / f"{name}.store"
    discard(store)
    (tables / "schema.toml").write_text(schema)
    bench.capsule("import", tables / "schema.toml", store, flags=flags)
    return store


def settings_of(run: Path) -> Report:
    import tomllib  # Not at the top, since the group `gpu` also runs under Python 3.10.

    return tomllib.loads((run / "config.toml").read_text())


def twin_of(run: Path) -> list[object]:
    """The flags that make peer_typed.py train the model of that run. It checks the weights' names and shapes."""
    settings = settings_of(run)
    (settings["fanout"],) = set(settings["fanout"])
    with (run / "model.safetensors").open("rb") as file:
        tensors = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    names = ["model", "layers", "hidden", "dropout", "lr", "weight-decay", "fanout", "batch-size"]
    encoder = ["--encoder"] if any(name.startswith("encoder.") for name in tensors) else []
    return [*(f"--{name}={settings[name]}" for name in names), *encoder, "--like", run / "model.safetensors"]


def seeded(bench: Bench, store: Path, flags: str) -> list[float]:
    return [trained(bench, store, f"{flags} --seed {seed}")["test"] for seed in range(SEEDS)]


def spread_of(scores: list[float]) -> str:
    return f"{statistics.mean(scores):.2%} (deviation {statistics.stdev(scores):.2%})"


def judged(what: str, scores: list[float], peer: Report | None, slack: float, target: str) -> Row:
    """Against the best of the peer's recipes."""
    if peer is None:
        return Row(what, spread_of(scores))
    best = max(map(statistics.mean, peer["test"].values()))
    return Row(what, spread_of(scores), target, statistics.mean(scores) >= best - slack - 1e-9)


def acm(bench: Bench, source: Path) -> Iterator[Row]:
    store = imported(bench, copied(bench, source), ACM, "acm")
    whole = seeded(bench, store, "")
    peer = bench.kept_peer("peer_typed.py", store, *twin_of(bench.work / "run"), "--seeds", SEEDS)
    target = "no more than 1 point below the same model in PyG"
    yield judged(f"acm, 60 labels a class, no flag, accuracy, {SEEDS} seeds", whole, peer, 0.01, target)
    yield judged("the same in 8 capsules", seeded(bench, store, "--capsules 8"), peer, 0.01, target)
    if peer:
        yield Row("the same model in PyG, on the whole graph", spread_of(peer["test"]["whole"]))
        yield Row("the same model in PyG, with NeighborLoader", spread_of(peer["test"]["sampled"]))


def aifb(bench: Bench, source: Path) -> Iterator[Row]:
    store = imported(bench, copied(bench, source), AIFB, "aifb")
    peer = bench.kept_peer("peer_rgcn.py", store, "--seeds", SEEDS)
    one_node = 1 / bench.capsule("info", store)["test"]
    what, target = f"aifb, `--model rgcn`, accuracy, {SEEDS} seeds", "no more than one test node below PyG's"
    yield judged(what, seeded(bench, store, "--model rgcn"), peer, one_node, f"{target} (published: 95.8%)")
    for recipe, scores in peer["test"].items() if peer else ():
        yield Row(f"PyG's R-GCN, {recipe}", spread_of(scores))


def amlsim(bench: Bench, source: Path) -> Iterator[Row]:
    with tarfile.open(source / "20K_fanin200cycle200.tgz") as archive:
        archive.extractall(bench.work, filter="data")
    tables, ours, theirs = bench.work / "20K_fanin200cycle200", [], []
    for seed in range(SPLITS):
        store = imported(bench, tables, AMLSIM, f"amlsim-{seed}", f"--seed {seed}")
        ours.append(trained(bench, store))
        if peer := bench.kept_peer("peer_trees.py", tables, store):
            theirs.append(peer["test"])

    def show(scores: list[float]) -> str:
        return f"{statistics.mean(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})"

    scores = [report["test_pr_auc"] for report in ours]
    what = f"amlsim from its two raw tables, less `fraudStep`, no flag, PR-AUC, {SPLITS} splits"
    measured = f"{show(scores)}; baseline {statistics.mean(report['test_baseline'] for report in ours):.3f}"
    if not theirs:
        yield Row(what, measured)
        return
    yield Row(what, measured, "above the boosted trees", statistics.mean(scores) > statistics.mean(theirs))
    yield Row("scikit-learn's boosted trees, given ten aggregates of each account's transfers", show(theirs))


def typed(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    for comparison in (acm, aifb, amlsim):
        yield from comparison(bench, bench.data / comparison.__name__)


def generated(bench: Bench, scale: float) -> Path:
    schema = bench.work / f"typed-{scale:g}/schema.toml"
    if not schema.exists():
        subprocess.run([sys.executable, HERE / "make_typed_graph.py", schema.parent, f"--scale={scale}"], check=True)
    return schema


def beside_pyg(bench: Bench, store: Path, ours: Report) -> Iterator[Row]:
    """For the model of the latest run."""
    run = bench.work / "run"
    model = settings_of(run)["model"].upper()
    measured = f"{ours['epoch_seconds']:.1f} s in {ours['precision']}; {capsules_of(ours)}"
    what = f"{model}: an epoch with `{BUDGET}`"
    yield Row(what, measured, bar=(f"capsule, {model}", ours["epoch_seconds"]))
    if bench.peer is None:
        return
    timing = ["--steps", PEER_STEPS, "--precision", ours["precision"]]
    peer = run_json(bench.peer, HERE / "peer_typed.py", store, *twin_of(run), *timing)
    best = min(peer["settings"], key=lambda setting: setting["epoch_seconds"])
    ratio = best["epoch_seconds"] / ours["epoch_seconds"]
    measured = "{epoch_seconds:.1f} s in {precision}, at best (workers {workers}, threads {threads})".format(**best)
    measured += f", peak RSS {peer['peak_rss_bytes'] / MIB:,.0f} MiB: {ratio:.1f}x ours"
    what = f"{model}: an epoch of PyG's typed NeighborLoader and model in memory"
    yield Row(what, measured, "at least 5x", ratio >= 5, bar=(f"PyG in memory, {model}", best["epoch_seconds"]))


def score_of(report: Report) -> str:
    return f"{report['test']:.2%} (baseline {report['test_baseline']:.2%})"


def typed_scale(bench: Bench, scale: float = 1) -> Iterator[Row]:
    schema, store = generated(bench, scale), bench.work / f"typed-{scale:g}.store"
    discard(store)
    os.sync()
    began = time.perf_counter()
    made = bench.capsule("import", schema, store, flags=BUDGET)
    ours = trained(bench, store, f"--epochs {EPOCHS} {BUDGET}")
    predicted = bench.capsule("predict", bench.work / "run", flags=f"--out {bench.work / 'predictions.csv'} {BUDGET}")
    whole = time.perf_counter() - began

    info = bench.capsule("info", store)
    nodes, edges = info["node_types"].values(), info["relations"].values()
    size = sum(file.stat().st_size for file in store.iterdir()) / 1e9
    shape = f"{len(nodes)} types, {len(edges)} relations, {sum(nodes):,} nodes and {sum(edges):,} edges"
    yield Row("the store", f"{shape}: {size:.1f} GB")
    phases = ", ".join(f"{phase} {seconds:.0f} s" for phase, seconds in phases_of(made, ours, predicted).items())
    yield Row(f"the whole job, {EPOCHS} epochs", f"{whole:.0f} s: {phases.replace('all nodes', 'all accounts')}")
    peaks = [report["peak_rss_bytes"] / MIB for report in (made, ours, predicted)]
    measured = ", ".join(f"{peak:.0f}" for peak in peaks) + " MiB"
    yield Row("peak RSS of import, train and predict", measured, "the whole job inside the budget", max(peaks) < 512)
    yield Row("test accuracy", score_of(ours))
    yield from beside_pyg(bench, store, ours)

    sage = trained(bench, store, f"--model sage --epochs {EPOCHS} {BUDGET}")
    peak = sage["peak_rss_bytes"] / MIB
    measured = f"{score_of(sage)}; planning {sage['prepare_seconds']:.0f} s; peak RSS {peak:.0f} MiB"
    yield Row("`--model sage`, which reads no edge's features", measured, "inside the budget", peak < 512)
    yield from beside_pyg(bench, store, sage)
