"""The networks on cells: batches of clusters against the whole lifted graph, and a large graph in a small budget."""

import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import MIB, Bench, Report, Row

NETWORKS = ["unignn", "scn", "cwn"]


def at_better_rate(
    bench: Bench, store: Path, flags: str, rates: tuple[float, float], seeds: int
) -> tuple[float, float]:
    """The mean test accuracy at the rate that validates better, and the peak device memory in MiB."""

    def runs_at(rate: float) -> list[Report]:
        out = [Path("--out"), bench.work / f"rate-{rate}"]
        own = f"{flags} --lr {rate} --threads 1 --device {bench.device}"
        return [bench.capsule("train", store, *out, flags=f"{own} --seed {seed}") for seed in range(seeds)]

    with ThreadPoolExecutor() as pool:
        best = max(pool.map(runs_at, rates), key=lambda runs: sum(run["val"] for run in runs))
    return statistics.mean(100 * run["test"] for run in best), max(run["peak_device_bytes"] for run in best) / MIB


def cells(bench: Bench) -> Iterator[Row]:
    savings = []
    for name, seeds in [("cora", 5), ("amazon_photo", 1)] if bench.data else []:
        assert bench.data
        store, _ = bench.imported(bench.data / f"{name}/{name}.npz")
        for network in NETWORKS:
            flags = f"--model {network} --hidden 32 --keep-best --batch-size 100000"
            before, held = at_better_rate(bench, store, f"{flags} --epochs 100", (0.01, 0.003), seeds)
            batched = f"{flags} --epochs 40 --capsules 12 --partitioner metis"
            after, holds = at_better_rate(bench, store, batched, (0.003, 0.001), seeds)
            savings.append(1 - holds / held)
            measured = f"{before:.1f}% in {held:.0f} MiB, then {after:.1f}% in {holds:.1f} MiB"
            yield Row(
                f"{name}, {network}, {seeds} seed{'s' * (seeds > 1)}", measured, "within 2 points", after >= before - 2
            )
    if savings:
        saved = statistics.mean(savings)
        yield Row("peak device memory, down by a mean of", f"{saved:.1%}", "at least 85%", saved >= 0.85)


def lifted(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("medium"))
    for network in NETWORKS:
        report = bench.train(store, f"--model {network} --hidden 32 --lr 0.001 --memory 1GiB --epochs 1 --no-validate")
        peak = report["peak_rss_bytes"] / MIB
        epoch = f"{report['epoch_seconds']:.0f} s for {report['capsules']} steps"
        measured = f"peak RSS {peak:.0f} MiB; {epoch}; test {report['test']:.1%}"
        yield Row(f"medium, {network}, `--memory 1GiB`, 1 epoch", measured, "inside the budget", peak < 1024)
