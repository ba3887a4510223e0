"""What the groups of targets share: a row of the table, and the running of capsule and of its peer."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
MIB = 1 << 20
SAGE = "--model sage --layers 3 --fanout 10,10,10"
WIDE = f"{SAGE} --hidden 256"
AS_PYG = "--sampler uniform --precision float32"

Report = dict[str, Any]


@dataclass(frozen=True)
class Curve:
    """A score against several measures of cost."""

    panel: str
    label: str
    costs: dict[str, list[float]]
    scores: list[float]


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    target: str = ""
    met: bool = True
    bar: tuple[str, float] | None = None  # a label and its seconds, for the plot
    curve: Curve | None = None


def run_json(*command: object) -> Report:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    report: Report = json.loads(done.stdout)
    return report


def mpirun(ranks: int, bound_to: str = "none") -> list[str]:
    return f"mpirun --allow-run-as-root --oversubscribe --use-hwthread-cpus --bind-to {bound_to} -n {ranks}".split()


@dataclass(frozen=True)
class Bench:
    command: Path
    work: Path
    data: Path | None
    peer: Path | None
    graphbolt: Path | None
    device: str
    baseline: Path | None = None  # another commit's command
    baseline_name: str = ""

    def on_device(self, flags: str) -> list[str]:
        return [*flags.split(), "--device", self.device]

    def capsule(self, verb: str, *paths: Path, flags: str = "") -> Report:
        words = flags.split() if verb not in ("plan", "predict") else self.on_device(flags)
        return run_json(self.command, verb, *paths, *words, "--json")

    def train(self, store: Path, flags: str, disk_rate: float | None = None, launcher: Sequence[str] = ()) -> Report:
        """With the peers' recipe: no class weights, and the last epoch unless `flags` ask for the best.

        `disk_rate` slows the disk to so many bytes a second.
        """
        flags += " --no-class-weights" if "--keep-best" in flags else " --no-class-weights --no-keep-best"
        words = [*launcher, self.command, "train", store, "--out", self.work / "run", *self.on_device(flags), "--json"]
        if disk_rate is None:
            return run_json(*words)
        preload = self.command.with_name("libslow_disk.so")
        return run_json("env", f"LD_PRELOAD={preload}", f"SLOW_DISK={disk_rate}", *words, "--storage=pread")

    def pyg(self, store: Path, flags: str) -> Report:
        return run_json(self.peer, HERE / "peer_pyg.py", store, *self.on_device(flags))

    def micro(self, *words: object) -> dict[str, Report]:
        report = run_json(self.command.with_name("micro"), "--benchmark_format=json", *words)
        return {entry["name"].removesuffix("/real_time"): entry for entry in report["benchmarks"]}

    def epochs(self) -> list[Report]:
        """Of the latest run."""
        return [json.loads(line) for line in (self.work / "run/metrics.jsonl").read_text().splitlines()]

    def generated(self, shape: str, scale: float = 1) -> Path:
        folder = self.work / f"{shape}-{scale:g}"
        if not (folder / "x.npy").exists():
            subprocess.run([sys.executable, HERE / "make_graph.py", shape, folder, f"--scale={scale}"], check=True)
        return folder

    def imported(self, source: Path, flags: str = "") -> tuple[Path, Report]:
        """A fresh store, with nothing cached."""
        store = self.work / f"{source.name.removesuffix('.npz')}.store"
        shutil.rmtree(f"{store}.cache", ignore_errors=True)
        return store, self.capsule("import", source, store, flags=f"--undirected --force {flags}")

    def holding_a_tenth(self, store: Path, flags: str) -> int:
        """A device budget, in KiB, whose capsules have just under a tenth of the nodes."""
        info = self.capsule("info", store)
        budget = info["nodes"] * info["feature_width"] * 4 * 2 // 5 // 1024
        while True:
            held = self.capsule("plan", store, flags=f"{flags} --device-memory {budget}KiB")["capsule_nodes"]
            if held * 10 <= info["nodes"]:
                return int(budget)
            budget = budget * 97 // 100


def capsules_of(report: Report) -> str:
    return f"{report['capsules']} capsules of {report['capsule_nodes']:,} nodes, kept_mass {report['kept_mass']:.2f}"
