"""The Python package beside PyG's and DGL's own loaders. Both peers must be able to import capsule_gnn."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import HERE, MIB, Bench, Report, Row, discard, run_json

SCRIPT = HERE / "peer_loaders.py"
TYPED_SCRIPT = HERE / "peer_typed_loaders.py"


def plan_of(report: Report) -> str:
    return f"{report['num_capsules']} capsules, kept_mass {report['kept_mass']:.2f}"


def rate_of(report: Report) -> str:
    return f"{report['edges_per_second'] / 1e6:.1f} M edges/s, {report['edges_per_batch']:,.0f} a batch"


def loader(bench: Bench) -> Iterator[Row]:
    if bench.peer is None:
        return
    store, _ = bench.imported(bench.generated("medium"))
    timed = [bench.peer, SCRIPT, "time", store, "--fanout", 10, 10, 10]
    ours = run_json(*timed, "--ours", json.dumps({"memory": "512MiB"}))
    measured = f"{rate_of(ours)}; {plan_of(ours)}, planned in {ours['prepare_seconds']:.0f} s"
    yield Row('medium, an epoch of the loader alone, `memory="512MiB"`', measured)
    growth = ours["planning_growth"] / MIB, ours["growth"] / MIB
    measured = f"{growth[0]:.0f} MiB while planning; {growth[1]:.0f} MiB beside the batch in hand"
    yield Row("its growth in RSS", measured, "under 512 MiB", max(growth) < 512)
    for workers in (0, len(os.sched_getaffinity(0))):
        peer = run_json(*timed, "--batches", 40, "--workers", workers)
        ratio = ours["edges_per_second"] / peer["edges_per_second"]
        yield Row(f"PyG in memory, `num_workers={workers}`", f"{rate_of(peer)}: {ratio:.1f}x", "2.5x", ratio >= 2.5)


def stock(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    store, _ = bench.imported(bench.data / "facebook")
    for name, python in [("PyG", bench.peer), ("DGL", bench.graphbolt)]:
        if python is None:
            continue
        own = 0.0
        for keywords in [None, {"capsules": 4}, {"memory": "128MiB"}]:
            ours = ["--ours", json.dumps(keywords)] if keywords else []
            runs = [run_json(python, SCRIPT, name.lower(), store, "--seed", seed, *ours) for seed in range(3)]
            score = 100 * statistics.mean(run["test"] for run in runs)
            if keywords is None:
                own = score
                yield Row(f"facebook, GraphSAGE, {name}'s own loader", f"{score:.2f}%")
                continue
            ((key, value),) = keywords.items()
            measured = f"{score:.2f}% ({plan_of(runs[0])})"
            yield Row(f"the same with ours, `{key}={json.dumps(value)}`", measured, "within 1 point", score >= own - 1)


def prepared(bench: Bench, name: str, source: Path) -> Path:
    folder = bench.work / "loaders" / name
    run_json(bench.peer, TYPED_SCRIPT, "prepare", folder, "--source", source)
    return folder


def typed_loader(bench: Bench) -> Iterator[Row]:
    if bench.peer is None:
        return
    source = bench.work / "payments-0.2"
    subprocess.run([bench.peer, HERE / "make_payments.py", source, "--scale=0.2"], check=True)
    timed = [bench.peer, TYPED_SCRIPT, "time", prepared(bench, "payments", source)]
    for strategy in ("uniform", "last"):
        peers = {
            workers: run_json(*timed, "--strategy", strategy, "--batches", 60, "--workers", workers)
            for workers in (0, len(os.sched_getaffinity(0)))
        }
        memory = peers[0]["growth"] // 10
        ours = run_json(*timed, "--strategy", strategy, "--ours", json.dumps({"memory": memory}))
        measured = f"{rate_of(ours)}; {ours['num_capsules']} capsules, ready in {ours['prepare_seconds']:.0f} s"
        yield Row(f'an epoch of the loader alone, `temporal_strategy="{strategy}"`', measured)
        measured = f"{ours['growth'] / MIB:.0f} MiB beside the batch in hand; PyG's {peers[0]['growth'] / MIB:,.0f} MiB"
        yield Row("its growth in RSS", measured, "a tenth", ours["growth"] <= memory)
        for workers, peer in peers.items():
            ratio = ours["edges_per_second"] / peer["edges_per_second"]
            yield Row(f"PyG in memory, `num_workers={workers}`", f"{rate_of(peer)}: {ratio:.1f}x", "3x", ratio >= 3)


def typed_stock(bench: Bench) -> Iterator[Row]:
    if bench.peer is None or bench.data is None:
        return
    for name, what, seeds, bound in [("f1", "driver-dnf, AUC", 5, 0.01), ("gowalla", "LightGCN, recall@20", 1, 0.005)]:
        example = [bench.peer, TYPED_SCRIPT, "example", prepared(bench, name, bench.data / name)]
        own, ours = (
            [run_json(*example, "--seed", seed, *flags) for seed in range(seeds)]
            for flags in ([], ["--ours", json.dumps({"capsules": 4})])
        )
        means = [statistics.mean(run["test"] for run in runs) for runs in (own, ours)]
        yield Row(f"{name}, {what}, {seeds} seed{'s' * (seeds > 1)}, PyG's own loader", f"{means[0]:.4f}")
        measured = f"{means[1]:.4f} ({ours[0]['num_capsules']} capsules)"
        yield Row("the same with ours, `capsules=4`", measured, f"within {bound}", means[1] >= means[0] - bound)


def frames(bench: Bench) -> Iterator[Row]:
    if bench.peer is None:
        return
    for ids in ("numbers", "texts"):
        job = [bench.peer, HERE / "peer_frames.py", bench.work / "frame.store", "--ids", ids]
        ours = run_json(*job)
        discard(bench.work / "frame.store")
        yield Row(f"`create` from a pandas frame of 20M edges, with {ids} for ids", f"{ours['seconds']:.1f} s")
        if bench.baseline_package:
            old = run_json("env", f"PYTHONPATH={bench.baseline_package}", *job)
            ratio = old["seconds"] / ours["seconds"]
            discard(bench.work / "frame.store")
            assert old["edges"] == ours["edges"]
            yield Row(f"the same in {bench.baseline_name}", f"{old['seconds']:.1f} s: {ratio:.1f}x", "3x", ratio >= 3)
