"""The types of the keywords, for editors and type checkers. Each function's docstring says what they mean, and None
always leaves one out. tests/python/test_native.py keeps them in step with the library."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date, timedelta
from os import PathLike
from typing import Literal, TypedDict

from ._runs import RunLike

Path = str | PathLike[str]
Size = int | str
Time = str | float | date
Column = str | int
Columns = Column | Sequence[Column]


class _TableOptions(TypedDict, total=False):
    config: Path | None
    coordinates: Path | None
    split: Sequence[float] | None
    split_at: Sequence[Time] | None
    frozen_at: Time | None
    split_index: int | None
    seed: int | None
    missing: float | Literal["mean"] | None
    memory: Size | None
    threads: int | None
    scratch: Path | None
    source_column: Column | None
    target_column: Column | None
    separator: Literal["bar", "blank", "comma", "semicolon", "tab"] | None
    encoding: str | None
    header: bool | None
    weight_column: Column | None
    time_column: Column | None
    id_column: Column | None
    label_column: Columns | None
    split_column: Column | None
    feature_columns: Columns | None
    edge_feature_columns: Columns | None
    decimal: Literal["comma", "point"] | None
    dates: Literal["dmy", "mdy"] | None
    first_id: int | None
    unlabelled: str | int | None


class CreateOptions(_TableOptions, total=False):
    source_type: str | None
    target_type: str | None
    relation_column: Column | None
    edge_label_column: Columns | None
    val_edges: Path | None
    test_edges: Path | None
    gap: float | None
    task: Literal["classification", "multilabel", "regression"] | None
    undirected: bool | None
    edge_ids: bool | None
    normalize: Literal["none", "rows", "standard"] | None
    feature_type: Literal["float16", "float32", "int8"] | None
    feature_layout: Literal["auto", "dense", "sparse"] | None
    like: Path | None
    force: bool | None


class UpdateOptions(_TableOptions, total=False):
    assignment: Path | None
    allow_repeats: bool | None


class _HostOptions(TypedDict, total=False):
    config: Path | None
    memory: Size | None
    threads: int | None
    storage: Literal["auto", "uring", "pread", "mmap"] | None
    cache: Path | None


class _MachineOptions(_HostOptions, total=False):
    top: int | None
    force: bool | None
    device_memory: Size | None
    device: Literal["auto", "cpu", "cuda"] | None
    tf32: bool | None
    nccl: bool | None


class TrainOptions(_MachineOptions, total=False):
    model: (
        Literal[
            "sage",
            "gcn",
            "gat",
            "gatv2",
            "gin",
            "dcrnn",
            "unignn",
            "scn",
            "cwn",
            "mdgmix",
            "gine",
            "rgcn",
            "rgat",
            "pna",
            "lightgcn",
            "embedding",
        ]
        | None
    )
    layers: int | None
    hidden: int | None
    dropout: float | None
    heads: int | None
    attention_dropout: float | None
    aggregator: Literal["mean", "max", "sum"] | None
    weighted: bool | None
    norm: Literal["none", "layer", "batch"] | None
    residual: bool | None
    pool: Literal["sum", "mean", "max"] | None
    bases: int | None
    hops: int | None
    window: int | None
    horizon: int | None
    task: Literal["classification", "forecast", "link", "multilabel", "regression"] | None
    metric: (
        Literal["accuracy", "auc", "f1", "hits", "loss", "mae", "mrr", "ndcg", "pr-auc", "r2", "recall", "rmse"] | None
    )
    class_weights: bool | None
    balanced: bool | None
    calibrate: bool | None
    held_out: Sequence[float] | None
    negatives: int | None
    hits: int | None
    row_width: int | None
    decoder: Literal["complex", "distmult", "dot", "mlp"] | None
    loss: Literal["softmax", "bpr"] | None
    row_lr: float | None
    row_penalty: float | None
    past_labels: bool | None
    history: str | float | timedelta | None
    neighbours: Literal["newest", "uniform"] | None
    subsample: int | None
    positive: str | int | None
    method: Literal["capsule", "cluster", "exact", "delayed"] | None
    placement: Literal["auto", "device", "ram", "disk", "recompute"] | None
    step: Literal["part", "sweep"] | None
    separate_labelled: bool | None
    fanout: int | Sequence[int] | None
    sampler: Literal["auto", "labor", "uniform"] | None
    precision: Literal["auto", "float32", "bfloat16"] | None
    batch_size: int | None
    partitioner: Literal["label-propagation", "embedpart", "metis", "spectral", "graclus", "morton", "hash"] | None
    embeddings: Path | None
    pruner: Literal["importance", "unbiased", "degree", "random", "none"] | None
    order: Literal["hamiltonian", "greedy", "sequential", "random"] | None
    capsules: int | None
    mix: int | None
    preaggregate: bool | None
    differences: bool | None
    overlap: bool | None
    layout: Literal["adaptive", "coo", "csr", "delta", "tiled"] | None
    layout_log: Path | None
    layout_replay: Path | None
    epochs: int | None
    optimizer: Literal["adam", "adamw", "sgd", "ag2m", "dd-ag2m", "2dd-ag2m"] | None
    subdomains: int | None
    coarsening: int | None
    global_steps: int | None
    coarse_steps: int | None
    local_steps: int | None
    lr: float | None
    weight_decay: float | None
    schedule: Literal["constant", "cosine", "linear", "step"] | None
    warmup: float | None
    clip: float | None
    patience: int | None
    scale: bool | None
    allow_heavy_pruning: bool | None
    resume: bool | None
    from_: RunLike | None
    checkpoint_seconds: float | None
    seed: int | None
    keep_best: bool | None
    validate: bool | None
    disk: Size | None


class PredictOptions(_MachineOptions, total=False):
    embeddings: bool | None
    split: Literal["train", "val", "test"] | None
    relation: str | None
    at: Time | None
    source_column: Column | None
    target_column: Column | None
    separator: Literal["bar", "blank", "comma", "semicolon", "tab"] | None
    encoding: str | None
    header: bool | None


class PretrainOptions(_HostOptions, total=False):
    hidden: int | None
    pairs: int | None
    epochs: int | None
    patience: int | None
    lr: float | None
    weight_decay: float | None
    seed: int | None


class AdaptOptions(_HostOptions, total=False):
    force: bool | None
    shots: int | None
    draws: int | None
    steps: int | None
    patience: int | None
    lr: float | None
    seed: int | None
