"""MDGMIX: what pre-training is worth on a graph that it has not seen, and what it costs."""

import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import MIB, Bench, Report, Row

DOMAINS = ["cora/cora.npz", "citeseer/citeseer.npz", "amazon_photo/amazon_photo.npz", "facebook"]
DRAWS = 100


def stores_of(bench: Bench, data: Path) -> dict[str, Path]:
    """Dense, for features_of()."""
    return {name.partition("/")[0]: bench.imported(data / name, "--feature-layout dense")[0] for name in DOMAINS}


def column(bench: Bench, store: Path, name: str, element: type, width: int = 1) -> np.ndarray:
    info = bench.capsule("info", store)
    return np.fromfile(store / name, element, info["nodes"] * width).reshape(-1, width)


def features_of(bench: Bench, store: Path) -> np.ndarray:
    return column(bench, store, "features", np.float32, bench.capsule("info", store)["feature_width"])


def unit(rows: np.ndarray) -> np.ndarray:
    scaled: np.ndarray = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-10)
    return scaled


def raw_prototypes(x: np.ndarray, labels: np.ndarray, shots: int) -> Report:
    """The nearest prototype by cosine, on the features as they are."""
    random = np.random.default_rng(0)
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    scores = []
    for _ in range(DRAWS):
        support = np.array([random.choice(nodes, shots, replace=False) for nodes in members])
        others = labels >= 0
        others[support] = False
        scores.append(((x @ unit(x[support].mean(1)).T).argmax(1) == labels)[others].mean())
    return {"accuracy": np.mean(scores), "accuracy_deviation": np.std(scores)}


def spread(report: Report) -> str:
    return f"{100 * report['accuracy']:.1f} ± {100 * report['accuracy_deviation']:.1f}"


def shots(bench: Bench) -> Iterator[Row]:
    stores = stores_of(bench, bench.data) if bench.data else {}
    for name, target in stores.items():
        runs = [bench.work / "pretrained", bench.work / "untrained"]
        for run, epochs in zip(runs, (500, 0), strict=True):
            sources = [store for store in stores.values() if store != target]
            bench.capsule("pretrain", *sources, Path("--out"), run, flags=f"--epochs {epochs}")
        x, labels = features_of(bench, target), column(bench, target, "labels", np.int32)[:, 0]
        for count in (1, 5):
            flags = f"--shots {count} --draws {DRAWS} --threads 1"
            with ThreadPoolExecutor() as pool:
                jobs = [pool.submit(bench.capsule, "adapt", run, target, flags=flags) for run in runs]
            trained, untrained = (job.result() for job in jobs)
            measured = f"{spread(trained)} (F1 {100 * trained['f1']:.1f}); untrained {spread(untrained)}"
            yield Row(f"{name}, {count}-shot", f"{measured}; raw features {spread(raw_prototypes(x, labels, count))}")


def union_of(bench: Bench, stores: list[Path]) -> Path:
    """The aligned graphs side by side, each node labelled with its domain."""
    rows, ends, first = [], [], 0
    for store in stores:
        x = features_of(bench, store)
        x -= x.mean(0)
        rows.append(unit(x @ np.linalg.eigh(x.T @ x)[1][:, -50:]))
        offsets = np.fromfile(store / "offsets", np.int64, len(x) + 1)
        targets = np.repeat(np.arange(len(x)), np.diff(offsets))
        ends.append(first + np.stack([np.fromfile(store / "sources", np.uint32, offsets[-1]), targets]))
        first += len(x)
    labels = np.repeat(np.arange(len(rows)), [len(x) for x in rows])
    np.savez(bench.work / "union.npz", x=np.vstack(rows), edge_index=np.hstack(ends), y=labels)
    return bench.imported(bench.work / "union.npz", "--split 1,0,0")[0]


def pretraining(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return

    def pretrain(sources: list[Path], flags: str = "") -> tuple[str, float]:
        report = bench.capsule("pretrain", *sources, Path("--out"), bench.work / "pretrained", flags=flags)
        peak = report["peak_rss_bytes"] / MIB
        return f"{report['seconds']:.1f} s with {report['epochs']} epochs; peak RSS {peak:.0f} MiB", peak

    cora, *sources = stores_of(bench, bench.data).values()
    yield Row("citeseer, amazon_photo and facebook: aligning, mixing and training", pretrain(sources)[0])
    yield Row("again, with the principal axes cached; all 500 epochs", pretrain(sources, "--patience 500")[0])
    whole = bench.train(union_of(bench, sources), "--model mdgmix --method exact --epochs 20 --no-validate")
    measured = f"{whole['epoch_seconds']:.2f} s an epoch, so {500 * whole['epoch_seconds']:.0f} s for 500"
    yield Row(
        "the same encoder on those graphs whole, aligned beforehand",
        f"{measured}; peak RSS {whole['peak_rss_bytes'] / MIB:.0f} MiB",
    )

    medium, _ = bench.imported(bench.generated("medium"))
    measured, peak = pretrain([medium, cora, sources[1]], "--memory 512MiB")
    yield Row("medium, cora and amazon_photo, `--memory 512MiB`", measured, "inside the budget", peak < 512)
    report = bench.capsule("adapt", bench.work / "pretrained", medium, flags="--memory 512MiB")
    peak = report["peak_rss_bytes"] / MIB
    measured = f"{report['seconds']:.0f} s; peak RSS {peak:.0f} MiB"
    yield Row("adapting that to medium, 5 shots, in the same budget", measured, "inside the budget", peak < 512)
    shutil.rmtree(bench.work / "pretrained")
