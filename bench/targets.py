#!/usr/bin/env python3
"""Measure capsule against its targets, beside PyG in the same run; print a Markdown table.

Graphs are generated and imported into WORK, and reused if they are there. `--peer` names a Python that has torch,
torch_geometric and, for the CPU, pyg-lib; without it, the rows that need PyG are left out. Exits with 1 if a target is
missed.
"""

import argparse
import json
import re
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from cell_targets import cells, lifted
from compile_targets import compile_time
from default_targets import defaults, leaks, rare
from harness import HERE, MIB, SAGE, Bench, Report, Row, capsules_of
from import_targets import csv, large_import, many
from job_targets import gat, headline, shortcuts
from loader_targets import loader, stock
from method_targets import delayed, exact, methods, spills
from optimizer_targets import forecast, optimizers
from partition_targets import layouts, partitions
from publish import HEADING, line_of, publish
from rank_targets import ranks, shares
from scale_targets import billion, growth, hundredth, large, small_graphs, tight
from sparse_targets import sparse
from speed_targets import ablation, accuracy, epoch_speed, larger_graph, micro, sampled
from task_targets import edge_features, gin, tasks
from transfer_targets import pretraining, shots


def mean_test(run: Callable[[Path, str], Report], store: Path, flags: str, seeds: int) -> tuple[float, Report]:
    reports = [run(store, f"{flags} --seed {seed}") for seed in range(seeds)]
    return 100 * statistics.mean(report["test"] for report in reports), reports[0]


def cora(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    store, _ = bench.imported(bench.data / "cora/cora.npz")
    flags = "--model gcn --layers 2 --hidden 64 --lr 0.01 --weight-decay 5e-4 --epochs 200 --keep-best"
    whole, _ = mean_test(bench.train, store, f"{flags} --fanout -1,-1", 5)
    yield Row("Cora, GCN, 5 seeds", f"{whole:.1f}%", "at least 79.5%", whole >= 79.5)
    cut, _ = mean_test(bench.train, store, f"{flags} --fanout -1,-1 --capsules 4", 5)
    yield Row("the same in 4 capsules", f"{cut:.1f}%", "within 1 point", cut >= whole - 1)
    if bench.peer:
        yield Row("the same in PyG", f"{mean_test(bench.pyg, store, flags, 5)[0]:.1f}%")


def pruned(bench: Bench) -> Iterator[Row]:
    sources = [("small", bench.generated("small"), 5, 2)]
    if bench.data:
        sources.append(("amazon_photo", bench.data / "amazon_photo/amazon_photo.npz", 20, 5))
    for name, source, epochs, seeds in sources:
        store, _ = bench.imported(source)
        flags = f"{SAGE} --hidden 64 --epochs {epochs}"
        best, _ = mean_test(bench.train, store, flags, seeds)
        yield Row(f"{name}, SAGE, {epochs} epochs, {seeds} seeds, all fitting", f"{best:.1f}%")
        if bench.peer:
            peer, _ = mean_test(bench.pyg, store, f"{flags} --eval-fanout=-1,-1,-1", seeds)
            best = max(best, peer)
            yield Row("the same in PyG, scored exactly", f"{peer:.1f}%")
        budget = bench.holding(1 / 10, store, flags)
        score, report = mean_test(bench.train, store, f"{flags} --device-memory {budget}KiB", seeds)
        measured = f"{score:.1f}% ({capsules_of(report)})"
        yield Row(f"the same with `--device-memory {budget}KiB`", measured, "within 1 point of each", score >= best - 1)


def scaling(bench: Bench) -> Iterator[Row]:
    for budget in ["--memory 512MiB", "--memory 128MiB"]:
        moved = []
        for scale in [0.25, 1]:
            store, imported = bench.imported(bench.generated("medium", scale), budget)
            planned = bench.capsule("plan", store, flags=f"{SAGE} --hidden 256 {budget}")
            moved.append(imported["bytes_read"] + imported["bytes_written"] + planned["planning_bytes_moved"])
        measured = f"{moved[0] / 1e9:.2f} GB, then {moved[1] / 1e9:.2f} GB: {moved[1] / moved[0]:.2f}x"
        what = f"bytes moved to import and plan medium x 0.25, then medium, `{budget}`"
        yield Row(what, measured, "at most 5x", moved[1] <= 5 * moved[0])


def train_watching_gpu(bench: Bench, store: Path, flags: str) -> tuple[Report, list[int]]:
    """Also gives the share of the time that a kernel was running, in percent, sampled after the third epoch."""
    command: list[str | Path] = [
        bench.command,
        "train",
        store,
        "--out",
        bench.work / "run",
        *bench.on_device(flags),
        "--json",
    ]
    watch = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=100"]
    watcher, busy, said = None, [], []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as training:
        for line in training.stderr or []:
            said.append(line)
            epoch = re.match(r"epoch (\d+)/(\d+) ", line)
            if epoch and epoch[1] == "3" and bench.device == "cuda":
                watcher = subprocess.Popen(watch, stdout=subprocess.PIPE, text=True)
            if epoch and epoch[1] == epoch[2] and watcher:
                watcher.send_signal(signal.SIGINT)
                busy = [int(word) for word in watcher.communicate()[0].split() if word.isdigit()]
        printed = training.communicate()[0]
    if training.returncode != 0:
        sys.exit("".join(said))
    report: Report = json.loads(printed)
    return report, busy


def gpu(bench: Bench) -> Iterator[Row]:
    """With `--device cpu` it is a rehearsal, on a small graph, and its figures mean nothing."""
    store, _ = bench.imported(bench.generated("medium", 1 if bench.device == "cuda" else 0.005))
    flags = f"{SAGE} --hidden 256"
    ours = f"{flags} --device-memory 512MiB --epochs 20 --no-validate --precision float32"
    trained, busy = train_watching_gpu(bench, store, ours)
    epoch = trained["epoch_seconds"]
    measured = f"{epoch:.3f} s ({capsules_of(trained)}; {trained['stall_seconds']:.3f} s stalled)"
    yield Row("medium, `--device-memory 512MiB`, an epoch", measured, "under 0.5 s on an H100", epoch < 0.5)
    yield Row("test accuracy", f"{trained['test']:.2%}", "at least 84.5%", trained["test"] >= 0.845)
    share = statistics.mean(busy or [0])
    yield Row("GPU busy", f"{share:.0f}% ({len(busy)} samples)", "at least 90%", share >= 90)
    for features, target in [("host", 12), ("device", 2)] if bench.peer else []:
        peer = bench.pyg(store, f"{flags} --epochs 3 --torch-sampler --features {features}")["epoch_seconds"]
        measured = f"{peer:.3f} s: {peer / epoch:.1f}x"
        yield Row(f"PyG's epoch, features on the {features}", measured, f"at least {target}x", peer >= target * epoch)
    for cheaper in (f"{ours} --tf32", ours.replace("float32", "bfloat16")):
        fast = bench.train(store, cheaper)
        what = f"the same with `{cheaper.partition('--no-validate ')[2]}`"
        yield Row(what, f"{fast['epoch_seconds']:.3f} s, {fast['test']:.2%}")
    tight = bench.train(store, f"{flags} --device-memory 512MiB --memory 1536MiB --epochs 2")
    peak = tight["peak_rss_bytes"] / MIB
    measured = f"{tight['epoch_seconds']:.3f} s, peak RSS {peak:.0f} MiB"
    yield Row("the same with `--memory 1536MiB`", measured, "under 1536 MiB", peak < 1536)


GROUPS = {
    group.__name__: group
    for group in [
        cora,
        pruned,
        defaults,
        rare,
        leaks,
        micro,
        headline,
        epoch_speed,
        shortcuts,
        accuracy,
        ablation,
        sampled,
        larger_graph,
        partitions,
        layouts,
        scaling,
        large_import,
        many,
        csv,
        tight,
        billion,
        large,
        growth,
        small_graphs,
        hundredth,
        tasks,
        gin,
        edge_features,
        gat,
        sparse,
        exact,
        spills,
        delayed,
        methods,
        loader,
        stock,
        ranks,
        shares,
        optimizers,
        forecast,
        cells,
        lifted,
        shots,
        pretraining,
        compile_time,
        gpu,
    ]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder on the disk to be measured, with 50 GB free")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=[name for name in GROUPS if name != "gpu"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--capsule", type=Path, default=HERE.parent / "build/release/bin/capsule")
    parser.add_argument("--baseline", type=Path, help="the command of another commit, to run the whole job beside")
    parser.add_argument("--baseline-name", default="the baseline")
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--graphbolt", type=Path, help="a Python that has DGL 2.3")
    parser.add_argument("--write", type=Path, help="a folder of Markdown pages, whose marked tables are replaced")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.capsule.resolve(), args.work, args.data, args.peer, args.graphbolt, args.device)
    bench = replace(bench, baseline=args.baseline, baseline_name=args.baseline_name)

    print(HEADING)
    missed = False
    for name in args.only:
        rows = []
        for row in GROUPS[name](bench):
            missed |= not row.met
            rows.append(row)
            print(line_of(row), flush=True)
        if args.write and rows:
            publish(args.write, name, rows)
    sys.exit(missed)


if __name__ == "__main__":
    main()
