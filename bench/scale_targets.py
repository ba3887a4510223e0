"""The targets of scale: budgets far smaller than the graph, and what ten times the input costs."""

import os
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from harness import MIB, SAGE, WIDE, Bench, Report, Row, capsules_of, discard, phases_of, run_json

NARROW = "--model sage --layers 2 --hidden 64 --fanout 10,10"
GIN = "--model gin --layers 2 --hidden 32"


@dataclass(frozen=True)
class Command:
    report: Report
    seconds: float
    disk: int  # The most that the store, its cache and the command's own files took together.


Commands = dict[str, Command]  # By verb.


def used_bytes(folder: Path) -> int:
    about = os.statvfs(folder)
    return (about.f_blocks - about.f_bfree) * about.f_frsize


def watched(bench: Bench, store: Path, *words: object) -> Command:
    """Scratch files have no names, so it is the whole file system that is watched."""
    os.sync()  # Some file systems count a file only once it is written out.
    kept = sum(file.stat().st_blocks * 512 for folder in (store, Path(f"{store}.cache")) for file in folder.rglob("*"))
    before = peak = used_bytes(bench.work)
    began = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run_json, bench.command, *words, "--json")
        while not wait([running], timeout=0.01).done:
            peak = max(peak, used_bytes(bench.work))
    seconds = time.perf_counter() - began
    return Command(running.result(), seconds, kept + max(peak, used_bytes(bench.work)) - before)


def run_commands(
    bench: Bench, arrays: Path, flags: str, mebibytes: int, verbs: Sequence[str], keep_arrays: bool = False
) -> Commands:
    """Imports the arrays, runs the `verbs` on the store, and leaves nothing behind."""
    store, run, out = (bench.work / name for name in ("scale.store", "scale.run", "scale.csv"))
    budget = f"--memory {mebibytes}MiB"
    words = {
        "plan": [store, *bench.on_device(f"{flags} {budget}")],
        "train": [store, "--out", run, *bench.on_device(f"{flags} {budget}")],
        "predict": [run, "--out", out, *bench.on_device(budget)],
    }

    def clear() -> None:
        discard(store)
        shutil.rmtree(run, ignore_errors=True)
        out.unlink(missing_ok=True)

    clear()
    try:
        commands = {"import": watched(bench, store, "import", arrays, store, "--undirected", *budget.split())}
        if not keep_arrays:
            shutil.rmtree(arrays)
        return commands | {verb: watched(bench, store, verb, *words[verb]) for verb in verbs}
    finally:
        clear()


def phases(commands: Commands) -> dict[str, float]:
    return phases_of(*(command.report for command in commands.values()))


def whole(commands: Commands) -> float:
    return sum(command.seconds for command in commands.values())


def store_bytes(commands: Commands) -> int:
    return int(commands["import"].report["store_bytes"])


def size_of(count: float) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def peak_rss(commands: Commands, mebibytes: int) -> Row:
    peaks = [command.report["peak_rss_bytes"] / MIB for command in commands.values()]
    measured = ", ".join(f"{peak:.0f}" for peak in peaks) + " MiB"
    return Row(f"peak RSS of {', '.join(commands)}", measured, f"under {mebibytes}", max(peaks) < mebibytes)


def peak_disk(commands: Commands, most: float | None = None) -> Row:
    store = store_bytes(commands)
    beside = [max(command.disk - store, 0) for command in commands.values()]
    what = f"peak disk of {', '.join(commands)}, beside the store's {size_of(store)}"
    measured = f"{', '.join(map(size_of, beside))}: {max(beside) / store:.1f}x the store"
    return Row(what, measured, f"at most {most:g}x", max(beside) <= most * store) if most else Row(what, measured)


def accuracies(ours: Commands, roomy: Commands, budget: str, points: float | None = None) -> Row:
    test, other = (commands["train"].report["test"] for commands in (ours, roomy))
    measured = f"{test:.2%}; in {budget} {other:.2%}"
    if points is None:
        return Row("test accuracy", measured)
    return Row("test accuracy", measured, f"within {points:g} point", test >= other - points / 100)


def tight(bench: Bench) -> Iterator[Row]:
    arrays, flags = bench.generated("medium"), f"{WIDE} --epochs 1"
    roomy = run_commands(bench, arrays, flags, 512, ["train"], keep_arrays=True)
    ours = run_commands(bench, arrays, flags, 64, ["train"])

    def beside(seconds: float, other: float) -> str:
        return f"{seconds:.1f} s; in 512 MiB {other:.1f} s: {seconds / other:.2f}x"

    for phase, seconds in phases(ours).items():
        yield Row(phase, beside(seconds, phases(roomy)[phase]))
    yield Row("from import to scores", beside(whole(ours), whole(roomy)), "at most 2x", whole(ours) <= 2 * whole(roomy))
    yield peak_disk(ours, 4)
    yield peak_rss(ours, 64)
    yield accuracies(ours, roomy, "512 MiB")


def billion(bench: Bench) -> Iterator[Row]:
    medium, ours = (
        run_commands(bench, bench.generated(shape), f"{NARROW} --epochs 1", 512, ["train", "predict"])
        for shape in ("medium", "billion")
    )
    imported = ours["import"].report
    edges, medium_edges = imported["edges"], medium["import"].report["edges"]
    yield Row("the store", f"{imported['nodes']:,} nodes, {edges:,} edges", "a billion edges", edges >= 10**9)

    # Scores that reach most of a graph leave every node's output for the predictions, so work moves between the two.
    def with_both(times: dict[str, float]) -> dict[str, float]:
        return times | {"those two together": times["exact scores"] + times["predictions for all nodes"]}

    for phase, seconds in with_both(phases(ours)).items():
        each, other = 1e9 * seconds / edges, 1e9 * with_both(phases(medium))[phase] / medium_edges
        measured = f"{seconds:.0f} s: {each:.1f} ns an edge, {each / other:.2f}x medium's {other:.1f}"
        yield Row(phase, measured, "at most 2x", each <= 2 * other)
    yield Row("the whole job", f"{whole(ours):.0f} s; test accuracy {ours['train'].report['test']:.2%}")
    yield peak_rss(ours, 512)
    yield peak_disk(ours)


def large(bench: Bench) -> Iterator[Row]:
    arrays, flags = bench.generated("large", 0.5), f"{WIDE} --epochs 1"
    roomy = run_commands(bench, arrays, flags, 1024, ["train"], keep_arrays=True)
    ours = run_commands(bench, arrays, flags, 128, ["train", "predict"])
    for phase, seconds in phases(ours).items():
        other = phases(roomy).get(phase)
        yield Row(phase, f"{seconds:.0f} s" + ("" if other is None else f"; in 1 GiB {other:.0f} s"))
    yield Row("the whole job", f"{whole(ours):.0f} s; {capsules_of(ours['train'].report)}")
    yield peak_rss(ours, 128)
    yield peak_disk(ours)
    yield accuracies(ours, roomy, "1 GiB", 1)


def growth(bench: Bench) -> Iterator[Row]:
    def run(model: str, shape: str, scale: float, **widths: int) -> Commands:
        arrays = bench.generated(shape, scale, **widths)
        return run_commands(bench, arrays, f"{model} --epochs 1", 64, ["plan", "train", "predict"])

    def compare(what: str, once: Commands, tenfold: Commands) -> Iterator[Row]:
        for verb, after in tenfold.items():
            before = once[verb]
            slower, larger = after.seconds / before.seconds, after.disk / before.disk
            measured = (
                f"{before.seconds:.2f} s, then {after.seconds:.2f} s: {slower:.1f}x; "
                f"disk {size_of(before.disk)}, then {size_of(after.disk)}: {larger:.1f}x"
            )
            yield Row(f"10x the {what}: {verb}", measured, "at most 15x each", max(slower, larger) <= 15)

    once = run(NARROW, "medium", 0.05)
    yield from compare("nodes and edges", once, run(NARROW, "medium", 0.5))
    yield from compare("features", once, run(NARROW, "medium", 0.05, features=1000))
    yield from compare("classes", once, run(NARROW, "medium", 0.05, classes=470))
    yield from compare("small graphs", run(GIN, "rings", 1), run(GIN, "rings", 10))


def small_graphs(bench: Bench) -> Iterator[Row]:
    arrays, flags = bench.generated("rings"), f"{GIN} --epochs 3"
    roomy = run_commands(bench, arrays, flags, 1024, ["train"], keep_arrays=True)
    ours = run_commands(bench, arrays, flags, 64, ["train"])
    trained, store = ours["train"].report, store_bytes(ours)
    read = trained["bytes_read_per_epoch"]
    measured = f"{size_of(read)}: {read / store:.2f}x the store's {size_of(store)}"
    yield Row("an epoch's reads", measured, "at most 1.5x", read <= 1.5 * store)
    yield Row("its time", f"{trained['epoch_seconds']:.2f} s; in memory {roomy['train'].report['epoch_seconds']:.2f} s")
    yield peak_rss(ours, 64)
    yield accuracies(ours, roomy, "memory", 0.3)


def hundredth(bench: Bench) -> Iterator[Row]:
    graphs = [("small", bench.generated("small"), 3)]
    if bench.data:
        graphs.append(("amazon_photo", bench.data / "amazon_photo/amazon_photo.npz", 20))
        graphs.append(("facebook", bench.data / "facebook", 5))
    for name, source, epochs in graphs:
        store, imported = bench.imported(source)
        flags = f"{SAGE} --hidden 64 --epochs {epochs} --allow-heavy-pruning"
        budget = f"--device-memory {bench.holding(1 / 100, store, flags)}KiB"
        roomy, cut = ([bench.train(store, f"{flags} {of} --seed {seed}") for seed in range(3)] for of in ("", budget))
        discard(store)
        best, score = (statistics.mean(report["test"] for report in reports) for reports in (roomy, cut))
        share = cut[0]["capsule_nodes"] / imported["nodes"]
        what = f"{name}, {epochs} epochs, `{budget}`"
        measured = f"{score:.2%}; in memory {best:.2%}; {capsules_of(cut[0])}; {share:.1%} of the nodes in each"
        if name == "small":
            yield Row(what, measured, "within 1 point, in 1% of the nodes", score >= best - 0.01 and share < 0.0105)
        else:
            yield Row(what, measured)
