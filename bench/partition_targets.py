"""The targets of the partitioners, of update and reorder, and of the layouts of edges."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import MIB, Bench, Report, Row
from make_graph import SHAPES, write_graph

BUDGET = "--memory 512MiB"


def cut_of(report: Report) -> str:
    return f"cut {report['edge_cut']:.3f}, balance {report['balance']:.2f}, {report['seconds']:.3g} s"


def beside_metis(bench: Bench, store: Path) -> tuple[Row, Report, Report]:
    metis = bench.capsule("partition", store, flags="--parts 32 --partitioner metis --memory 16GiB")
    ours = bench.capsule("partition", store, flags=f"--parts 32 {BUDGET}")
    ratio = ours["edge_cut"] / metis["edge_cut"]
    measured = f"{cut_of(ours)}; METIS {cut_of(metis)}: {ratio:.2f}x"
    return (
        Row(f"{re.split('[-_]', store.stem)[0]}, 32 parts", measured, "cut at most 1.15x", ratio <= 1.15),
        ours,
        metis,
    )


def real_graphs(bench: Bench) -> Iterator[Row]:
    if bench.data:
        for name in ("facebook/facebook_edges.csv", "pubmed/pubmed_nofeatures.npz"):
            yield beside_metis(bench, bench.imported(bench.data / name)[0])[0]


def embedpart(bench: Bench, store: Path, metis: Report) -> Iterator[Row]:
    embeddings = bench.work / "embeddings.npy"
    trained = bench.train(store, "--layers 2 --hidden 64 --fanout 25,10 --epochs 2 --no-validate")
    predicted = bench.capsule("predict", bench.work / "run", Path("--out"), embeddings)
    flags = f"--parts 32 --partitioner embedpart --embeddings {embeddings} --out {bench.work / 'parts.npy'} {BUDGET}"
    report = bench.capsule("partition", store, flags=flags)
    embeddings.unlink()
    ratio = metis["seconds"] / report["seconds"]
    total = trained["prepare_seconds"] + 2 * trained["epoch_seconds"] + predicted["seconds"] + report["seconds"]
    measured = f"{cut_of(report)}: {ratio:.0f}x faster than METIS; {total:.0f} s with two epochs and the embeddings"
    yield Row("EmbedPart", measured, "at least 50x", ratio >= 50)


def updating(bench: Bench, source: Path) -> Iterator[Row]:
    """The last hundredth of the edges comes later."""
    edges, early, late = (
        np.load(source / "edge_index.npy", mmap_mode="r"),
        bench.work / "early",
        bench.work / "late.npy",
    )
    shutil.rmtree(early, ignore_errors=True)
    early.mkdir()
    for path in source.iterdir():
        if path.name != "edge_index.npy":
            (early / path.name).symlink_to(path.resolve())
    count = edges.shape[1] * 99 // 100
    np.save(early / "edge_index.npy", edges[:, :count])
    np.save(late, edges[:, count:])
    store, _ = bench.imported(early, BUDGET)
    shutil.rmtree(early)
    bench.capsule("partition", store, flags=f"--parts 32 {BUDGET}")
    updated = bench.capsule("update", store, flags=f"--edges {late} {BUDGET}")
    shutil.rmtree(store)
    whole, imported = bench.imported(source, BUDGET)
    again = bench.capsule("partition", whole, flags=f"--parts 32 {BUDGET}")
    if updated["fingerprint"] != imported["fingerprint"]:
        raise SystemExit("the updated store is not the one that an import gives")
    speed, cut = (imported["seconds"] + again["seconds"]) / updated["seconds"], updated["edge_cut"] / again["edge_cut"]
    measured = f"{updated['seconds']:.2f} s: {speed:.1f}x faster than import and partition, with {cut:.3f}x the cut"
    yield Row("`update` of 1% of the edges", measured, "at least 10x; at most 1.05x", speed >= 10 and cut <= 1.05)


def reordering(bench: Bench, store: Path) -> Iterator[Row]:
    ordered = bench.work / "reordered.store"
    report = bench.capsule("reorder", store, ordered, flags=f"--force {BUDGET}")
    before, after = (
        bench.micro("--benchmark_filter=whole_graph", f"--store={path}")["aggregate/whole_graph"]["real_time"] / 1e3
        for path in (store, ordered)
    )
    shutil.rmtree(ordered)
    measured = f"{report['seconds']:.0f} s; a hop over the features then takes {after:.2f} s, not {before:.2f}"
    yield Row("`reorder`", f"{measured}: {before / after:.2f}x", "at least 1.5x", before >= 1.5 * after)


def partitions(bench: Bench) -> Iterator[Row]:
    yield from real_graphs(bench)
    source = bench.generated("medium")
    store, _ = bench.imported(source, BUDGET)
    row, ours, metis = beside_metis(bench, store)
    yield row
    share, peaks = ours["seconds"] / metis["seconds"], [report["peak_rss_bytes"] / MIB for report in (ours, metis)]
    measured = f"{share:.0%} of METIS's time; peak RSS {peaks[0]:.0f} MiB, and METIS's {peaks[1]:,.0f} MiB"
    yield Row(f"that is, with `{BUDGET}`", measured, "at most 20%; inside it", share <= 0.2 and peaks[0] < 512)
    yield from embedpart(bench, store, metis)
    yield from reordering(bench, store)
    yield from updating(bench, source)


def shaped_graph(bench: Bench, name: str, nodes: int, edges: int) -> Path:
    """All but the power-law graph have their edges drawn evenly."""
    folder = bench.work / name
    write_graph(
        folder, replace(SHAPES["small"], nodes=nodes, edges=edges, features=4, classes=4, train=1000, held_out=10), 0
    )
    if name != "power-law":
        np.save(folder / "edge_index.npy", np.random.default_rng(0).integers(nodes, size=(2, edges)))
    store, _ = bench.imported(folder)
    shutil.rmtree(folder)
    return store


def race_layouts(bench: Bench, store: Path, flags: str, layouts: list[str], rate: float | None) -> dict[str, float]:
    """Each layout's mean epoch, in the best of three rounds."""
    # So narrow a model leaves little but the work on edges.
    model = "--model gcn --layers 3 --hidden 8 --method exact --epochs 3 --no-validate"
    seconds = dict.fromkeys(layouts, float("inf"))
    for layout in layouts * 3:
        bench.train(store, f"{model} {flags} --layout {layout}", rate)
        seconds[layout] = min(seconds[layout], float(np.mean([epoch["seconds"] for epoch in bench.epochs()])))
    return seconds


def layouts(bench: Bench) -> Iterator[Row]:
    tight = "--memory 64MiB"
    for name, nodes, edges in [
        ("sparse", 1_000_000, 2_000_000),
        ("dense", 20_000, 8_000_000),
        ("power-law", 300_000, 8_000_000),
    ]:
        store = shaped_graph(bench, name, nodes, edges)
        for place, flags in [("in memory", ""), (f"`{tight}`", tight)]:
            seconds = race_layouts(bench, store, flags, ["adaptive", "csr", "coo", "delta", "tiled"], None)
            ours = seconds.pop("adaptive")
            fixed = ", ".join(f"{layout} {time:.2f}" for layout, time in seconds.items())
            ratio = ours / min(seconds.values())
            yield Row(
                f"{name}, {place}", f"{ours:.2f} s; {fixed}: {ratio:.2f}x the best", "at most 1.05x", ratio <= 1.05
            )
        ours, csr = race_layouts(bench, store, tight, ["adaptive", "csr"], 200e6).values()
        measured = f"{ours:.2f} s; csr {csr:.2f}: {csr / ours:.2f}x faster"
        yield Row("the same on a disk of 200 MB/s", measured, "at least 1.3x", csr >= 1.3 * ours)
        shutil.rmtree(store)
