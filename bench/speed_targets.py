"""The capsule method's speed: beside its peers, beside the machine's limits, and with each part turned off."""

from collections.abc import Iterator
from pathlib import Path

from harness import AS_PYG, HERE, MIB, WIDE, Bench, Report, Row, capsules_of, run_json
from method_targets import Race, exact_scores

TIMED = f"{WIDE} --epochs 1 --batches 40 --no-scores"
# 15% of the generated labels are drawn at random, so no model can expect more on `medium`.
CEILING = 0.85 + 0.15 / 47


def peak_of(report: Report) -> str:
    return f"peak RSS {report['peak_rss_bytes'] / MIB:,.0f} MiB"


def micro(bench: Bench) -> Iterator[Row]:
    found = bench.micro(f"--folder={bench.work}")
    for name, entry in found.items():
        unit = next(key for key in ("flops", "bytes_per_second", "items_per_second") if key in entry)
        shown = {"flops": "GFLOP/s", "bytes_per_second": "GB/s", "items_per_second": "G edges/s"}[unit]
        limit = entry.get("label")
        share = f": {entry[unit] / found[limit][unit]:.0%} of `{limit}`" if limit else ""
        yield Row(f"`{name}`", f"{entry[unit] / 1e9:.3g} {shown}{share}")


def epoch_speed(bench: Bench) -> Iterator[Row]:
    budget = "--memory 512MiB"
    store, imported = bench.imported(bench.generated("medium"), budget)
    ours = bench.train(store, f"{WIDE} {budget} --epochs 3 --precision float32")
    epoch, stall = ours["epoch_seconds"], ours["stall_seconds"]
    measured = f"{imported['seconds']:.0f} s and {ours['prepare_seconds']:.0f} s"
    yield Row("import, and plan", measured, "under 60 s together", imported["seconds"] + ours["prepare_seconds"] < 60)
    measured = f"{epoch:.1f} s, {peak_of(ours)}; {capsules_of(ours)}; test {ours['test']:.2%} after 3"
    inside = ours["peak_rss_bytes"] < 512 * MIB
    yield Row(f"an epoch with `{budget}`", measured, "inside the budget", inside, ("capsule, 512 MiB", epoch))
    measured = f"{stall / epoch:.1%}, with {ours['bytes_read_per_epoch'] / 1e9:.1f} GB read"
    yield Row("of which waiting for a batch", measured, "under 5%", stall < 0.05 * epoch)
    yield Row("exact scores of the validation and test nodes", f"{ours['evaluate_seconds']:.0f} s")
    step = run_json(bench.command.with_name("step_floor"), store, *budget.split())
    rate = max(
        entry["flops"]
        for entry in bench.micro("--benchmark_filter=^(blas|multiply/bias|outer_products/dense)").values()
    )
    ratio = step["seconds"] / (step["flops"] / rate)
    measured = f"{ratio:.2f}x: {step['flops'] / 1e12:.2f} TFLOP an epoch, at {rate / 1e9:.0f} GFLOP/s"
    yield Row("a step, over its dense products at the best rate", measured, "at most 1.3x", ratio <= 1.3)

    def graphbolt(cache: int, *flags: str) -> Report:
        return run_json(bench.graphbolt, HERE / "peer_graphbolt.py", store, "--cache", cache, *flags)

    peers, lean = [], []
    if bench.peer:
        peers.append(("PyG, in memory", bench.pyg(store, TIMED), 8))
        peers.append(("PyG, features mapped", bench.pyg(store, f"{TIMED} --mapped {512 * MIB}"), 12))
        lean.append(("PyG", bench.pyg(store, f"{TIMED} --batches 5 --lean --mapped {256 * MIB}")))
    if bench.graphbolt:
        peers.append(("GraphBolt, features mapped", graphbolt(512 * MIB), 12))
        lean.append(("GraphBolt", graphbolt(256 * MIB, "--batches=5", "--lean")))
    for name, peer, target in peers:
        seconds = peer["epoch_seconds"]
        measured = f"{seconds:.0f} s, {peak_of(peer)}: {seconds / epoch:.1f}x"
        yield Row(name, measured, f"at least {target}x", seconds >= target * epoch, (name, seconds))

    tight = bench.train(store, f"{WIDE} --memory 256MiB --epochs 3 --no-validate --precision float32")
    measured = f"{tight['epoch_seconds']:.1f} s; {capsules_of(tight)}; test {tight['test']:.2%} after 3"
    target_text = f"within 1 point of the labels' ceiling, {CEILING:.1%}"
    bar = ("capsule, 256 MiB", tight["epoch_seconds"])
    yield Row("an epoch with `--memory 256MiB`", measured, target_text, tight["test"] >= CEILING - 0.01, bar)
    if lean:
        name, leanest = min(lean, key=lambda peer: peer[1]["peak_rss_bytes"])
        share = tight["peak_rss_bytes"] / leanest["peak_rss_bytes"]
        measured = f"{peak_of(tight)}, and {name}'s {peak_of(leanest)}: {share:.0%}"
        yield Row("its memory, over the leanest peer's", measured, "at most 22%", share <= 0.22)


def accuracy(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("small"))
    flags = f"{WIDE} --epochs 3 --keep-best"
    budget = f"--device-memory {bench.holding(1 / 10, store, flags)}KiB"
    store, imported = bench.imported(bench.generated("small"))
    ours = Race(bench.train(store, f"{flags} {budget}"), bench.epochs())
    yield Row(f"small, `{budget}`", f"test {ours.report['test']:.2%} after 3 epochs; {capsules_of(ours.report)}")
    if not bench.peer:
        return
    peer = bench.pyg(store, f"{flags} --eval-fanout=-1,-1,-1")
    met = ours.report["test"] >= peer["test"] - 0.005
    yield Row("PyG, in memory", f"test {peer['test']:.2%}", "at most 0.5 point above", met)
    goal = peer["val"] - 0.01
    first = next(index for index, epoch in enumerate(peer["curve"]) if epoch["val"] >= goal)
    theirs = peer["load_seconds"] + sum(epoch["seconds"] for epoch in peer["curve"][: first + 1])
    reached = ours.reaches(goal, exact_scores(bench, store, f"{WIDE} {budget}"))
    measured = f"{imported['seconds'] + reached[0]:.0f} s" if reached else "never"
    yield Row(f"to a validation score of {goal:.1%}, with import and plan", f"{measured}; PyG {theirs:.0f} s")


def epoch_of(bench: Bench, store: Path, flags: str) -> Report:
    return bench.train(store, f"{WIDE} --epochs 3 --no-validate {flags}")


def ablation(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("medium", 0.25))
    budget = "--memory 192MiB"
    for name, flags in [
        ("capsule", budget),
        ("no pre-aggregation", f"{budget} --no-preaggregate"),
        ("no pruning: all fits", "--memory 4GiB"),
        ("random order", f"{budget} --order random"),
        ("no differences", f"{budget} --no-differences"),
        ("no overlap", f"{budget} --no-overlap"),
    ]:
        report = epoch_of(bench, store, flags)
        epoch, read = report["epoch_seconds"], report["bytes_read_per_epoch"] / 1e9
        yield Row(
            f"{name}: `{flags}`", f"{epoch:.1f} s, {read:.2f} GB read, test {report['test']:.2%}", bar=(name, epoch)
        )


def sampled(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("medium"))
    ours = bench.train(store, f"{WIDE} --epochs 1 --no-validate --no-preaggregate --memory 8GiB {AS_PYG}")
    epoch = ours["epoch_seconds"]
    yield Row("medium, `--no-preaggregate`, all fitting", f"{epoch:.1f} s; kept_mass {ours['kept_mass']:.2f}")
    if bench.peer:
        peer = bench.pyg(store, TIMED)["epoch_seconds"]
        yield Row("PyG, in memory", f"{peer:.0f} s: {peer / epoch:.1f}x", "at least 4x", peer >= 4 * epoch)


def larger_graph(bench: Bench) -> Iterator[Row]:
    each = []
    for shape, scale in [("medium", 1), ("large", 0.5)]:
        store, imported = bench.imported(bench.generated(shape, scale), "--memory 1GiB")
        report = epoch_of(bench, store, "--memory 1GiB")
        each.append(report["epoch_seconds"] / imported["train"])
        what = f"{shape} x {scale:g}, {imported['store_bytes'] / 1e9:.1f} GB, `--memory 1GiB`"
        measured = (
            f"{1e6 * each[-1]:.0f} µs a training node, after {report['prepare_seconds']:.0f} s to plan; "
            f"{peak_of(report)}; {capsules_of(report)}"
        )
        yield Row(what, measured, "inside the budget", report["peak_rss_bytes"] < 1024 * MIB)
    yield Row("the second over the first", f"{each[1] / each[0]:.2f}x", "at most 1.5x", each[1] <= 1.5 * each[0])
