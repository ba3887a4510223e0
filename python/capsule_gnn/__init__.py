"""Graph neural networks on graphs larger than memory. The loaders are in `capsule_gnn.pyg` and `capsule_gnn.dgl`."""

from ._create import create
from ._native import version as __version__
from ._store import Error, Store, open
from ._train import TrainResult, train

__all__ = ["Error", "Store", "TrainResult", "__version__", "create", "open", "train"]
