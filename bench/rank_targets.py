"""The targets of several ranks: their speed, and what each partitioner makes them read."""

from collections.abc import Iterator
from pathlib import Path

from harness import MIB, WIDE, Bench, Row, capsules_of, mpirun
from job_targets import EPOCHS, run_job


def ranks(bench: Bench) -> Iterator[Row]:
    one, two = (run_job(bench, f"{WIDE} --epochs {EPOCHS}", count) for count in (1, 2))
    targets = {"an epoch": 1.7, "the whole job": 1.6}
    for phase, seconds in two.seconds.items():
        speed, target = one.seconds[phase] / seconds, targets.get(phase)
        measured = f"{seconds:.1f} s; 1 rank {one.seconds[phase]:.1f} s: {speed:.2f}x"
        yield Row(phase, measured, f"at least {target}x", speed >= target) if target else Row(phase, measured)
    yield Row(
        "test accuracy", f"{two.test:.2%}; 1 rank {one.test:.2%}", "within 0.5 point", two.test > one.test - 0.005
    )
    steps = bench.epochs()[-1]["steps"]
    read, alone = (job.trained["bytes_read_per_epoch"] / 1e9 for job in (two, one))
    summed = f"{two.trained['bytes_communicated_per_epoch'] / steps / 1e6:.2f} MB summed in each of {steps} steps"
    yield Row("an epoch's traffic", f"{read:.2f} GB read, against {alone:.2f}; {summed}")
    peak = max(two.peaks) / MIB
    yield Row(
        "the first rank's peak RSS", f"{peak:.0f} MiB; {capsules_of(two.trained)}", "inside the budget", peak < 512
    )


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
