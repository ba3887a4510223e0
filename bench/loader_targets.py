"""The Python loaders beside PyG's and DGL's own. Both peers must be able to import capsule_gnn."""

import json
import os
import statistics
from collections.abc import Iterator

from harness import HERE, MIB, Bench, Report, Row, run_json

SCRIPT = HERE / "peer_loaders.py"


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
