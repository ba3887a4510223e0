"""Graph neural networks on graphs larger than memory. The loaders are in `capsule_gnn.pyg` and `capsule_gnn.dgl`."""

from typing import TYPE_CHECKING, Any

from ._create import create, update
from ._infer import infer
from ._library import Epoch
from ._native import version as __version__
from ._predict import predict
from ._pretrain import AdaptResult, PretrainResult, adapt, pretrain
from ._store import PruningWarning, Store, open
from ._train import TrainResult, train
from ._values import Error
from ._views import EdgeType, NodeType

# Embedding is not among them, since it needs torch.
__all__ = [
    "AdaptResult",
    "EdgeType",
    "Epoch",
    "Error",
    "NodeType",
    "PretrainResult",
    "PruningWarning",
    "Store",
    "TrainResult",
    "__version__",
    "adapt",
    "create",
    "infer",
    "open",
    "predict",
    "pretrain",
    "train",
    "update",
]

if TYPE_CHECKING:
    from ._embedding import Embedding as Embedding
else:

    def __getattr__(name: str) -> Any:
        if name != "Embedding":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ._embedding import Embedding

        return Embedding
