"""`--device cuda` gives the losses and predictions of `--device cpu`, in runs that execute every kernel of the command.

Usage: check_training.py CAPSULE_PTX [WORDS]

With WORDS, only the cases that contain them are run, and kernels are not counted. A new kernel needs a case here.
"""

import re
import sys

import numpy as np
from harness import TOLERANCE, Outcome, Workshop, distance, workshop

# Each is a store of harness.py and the flags to train on it.
TRAINING = [
    # Methods and models
    *(f"plain --method {method} --model {model} --capsules 3"
      for method in ("capsule", "cluster", "exact", "delayed")
      for model in ("sage", "gcn", "gat", "gatv2", "gin")),
    *(f"plain --model {model}" for model in ("unignn", "scn", "cwn")),
    *(f"edges --model {model}" for model in ("gine", "gat", "gatv2")),
    "plain --aggregator max",
    "plain --aggregator sum --residual --layers 3",
    "plain --model gcn --weighted",
    "plain --model gat --attention-dropout 0.2",
    "odd --hidden 10 --dropout 0",
    "odd --hidden 10 --method exact --capsules 3",
    *(f"plain --method exact --capsules 3 --placement {place}" for place in ("ram", "disk", "recompute")),
    *(f"plain --method exact --capsules 3 --layout {layout}" for layout in ("coo", "csr", "delta", "tiled")),
    "plain --method delayed --capsules 3 --step sweep",
    # Norms
    *(f"plain --norm {norm}" for norm in ("layer", "batch")),
    *(f"plain --method exact --model gcn --norm {norm}" for norm in ("layer", "batch")),
    "plain --norm batch --residual --layers 3",
    # Tasks
    "tags",
    "amounts",
    "rare --class-weights",
    "rare --balanced",
    "plain --task link --batch-size 512",
    "plain --task link --model lightgcn --negatives 8 --batch-size 512 --capsules 6",
    "typed --task link --model embedding --negatives 8 --batch-size 256 --loss bpr",
    "plain --row-width 8 --capsules 2",
    "plain --task link --batch-size 512 --model gcn --capsules 2",
    *(f"molecules --model gin --pool {pool}" for pool in ("sum", "mean", "max")),
    "molecules --model gine",
    "series --window 3 --horizon 2 --hidden 8",
    # Features
    "float16 --capsules 2",
    "int8 --capsules 2",
    "sparse --capsules 2",
    "sparse --model gcn --method exact",
    # Types
    *(f"typed --model {model}" for model in ("sage", "gcn", "gat", "gatv2", "gin", "gine", "rgcn", "rgat", "pna")),
    "typed --model rgcn --bases 2 --capsules 2",
    "typed --model sage --aggregator max --fanout 2 --capsules 2",
    "typed --model sage --no-preaggregate --fanout 2 --sampler labor --capsules 2",
    "typed --model sage --task link --batch-size 256",
    "typed --model sage --optimizer dd-ag2m --subdomains 2",
    "typed-sparse --model sage --capsules 2",
    *(f"payments --method {method} --model pna --capsules 2 --hidden 8 --epochs 1"
      for method in ("capsule", "cluster", "exact", "delayed")),
    # Times
    "timed --hidden 8 --epochs 1 --fanout 3 --capsules 2 --past-labels",
    "timed --hidden 8 --epochs 1 --fanout 2 --neighbours uniform --history 1 --model gine",
    # Optimisers
    "plain --optimizer sgd --clip 0.1 --weight-decay 0.01",
    "plain --optimizer adamw --weight-decay 0.01 --schedule cosine",
    "plain --optimizer ag2m",
    "plain --optimizer dd-ag2m --subdomains 2",
    "plain --optimizer 2dd-ag2m --subdomains 2 --global-steps 2",
    # Sampling and planning
    "plain --sampler labor --layers 3 --fanout 3,3,3",
    "plain --fanout -1 --no-preaggregate",
    *(f"plain --capsules 4 --pruner {pruner}" for pruner in ("unbiased", "degree", "random", "none")),
    "plain --capsules 4 --no-differences --no-overlap",
    "large --capsules 2 --batch-size 2048 --no-preaggregate --epochs 1",
    "dense --layers 3 --sampler labor --batch-size 256 --epochs 1 --no-validate",
]  # fmt: skip

# Each is what to train, on the CPU, and then the flags with which the GPU must predict as the CPU does with any.
# Of `--device-memory`, 36 MiB are set aside for cuBLAS and for sums.
PREDICTION = [
    ("plain", ""),
    ("plain --task link", "--embeddings"),
    ("molecules --model gin", ""),
    ("typed --model rgat", ""),
    ("timed --hidden 8 --epochs 1 --fanout 3", ""),
    ("typed-large --model sage --epochs 1", f"--device-memory {512 + 36 * 1024}KiB"),
    *((f"large --epochs 1 --model {model}", f"--device-memory {kib + 36 * 1024}KiB")
      for model in ("sage", "gat") for kib in (1024, 384)),
]  # fmt: skip

# Tensor cores round the factors, which moves the losses, but by less than this.
ROUNDED = [("plain --tf32", 2e-3), ("plain --precision bfloat16 --capsules 2", 2e-2)]

# CUB never launches this one. It asks for its attributes, to learn which GPU the program was compiled for.
NEVER_LAUNCHED = "EmptyKernel<void>"


def train(shop: Workshop, case: str, device: str) -> Outcome:
    store, _, flags = case.partition(" ")
    outcome = shop.run(shop.training(store, f"{flags} --device {device}"))
    assert outcome.report["device"] == device
    return outcome


def compare_training(shop: Workshop, case: str) -> Outcome:
    gpu = train(shop, case, "cuda")
    require_within(distance(gpu.losses(), train(shop, case, "cpu").losses()), 0, TOLERANCE)
    return gpu


def compare_rounded(shop: Workshop, case: str, most: float) -> Outcome:
    gpu = train(shop, case, "cuda")
    exact = train(shop, re.sub(r"--tf32|--precision \w+", "", case), "cpu")
    require_within(distance(gpu.losses(), exact.losses()), most / 1000, most)
    return gpu


def compare_prediction(shop: Workshop, case: str, flags: str) -> Outcome:
    train(shop, case, "cpu")
    predict = f"predict {shop.last_run} --force"
    shop.run(f"{predict} --out cpu.npy --device cpu {re.sub(r'--device-memory .*', '', flags)}")
    gpu = shop.run(f"{predict} --out cuda.npy --device cuda --cache {shop.last_run}.cuda {flags}")
    by_types = any("multiply_groups" in kernel for kernel in gpu.names("kernel"))
    assert gpu.names("product") or by_types, "the GPU multiplied nothing"
    require_within(distance(np.load(shop.folder / "cuda.npy"), np.load(shop.folder / "cpu.npy")), 0, TOLERANCE)
    return gpu


def require_within(gap: float, least: float, most: float) -> None:
    print(f"{gap:.1e}", end="  ")
    assert least <= gap <= most, f"the devices differ by {gap:.1e}"


def main() -> None:
    words = sys.argv[2] if len(sys.argv) > 2 else ""
    checks = [
        *((compare_training, (case,)) for case in TRAINING),
        *((compare_rounded, case) for case in ROUNDED),
        *((compare_prediction, case) for case in PREDICTION),
    ]
    failures, registered, executed = [], set(), set()
    with workshop(sys.argv[1]) as shop:
        for compare, case in checks:
            name = " ".join(map(str, [compare.__name__, *case]))
            if words not in name:
                continue
            try:
                gpu = compare(shop, *case)
                registered |= {kernel for kernel in gpu.names("register") if NEVER_LAUNCHED not in kernel}
                executed |= gpu.names("kernel")
            except AssertionError as error:
                failures.append(f"{name}: {error}")
            print(name, flush=True)
    if not words:
        print(f"{len(executed)} of the command's {len(registered)} kernels were executed")
        failures += [f"never executed: {kernel}" for kernel in sorted(registered - executed)]
    sys.exit("\n".join(failures) or None)


main()
