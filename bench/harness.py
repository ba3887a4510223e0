"""What the groups of targets share: a row of the table, and the running of capsule and of its peer."""

import json
import math
import re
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


def discard(store: Path) -> None:
    for folder in (store, f"{store}.cache"):
        shutil.rmtree(folder, ignore_errors=True)


def phases_of(imported: Report, trained: Report, predicted: Report | None = None) -> dict[str, float]:
    """The seconds of each."""
    return {
        "import": imported["seconds"],
        "planning": trained["prepare_seconds"],
        "an epoch": trained["epoch_seconds"],
        "exact scores": trained["evaluate_seconds"],
    } | ({"predictions for all nodes": predicted["seconds"]} if predicted else {})


def mpirun(ranks: int, bound_to: str = "none") -> list[str]:
    return f"mpirun --allow-run-as-root --oversubscribe --use-hwthread-cpus --bind-to {bound_to} -n {ranks}".split()


def kibibytes(refusal: str, after: str) -> int:
    named = re.search(rf"{after} ([\d.]+) ?([KMG])iB", refusal) or sys.exit(refusal)
    return math.ceil(float(named[1]) * 1024 ** "KMG".index(named[2]))


@dataclass(frozen=True)
class Bench:
    command: Path
    work: Path
    data: Path | None
    peer: Path | None
    graphbolt: Path | None
    device: str
    baseline: Path | None = None  # another commit's command
    baseline_package: Path | None = None  # the folder that has its capsule_gnn
    baseline_name: str = ""
    sets: Sequence[str] = ()  # These three make the groups on time shorter.
    seeds: int | None = None
    scale: float = 1
    biggraph: Path | None = None  # a Python that has PyTorch-BigGraph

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

    def kept_peer(self, script: str, *words: object) -> Report | None:
        """A peer's scores, which are kept in WORK by command: delete the file if the peer or a split changes."""
        file = self.work / "peer_tasks.json"
        kept = json.loads(file.read_text()) if file.exists() else {}
        key = " ".join([script, *(word.name if isinstance(word, Path) else str(word) for word in words)])
        if key not in kept and self.peer:
            kept[key] = run_json(self.peer, HERE / script, *words)
            draft = file.with_suffix(".tmp")
            draft.write_text(json.dumps(kept, indent=2) + "\n")
            draft.replace(file)
        return kept.get(key)

    def micro(self, *words: object) -> dict[str, Report]:
        report = run_json(self.command.with_name("micro"), "--benchmark_format=json", *words)
        return {entry["name"].removesuffix("/real_time"): entry for entry in report["benchmarks"]}

    def epochs(self) -> list[Report]:
        """Of the latest run."""
        return [json.loads(line) for line in (self.work / "run/metrics.jsonl").read_text().splitlines()]

    def generated(self, shape: str, scale: float = 1, **widths: int) -> Path:
        """`widths` are make_graph.py's `features` and `classes`."""
        folder = self.work / "-".join([shape, f"{scale:g}", *(f"{count}{name}" for name, count in widths.items())])
        if not (folder / "x.npy").exists():
            flags = [f"--{name}={value}" for name, value in {"scale": scale, **widths}.items()]
            subprocess.run([sys.executable, HERE / "make_graph.py", shape, folder, *flags], check=True)
        return folder

    def imported(self, source: Path, flags: str = "") -> tuple[Path, Report]:
        """A fresh store, with nothing cached."""
        store = self.work / f"{source.name.removesuffix('.npz')}.store"
        shutil.rmtree(f"{store}.cache", ignore_errors=True)
        return store, self.capsule("import", source, store, flags=f"--undirected --force {flags}")

    def least_device_memory(self, store: Path, flags: str) -> int:
        """In KiB, as the refusal of a smaller budget names it."""
        return kibibytes(self.refusal(store, f"{flags} --device-memory 1KiB"), "at least")

    def refusal(self, store: Path, flags: str) -> str:
        """Empty, if the job can be planned."""
        words = [str(self.command), "plan", str(store), *self.on_device(flags)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        return done.stderr if done.returncode else ""

    def holding(self, share: float, store: Path, flags: str) -> int:
        """A device budget, in KiB, whose capsules have just under this share of the nodes; failing that, the smallest.

        Each try makes a plan, so it interpolates, and stops after a few.
        """
        flags += "" if "--allow-heavy-pruning" in flags else " --allow-heavy-pruning"
        least = self.least_device_memory(store, flags)
        info = self.capsule("info", store)
        wanted = share * info["nodes"]
        under, over = (least, 0), None  # A budget, and its capsules' nodes.
        budget = least + round(wanted * info["feature_width"] * 16 / 1024)
        for _ in range(6):
            held = self.capsule("plan", store, flags=f"{flags} --device-memory {budget}KiB")["capsule_nodes"]
            under, over = ((budget, held), over) if held <= wanted else (under, (budget, held))
            if under[1] >= 0.95 * wanted:
                break
            low, high = (under, over) if over else ((least, 0), under)
            budget = round(low[0] + (high[0] - low[0]) * (0.975 * wanted - low[1]) / (high[1] - low[1]))
        return under[0]


def capsules_of(report: Report) -> str:
    return f"{report['capsules']} capsules of {report['capsule_nodes']:,} nodes, kept_mass {report['kept_mass']:.2f}"
