"""The targets for a long history: fraud in 100M payments, inside a budget, beside PyG, and then one more day."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

from default_targets import trained
from harness import HERE, MIB, Bench, Report, Row, discard, run_json
from simple_rules import pr_auc, records
from typed_targets import settings_of

BUDGET = "--memory 1GiB"
MODEL = "--model pna --layers 3 --fanout 10 --hidden 64"  # The third layer only joins a payment's two ends.
EPOCHS, SUBSAMPLE, PEER_STEPS = 2, 100, 10


def generated(bench: Bench) -> Path:
    tables = bench.work / f"payments-{bench.scale:g}"
    if not (tables / "schema.toml").exists():
        subprocess.run([sys.executable, HERE / "make_payments.py", tables, f"--scale={bench.scale}"], check=True)
    return tables


def timed(bench: Bench, verb: str, *paths: Path, flags: str = "") -> Report:
    """Its `seconds` are of the whole process."""
    os.sync()
    began = perf_counter()
    return bench.capsule(verb, *paths, flags=f"{flags} {BUDGET}") | {"seconds": perf_counter() - began}


def frauds_in(tables: Path) -> bytes:
    """A 0 or a 1 for each payment."""
    import pyarrow.parquet as pq  # Not at the top, since most groups do without.

    return pq.read_table(tables / "days", columns=["fraud"])["fraud"].to_numpy().tobytes()


def beside_pyg(bench: Bench, tables: Path, ours: Report, train: int, rate: float) -> Iterator[Row]:
    """For the model of the latest run."""
    run = bench.work / "run"
    settings = settings_of(run)
    (settings["fanout"],) = set(settings["fanout"])
    twin = [f"--{name}={settings[name]}" for name in ("layers", "hidden", "dropout", "fanout", "batch-size")]
    twin += [f"--train={train}", f"--subsample={SUBSAMPLE}", f"--like={run / 'model.safetensors'}"]
    timing = [f"--steps={PEER_STEPS}", f"--precision={ours['precision']}"]
    peer = run_json(bench.peer, HERE / "peer_payments.py", tables, *twin, *timing)
    best = max(peer["settings"], key=lambda setting: setting["examples_per_second"])
    ratio = rate / best["examples_per_second"]
    measured = "{examples_per_second:,.0f} in {precision}, at best (workers {workers}, threads {threads})".format(
        **best
    )
    measured += f", peak RSS {peer['peak_rss_bytes'] / MIB:,.0f} MiB: ours is {ratio:.1f}x"
    what = "the same with PyG's temporal LinkNeighborLoader and model, with all the payments in memory"
    yield Row(what, measured, "at least 5x", ratio >= 5)


def time_scale(bench: Bench) -> Iterator[Row]:
    tables, alerts = generated(bench), bench.work / "alerts.csv"
    store = tables.with_name(f"{tables.name}.store")
    discard(store)
    made = timed(bench, "import", tables / "schema.toml", store)
    frauds = frauds_in(tables)
    shape = (
        f"{len(frauds):,} payments among {made['node_types']['account']:,} accounts, {frauds.count(1):,} of them fraud"
    )
    yield Row("the store", f"{shape}: {made['store_bytes'] / 1e9:.1f} GB")

    began = perf_counter()
    ours = trained(bench, store, f"{MODEL} --epochs {EPOCHS} --subsample {SUBSAMPLE} {BUDGET}")
    training = perf_counter() - began
    predicted = timed(bench, "predict", bench.work / "run", flags=f"--split test --out {alerts} --force")
    measured = (
        f"{made['seconds'] + training + predicted['seconds']:.0f} s: import {made['seconds']:.0f} s, "
        f"planning {ours['prepare_seconds']:.0f} s, an epoch {ours['epoch_seconds']:.0f} s, "
        f"predictions for the last day {predicted['seconds']:.0f} s"
    )
    yield Row(f"the whole job, {EPOCHS} epochs, `{BUDGET}`", measured)
    peaks = [report["peak_rss_bytes"] / MIB for report in (made, ours, predicted)]
    measured = ", ".join(f"{peak:.0f}" for peak in peaks) + " MiB"
    yield Row("peak RSS of import, train and predict", measured, "the whole job inside the budget", max(peaks) < 1024)

    score = pr_auc((float(row["score"]), frauds[int(row["row"])]) for row in records(alerts))
    measured = f"{score:.3f}; `train` estimated {ours['test_pr_auc']:.3f} from its subsample"
    yield Row(f"PR-AUC over all {predicted['rows']:,} payments of the last day", measured, "at least 0.8", score >= 0.8)
    if bench.peer:
        splits = [f"--train={made['train']}", f"--test={made['test']}"]
        own = run_json(bench.peer, HERE / "peer_payment_trees.py", tables, *splits)["test"]
        yield Row("the same for boosted trees on a payment's own columns", f"{own:.3f}", "under 0.05", own < 0.05)

    grown = timed(bench, "update", store, tables / "next_day.toml")
    ratio = made["seconds"] / grown["seconds"]
    measured = f"{grown['seconds']:.2f} s, peak RSS {grown['peak_rss_bytes'] / MIB:.0f} MiB: {ratio:.0f}x"
    yield Row("`update` with one more day, which is 1%", measured, "20x faster than the import", ratio >= 20)

    examples = frauds.count(1, 0, made["train"]) + frauds.count(0, 0, made["train"]) / SUBSAMPLE
    rate = examples / ours["epoch_seconds"]
    measured = f"{rate:,.0f} in {ours['precision']}; {examples:,.0f} an epoch, in {ours['capsules']} capsules"
    yield Row("training examples a second", measured)
    if bench.peer:
        yield from beside_pyg(bench, tables, ours, made["train"], rate)
