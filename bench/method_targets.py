"""The targets of the full-graph methods, and the table by which a method is chosen."""

import itertools
import mmap
import os
import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import MIB, Bench, Report, Row

WIDE_SAGE = "--model sage --layers 3 --hidden 256"


def moved_bytes(report: Report) -> tuple[int, int]:
    """Read and written, in an epoch."""
    read = report["bytes_read_per_epoch"] + report["spill_bytes_read_per_epoch"]
    return read, report["spill_bytes_written_per_epoch"]


def disk_rates(folder: Path, size: int = 4096 * MIB) -> tuple[float, float]:
    """Bytes a second, read and written in sequence past the page cache."""
    path = folder / "probe"
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    path.unlink()
    with mmap.mmap(-1, 16 * MIB) as pages:
        pages.write(os.urandom(len(pages)))
        seconds = []
        for transfer in (os.pwritev, os.preadv):
            began = time.perf_counter()
            for offset in range(0, size, len(pages)):
                transfer(file, [pages], offset)
            seconds.append(time.perf_counter() - began)
    os.close(file)
    return size / seconds[1], size / seconds[0]


def exact(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("small"))
    flags = "--model gcn --layers 3 --hidden 256 --epochs 7"
    epoch = bench.train(store, f"{flags} --method exact")["epoch_seconds"]
    yield Row("small, exact GCN, all fitting, an epoch", f"{epoch:.2f} s")
    if bench.peer:
        peer = bench.pyg(store, flags)["epoch_seconds"]
        yield Row("the same in PyG", f"{peer:.2f} s: {peer / epoch:.1f}x", "at least 3x", peer >= 3 * epoch)


def spills(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("medium"))
    flags = f"{WIDE_SAGE} --memory 1GiB --no-validate --checkpoint-seconds 1e9"
    read_rate, write_rate = disk_rates(bench.work)

    def run(method: str) -> tuple[Report, Row]:
        report = bench.train(store, f"{flags} --method {method} --epochs 1")
        read, written = moved_bytes(report)
        peak = report["peak_rss_bytes"] / MIB
        measured = (
            f"{report['epoch_seconds']:.1f} s, {read / 1e9:.1f} GB read, {written / 1e9:.1f} GB written, "
            f"{report['capsules']} parts, {report['prepare_seconds']:.0f} s to prepare, peak RSS {peak:.0f} MiB"
        )
        return report, Row(f"medium, `--method {method}`, an epoch", measured, "under 1 GiB", peak < 1024)

    chosen, row = run("exact")
    yield row
    epoch, (read, written) = chosen["epoch_seconds"], moved_bytes(chosen)
    yield Row("bytes that it moves", f"{(read + written) / 1e9:.1f} GB", "at most 60 GB", read + written <= 60e9)
    compute, transfer = epoch - chosen["stall_seconds"], read / read_rate + written / write_rate
    ratio = epoch / max(compute, transfer)
    measured = (
        f"{compute:.1f} s and {transfer:.1f} s (at {read_rate / 1e9:.1f} and {write_rate / 1e9:.1f} GB/s): {ratio:.2f}x"
    )
    yield Row("its compute and its I/O; the epoch over the larger", measured, "at most 1.5x", ratio <= 1.5)
    fixed = []
    for placement in ("disk", "recompute"):  # Beside this budget, `device` and `ram` are all but `disk`.
        report, row = run(f"exact --placement {placement}")
        fixed.append(report["epoch_seconds"])
        yield row
    yield Row(
        "the planner's over the best of those", f"{epoch / min(fixed):.2f}x", "at most 1.1x", epoch <= 1.1 * min(fixed)
    )
    yield run("delayed")[1]


def delayed(bench: Bench) -> Iterator[Row]:
    # A delayed run's rate must fall for it to settle.
    sage = "--model sage --layers 3 --epochs 120"
    steady, falling = f"{sage} --lr 0.01", f"{sage} --schedule cosine"
    citations = "--model gcn --layers 2 --lr 0.01 --weight-decay 5e-4 --epochs 100"
    cases = [(bench.generated("small"), "", steady, f"{falling} --lr 0.004", 3)]
    if bench.data:
        photo = bench.data / "amazon_photo/amazon_photo.npz"
        cases.append((photo, "", steady, f"{falling} --lr 0.001 --mix 4", 3))
        cases.append((photo, "--normalize standard", steady, f"{falling} --lr 0.001", 3))
        cases += [(bench.data / f"{name}/{name}.npz", "", citations, citations, 20) for name in ("cora", "citeseer")]

    def mean_test(store: Path, flags: str, seeds: int) -> float:
        runs = [bench.train(store, f"{flags} --hidden 64 --keep-best --seed {seed}") for seed in range(seeds)]
        return 100 * statistics.mean(float(run["test"]) for run in runs)

    for source, import_flags, exact_flags, delayed_flags, seeds in cases:
        store, _ = bench.imported(source, import_flags)
        whole = mean_test(store, f"{exact_flags} --method exact", seeds)
        late = mean_test(store, f"{delayed_flags} --method delayed --capsules 8", seeds)
        what = f"{store.stem}{import_flags and f' with `{import_flags}`'}, {seeds} seeds: in memory, then delayed"
        yield Row(what, f"{whole:.2f}%, {late:.2f}%", "at most 0.5 point below", late >= whole - 0.5)


@dataclass(frozen=True)
class Race:
    report: Report
    epochs: list[Report]

    def reaches(self, accuracy: float, scores: Iterable[float]) -> tuple[float, float] | None:
        """The seconds, with preparation, and the bytes read, until an epoch's score first gives it."""
        seconds, read = self.report["prepare_seconds"], 0
        for epoch, score in zip(self.epochs, scores, strict=False):
            seconds += epoch["seconds"]
            read += epoch["bytes_read"] + epoch["spill_bytes_read"]
            if score >= accuracy:
                return seconds, read
        return None


def exact_scores(bench: Bench, store: Path, flags: str) -> Iterator[float]:
    """Of the validation nodes, after each epoch. A method that samples gives only estimates as it goes."""
    yield bench.train(store, f"{flags} --no-validate --epochs 1")["val"]
    for epochs in itertools.count(2):
        yield bench.train(store, f"{flags} --no-validate --epochs {epochs} --resume")["val"]


def methods(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("small"))
    flags = f"{WIDE_SAGE} --memory 192MiB --method"
    races, arrivals = {}, {}
    for method, epochs in [("exact", 60), ("delayed", 12), ("cluster", 30), ("capsule", 4)]:
        report = bench.train(store, f"{flags} {method} --keep-best --epochs {epochs}")
        races[method] = Race(report, bench.epochs())
    goal = races["exact"].report["val"] - 0.005
    for method, race in races.items():
        samples = method in ("cluster", "capsule")
        scores = exact_scores(bench, store, f"{flags} {method}") if samples else (epoch["val"] for epoch in race.epochs)
        reached = arrivals[method] = race.reaches(goal, scores)
        way = f"{reached[0]:.0f} s and {reached[1] / 1e9:.1f} GB read" if reached else "never"
        report = race.report
        measured = (
            f"test {report['test']:.2%} after {len(race.epochs)} epochs of {report['epoch_seconds']:.1f} s; "
            f"validation {goal:.2%}: {way}; peak RSS {report['peak_rss_bytes'] / MIB:.0f} MiB"
        )
        yield Row(
            f"small, `--memory 192MiB --method {method}`",
            measured,
            "under 192 MiB",
            report["peak_rss_bytes"] < 192 * MIB,
        )
    late, whole = arrivals["delayed"], arrivals["exact"]
    share = late[0] / whole[0] if late and whole else float("inf")
    yield Row("delayed's time over exact's", f"{share:.0%}", "at most 27%", share <= 0.27)
