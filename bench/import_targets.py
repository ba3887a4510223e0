"""The targets for importing: many bytes, many nodes, and text."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import MIB, SAGE, Bench, Row, discard


def copy_seconds(folder: Path, copy: Path) -> float:
    """Of all its files, around the page cache and until they are on the disk."""
    began = time.monotonic()
    for file in folder.iterdir():
        direct = ["bs=8M", "iflag=direct", "oflag=direct", "conv=fsync", "status=none"]
        subprocess.run(["dd", f"if={file}", f"of={copy}", *direct], check=True)
    seconds = time.monotonic() - began
    copy.unlink()
    return seconds


def large_import(bench: Bench) -> Iterator[Row]:
    """Times are medians of three rounds, each of which runs all that is compared."""
    folders = [bench.generated("medium"), bench.generated("large", 0.5)]
    sizes = [sum(file.stat().st_size for file in folder.iterdir()) for folder in folders]
    rounds, peak = [], 0
    for _ in range(3):
        times = [copy_seconds(folders[1], bench.work / "copy")]
        for folder in folders:
            store, report = bench.imported(folder, "--memory 512MiB")
            discard(store)
            times.append(report["seconds"])
            peak = max(peak, report["peak_rss_bytes"] / MIB)
        rounds.append(times)
    copy, medium_seconds, seconds = (statistics.median(times) for times in zip(*rounds, strict=True))
    what = f"import large x 0.5 ({sizes[1] / 1e9:.1f} GB), `--memory 512MiB`"
    yield Row(what, f"{seconds:.1f} s, peak RSS {peak:.0f} MiB", "under 512 MiB", peak < 512)
    yield Row("against copying its files", f"{copy:.1f} s: {seconds / copy:.2f}x", "at most 4x", seconds <= 4 * copy)
    ratio = seconds / sizes[1] / (medium_seconds / sizes[0])
    yield Row(
        "its time a byte against medium's", f"{medium_seconds:.1f} s: {ratio:.2f}x", "at most 1.25x", ratio <= 1.25
    )


def many(bench: Bench) -> Iterator[Row]:
    store, imported = bench.imported(bench.generated("many"), "--memory 2GiB")
    flags = f"{SAGE} --hidden 256 --epochs 1 --memory 2GiB"
    planned = bench.capsule("plan", store, flags=flags)
    trained = bench.train(store, flags)
    discard(store)
    for verb, report, key in [
        ("import", imported, "seconds"),
        ("plan", planned, "prepare_seconds"),
        ("train an epoch", trained, "epoch_seconds"),
    ]:
        peak = report["peak_rss_bytes"] / MIB
        yield Row(f"111M nodes, {verb}", f"{report[key]:.1f} s, peak RSS {peak:.0f} MiB", "under 2048 MiB", peak < 2048)


def csv(bench: Bench) -> Iterator[Row]:
    """The whole import is timed, sorting and writing included."""
    table, store = bench.work / "edges.csv", bench.work / "edges.store"
    if not table.exists():
        edges = np.load(bench.generated("medium") / "edge_index.npy", mmap_mode="r")
        with table.open("w") as out:
            out.write("source,target\n")
            for begin in range(0, edges.shape[1], MIB):
                out.writelines(map("{},{}\n".format, *edges[:, begin : begin + MIB].tolist()))
    size = table.stat().st_size / 1e6
    for threads in [1, 2]:
        flags = f"--force --memory 512MiB --threads {threads}"
        seconds = statistics.median(bench.capsule("import", table, store, flags=flags)["seconds"] for _ in range(3))
        rate = size / seconds / threads
        measured = f"{seconds:.1f} s: {rate:.0f} MB/s a thread"
        yield Row(
            f"medium's edges as CSV ({size:.0f} MB), `--threads {threads}`", measured, "at least 150", rate >= 150
        )
    discard(store)
