#!/usr/bin/env python3
"""Measure capsule against its targets, beside PyG in the same run; print a Markdown table.

Graphs are generated and imported into WORK, and reused if they are there. `--peer` names a Python that has torch,
torch_geometric and, for the CPU, pyg-lib; without it, the rows that need PyG are left out. Exits with 1 if a target is
missed.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from cell_targets import cells, lifted
from compile_targets import compile_time
from default_targets import defaults, leaks, rare
from gpu_targets import gpu
from harness import HERE, SAGE, Bench, Report, Row, capsules_of
from import_targets import csv, large_import, many
from job_targets import gat, headline, shortcuts
from loader_targets import frames, loader, stock, typed_loader, typed_stock
from method_targets import delayed, exact, methods, spills
from optimizer_targets import forecast, optimizers
from partition_targets import layouts, partitions
from payment_targets import time_scale
from publish import HEADING, line_of, publish
from rank_targets import ranks, shares
from recommend_targets import recommend, recommend_scale
from scale_targets import billion, growth, hundredth, large, small_graphs, tight
from sparse_targets import sparse
from speed_targets import ablation, accuracy, epoch_speed, larger_graph, micro, sampled
from task_targets import edge_features, gin, tasks
from time_targets import SETS, time
from transfer_targets import pretraining, shots
from typed_targets import typed, typed_scale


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
        typed,
        typed_scale,
        time,
        time_scale,
        recommend,
        recommend_scale,
        gat,
        sparse,
        exact,
        spills,
        delayed,
        methods,
        loader,
        stock,
        typed_loader,
        typed_stock,
        frames,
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
    usual = [name for name in GROUPS if name != "gpu"]
    parser.add_argument("--only", nargs="+", type=lambda name: name.replace("-", "_"), choices=GROUPS, default=usual)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--capsule", type=Path, default=HERE.parent / "build/release/bin/capsule")
    parser.add_argument("--baseline", type=Path, help="the command of another commit, to run the whole job beside")
    parser.add_argument("--baseline-package", type=Path, help="the folder that has that commit's capsule_gnn")
    parser.add_argument("--baseline-name", default="the baseline")
    parser.add_argument("--data", type=Path, help="the folder of real data sets")
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--graphbolt", type=Path, help="a Python that has DGL 2.3")
    parser.add_argument("--biggraph", type=Path, help="a Python that has PyTorch-BigGraph")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=(), help="of the group time, only these")
    parser.add_argument("--seeds", type=int, help="for the group time; default: 5")
    parser.add_argument("--scale", type=float, default=1, help="of the graphs of time_scale and recommend_scale")
    parser.add_argument("--write", type=Path, help="a folder of Markdown pages, whose marked tables are replaced")
    parser.add_argument("--allow-misses", action="store_true", help="exit with 1 only if a measurement fails")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bench = Bench(args.capsule.resolve(), args.work, args.data, args.peer, args.graphbolt, args.device)
    bench = replace(
        bench, baseline=args.baseline, baseline_package=args.baseline_package, baseline_name=args.baseline_name
    )
    bench = replace(bench, sets=args.sets, seeds=args.seeds, scale=args.scale, biggraph=args.biggraph)

    print(HEADING, flush=True)
    missed = False
    for name in args.only:
        rows = []
        for row in GROUPS[name](bench):
            missed |= not row.met
            rows.append(row)
            print(line_of(row), flush=True)
        if args.write and rows:
            publish(args.write, name, rows)
    sys.exit(missed and not args.allow_misses)


if __name__ == "__main__":
    main()
