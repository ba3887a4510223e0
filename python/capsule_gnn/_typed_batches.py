"""What the loaders of PyG and DGL both do for a typed store."""

from __future__ import annotations

import numpy as np
import torch

from ._requests import Tensors, TypedSubgraph
from ._store import Store
from ._values import SPLITS


class Finisher:
    """Gives a batch what the library's own arrays lack: the masks, and times in the source's unit."""

    def __init__(self, store: Store) -> None:
        self._types = types = store._typed("batches")
        self._labelled = next((kind for kind in types.kinds if kind.has_labels), None)
        codes = np.full(self._labelled.count if self._labelled else 0, len(SPLITS), np.uint8)
        for code, split in enumerate(SPLITS if self._labelled else ()):
            codes[store.split(split)] = code
        self._split_of = torch.from_numpy(codes)

    def finish(self, subgraph: TypedSubgraph) -> None:
        if self._labelled:
            tensors: Tensors = subgraph.types[self._labelled.number]
            self._split_of = self._split_of.to(tensors["ids"].device)
            codes = self._split_of[tensors["ids"]]
            tensors.update({f"{split}_mask": codes == code for code, split in enumerate(SPLITS)})
        for tensors in (*subgraph.types, *subgraph.relations):
            if "times" in tensors and self._types.clock:
                tensors["times"] = self._types.clock.times_of(tensors["times"])
