"""The targets of several ranks: their speed, and what each partitioner makes them read."""

from collections.abc import Iterator
from pathlib import Path

from harness import MIB, WIDE, Bench, Report, Row, capsules_of, mpirun


def ranks(bench: Bench) -> Iterator[Row]:
    flags = f"{WIDE} --memory 512MiB --threads 1 --no-validate --epochs 2"
    store, _ = bench.imported(bench.generated("medium"))

    def outline(report: Report) -> str:
        return (
            f"{report['epoch_seconds']:.1f} s; test {report['test']:.2%}, scored in {report['evaluate_seconds']:.0f} s"
        )

    one = bench.train(store, flags, launcher=mpirun(1, "hwthread"))
    yield Row("medium, `--memory 512MiB`, an epoch of 1 rank on one core", outline(one))
    two = bench.train(store, flags, launcher=mpirun(2, "hwthread"))
    speed = one["epoch_seconds"] / two["epoch_seconds"]
    met = speed >= 1.7 and two["test"] > one["test"] - 0.005
    yield Row("2 ranks, on a core each", f"{outline(two)}: {speed:.2f}x", "at least 1.7x; within 0.5 point", met)
    steps = bench.epochs()[-1]["steps"]
    traffic = f"{two['bytes_read_per_epoch'] / 1e9:.2f} GB read, against {one['bytes_read_per_epoch'] / 1e9:.2f}"
    summed = f"{two['bytes_communicated_per_epoch'] / steps / 1e6:.2f} MB summed in each of {steps} steps"
    yield Row("their epoch's traffic", f"{traffic}; {summed}")
    peak = two["peak_rss_bytes"] / MIB
    yield Row("the first rank's peak RSS", f"{peak:.0f} MiB; {capsules_of(two)}", "inside the budget", peak < 512)
    yield Row("planning, on one core", f"{one['prepare_seconds']:.0f} s")
    free = bench.train(store, flags)
    measured = f"{outline(free)}: 2 ranks are {free['epoch_seconds'] / two['epoch_seconds']:.2f}x faster"
    yield Row("1 rank, whose reader and sampler may take the second core", measured)


def shares(bench: Bench) -> Iterator[Row]:
    store, _ = bench.imported(bench.generated("medium", 0.25))
    embeddings = bench.work / "embeddings.npy"
    bench.train(store, "--layers 2 --hidden 64 --fanout 25,10 --epochs 2 --no-validate")
    bench.capsule("predict", bench.work / "run", Path("--out"), embeddings)
    for name in ("hash", "label-propagation", "embedpart", "metis"):
        flags = f"{WIDE} --device-memory 128MiB --threads 1 --no-validate --epochs 3 --partitioner {name}"
        flags += f" --embeddings {embeddings}" if name == "embedpart" else ""
        bench.capsule("plan", store, flags=f"{flags} --memory 4GiB")  # METIS holds the graph.
        report = bench.train(store, f"{flags} --memory 256MiB", launcher=mpirun(2, "hwthread"))
        read = report["bytes_read_per_epoch"] / 1e9
        measured = f"{read:.2f} GB read, {report['epoch_seconds']:.1f} s; {capsules_of(report)}"
        yield Row(f"medium x 0.25, 2 ranks of `--memory 256MiB`, `{name}`", f"{measured}; test {report['test']:.2%}")
    embeddings.unlink()
