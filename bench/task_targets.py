"""The targets for models and tasks: as good as PyG at each, and faster at attention."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import HERE, Bench, Row, run_json

SEEDS = 10


@dataclass(frozen=True)
class Comparison:
    what: str
    source: str  # under --data
    flags: str  # for both
    capsule_flags: str = "--batch-size 100000"

    @property
    def is_error(self) -> bool:
        return "--metric rmse" in self.flags

    def show(self, scores: list[float]) -> str:
        style = ",.0f" if self.is_error else ".2%"
        return f"{statistics.mean(scores):{style}} (deviation {statistics.stdev(scores):{style}})"

    def judge(self, what: str, scores: list[float], peer: list[float] | None) -> Row:
        if peer is None:
            return Row(what, self.show(scores))
        ours, theirs = statistics.mean(scores), statistics.mean(peer)
        if self.is_error:
            return Row(what, self.show(scores), "at most 2% above PyG", ours <= 1.02 * theirs)
        return Row(what, self.show(scores), "at most 1 point below PyG", ours >= theirs - 0.01)


COMPARISONS = [
    Comparison(
        "Cora, GAT, accuracy",
        "cora/cora.npz",
        "--model gat --layers 2 --hidden 64 --heads 8 --lr 0.005 --weight-decay 5e-4 --epochs 100 --keep-best",
    ),
    Comparison(
        "minesweeper, SAGE, AUC",
        "minesweeper/minesweeper.npz",
        "--model sage --layers 3 --hidden 64 --dropout 0.2 --lr 0.01 --epochs 100 --metric auc --keep-best",
    ),
    Comparison(
        "chameleon, SAGE, RMSE",
        "chameleon",
        "--model sage --layers 2 --hidden 64 --lr 0.003 --epochs 60 --metric rmse --keep-best",
    ),
    Comparison(
        "Cora's links, GCN, AUC",
        "cora/cora.npz",
        "--task link --model gcn --layers 2 --hidden 64 --dropout 0 --lr 0.01 --epochs 60 --metric auc --keep-best",
        "--batch-size 1024 --pruner none",
    ),
]


def peer_scores(bench: Bench, store: Path, flags: str) -> list[float] | None:
    report = bench.kept_peer("peer_tasks.py", store, *flags.split(), "--seeds", SEEDS)
    return report["test"] if report else None


def tasks(bench: Bench) -> Iterator[Row]:
    if bench.data is None:
        return
    for comparison in COMPARISONS:
        store, _ = bench.imported(bench.data / comparison.source)
        peer = peer_scores(bench, store, comparison.flags)
        flags = f"{comparison.flags} --fanout -1 {comparison.capsule_flags}"
        for what, cut in [(f"{comparison.what}, {SEEDS} seeds", ""), ("the same in 4 capsules", "--capsules 4")]:
            scores = [bench.train(store, f"{flags} {cut} --seed {seed}")["test"] for seed in range(SEEDS)]
            yield comparison.judge(what, scores, peer)
        if peer:
            yield Row("the same in PyG", comparison.show(peer))


def widest_gap(losses: list[float], reference: list[float]) -> float:
    return max(abs(own - other) / other for own, other in zip(losses, reference, strict=True))


def gin(bench: Bench) -> Iterator[Row]:
    if bench.data is None or bench.peer is None:
        return
    flags, ours = "--layers 3 --hidden 32 --batch-size 64", "--model gin --dropout 0"
    for name in ("PROTEINS", "ogbg_molbace"):
        store, _ = bench.imported(bench.data / name, "--normalize standard")
        bench.train(store, f"{flags} {ours} --lr 0 --epochs 1")
        flags_with_rate = f"{flags} --lr 0.001 --epochs 10"
        weights = bench.work / "run/model.safetensors"
        command = [bench.peer, HERE / "peer_gin.py", store, weights, *flags_with_rate.split()]
        peer, precise = run_json(*command)["loss"], run_json(*command, "--double")["loss"]
        loss = bench.train(store, f"{flags_with_rate} {ours}")["loss"]
        gap = widest_gap(loss, peer)
        measured = f"{loss[0]:.6f} to {loss[-1]:.6f}; PyG {peer[0]:.6f} to {peer[-1]:.6f}; widest gap {gap:.1e}"
        yield Row(f"{name}, GIN, loss over 10 epochs", measured, "within 1% at every epoch", gap < 0.01)
        yield Row("PyG in float64 against itself in float32", f"widest gap {widest_gap(precise, peer):.1e}")


def edge_features(bench: Bench, seeds: int = SEEDS, epochs: int = 20) -> Iterator[Row]:
    if bench.data is None or bench.peer is None:
        return

    def show(scores: list[float], style: str) -> str:
        return f"{statistics.mean(scores):{style}} (deviation {statistics.pstdev(scores):{style}})"

    for name, metric, style in [("ogbg_molesol", "rmse", ".3f"), ("ogbg_molbace", "auc", ".2%")]:
        store, _ = bench.imported(bench.data / name)
        flags = f"--layers 3 --hidden 64 --batch-size 64 --lr 0.001 --epochs {epochs} --metric {metric}"
        recipe = f"{flags} --model gine --norm batch --dropout 0 --no-scale --keep-best"
        scores = [bench.train(store, f"{recipe} --seed {seed}")["test"] for seed in range(seeds)]
        peer = run_json(bench.peer, HERE / "peer_gine.py", store, *flags.split(), "--seeds", seeds)["test"]
        ours, theirs = statistics.mean(scores), statistics.mean(peer)
        what = f"{name}, GINE with bond features, {metric.upper()}, {seeds} seeds"
        if metric == "rmse":
            yield Row(what, show(scores, style), "at most 3% above PyG", ours <= 1.03 * theirs)
        else:
            yield Row(what, show(scores, style), "at most 1.5 points below PyG", ours >= theirs - 0.015)
        yield Row("the same in PyG", show(peer, style))
