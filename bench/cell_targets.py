"""The networks on cells: batches of clusters against the whole lifted graph, and a large graph in a small budget."""

import statistics
from collections.abc import Iterator

from harness import MIB, Bench, Row

NETWORKS = ["unignn", "scn", "cwn"]


def cells(bench: Bench) -> Iterator[Row]:
    savings = []
    for name, seeds in [("cora", 5), ("amazon_photo", 1)] if bench.data else []:
        assert bench.data
        store, _ = bench.imported(bench.data / f"{name}/{name}.npz")
        for network in NETWORKS:
            flags = f"--model {network} --hidden 32 --lr 0.01 --keep-best --batch-size 100000"
            whole, cut = (
                [bench.train(store, f"{flags} {more} --seed {seed}") for seed in range(seeds)]
                for more in ("--epochs 100", "--epochs 30 --capsules 16")
            )
            before, after = (statistics.mean(100 * run["test"] for run in runs) for runs in (whole, cut))
            held, holds = (max(run["peak_device_bytes"] for run in runs) / MIB for runs in (whole, cut))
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
        report = bench.train(store, f"--model {network} --hidden 32 --memory 1GiB --epochs 1 --no-validate")
        peak = report["peak_rss_bytes"] / MIB
        measured = f"peak RSS {peak:.0f} MiB; {report['epoch_seconds']:.0f} s for {report['capsules']} steps; test {report['test']:.1%}"
        yield Row(f"medium, {network}, `--memory 1GiB`, 1 epoch", measured, "inside the budget", peak < 1024)
