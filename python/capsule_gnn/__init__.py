"""Graph neural networks on graphs larger than memory. The loaders are in `capsule_gnn.pyg` and `capsule_gnn.dgl`."""

from ._create import create
from ._infer import infer
from ._native import version as __version__
from ._store import Error, PruningWarning, Store, open
from ._train import TrainResult, train

__all__ = ["Error", "PruningWarning", "Store", "TrainResult", "__version__", "create", "infer", "open", "train"]
