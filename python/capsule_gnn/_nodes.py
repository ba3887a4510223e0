"""Nodes that count from 0: those of a plain store, or of one type."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._values import Error, as_numpy, has_own_index, is_mask


class Nodes(ABC):
    __slots__ = ()

    @property
    @abstractmethod
    def num_nodes(self) -> int: ...

    @property
    @abstractmethod
    def ids(self) -> NDArray[Any]: ...

    @abstractmethod
    def split(self, name: str) -> NDArray[np.int64]: ...

    @property
    def train_mask(self) -> NDArray[np.bool_]:
        return self._mask("train")

    @property
    def val_mask(self) -> NDArray[np.bool_]:
        return self._mask("val")

    @property
    def test_mask(self) -> NDArray[np.bool_]:
        return self._mask("test")

    @property
    @abstractmethod
    def _shown(self) -> str: ...

    @property
    def _mask_size(self) -> int:
        return self.num_nodes

    def _mask(self, split: str) -> NDArray[np.bool_]:
        mask = np.zeros(self._mask_size, np.bool_)
        mask[self.split(split)] = True
        return mask

    def _nodes(self, given: Any, argument: str) -> NDArray[np.uint32]:
        """Checked ids, from ids, a mask, a split's name, or None for all."""
        if given is None:
            return np.arange(self.num_nodes, dtype=np.uint32)
        if isinstance(given, str):
            return self.split(given).astype(np.uint32)
        nodes = np.arange(given.start, given.stop, given.step) if isinstance(given, range) else as_numpy(given)
        if nodes.ndim != 1 or (nodes.size and nodes.dtype.kind not in "biu"):
            raise Error(f"{argument} is {nodes.dtype} of shape {nodes.shape}; give a vector of node numbers or a mask")
        if not isinstance(given, range) and is_mask(given):
            if len(nodes) != self.num_nodes:
                raise Error(f"{argument} is a mask of {len(nodes)}; give one entry for each of {self.num_nodes} nodes")
            nodes = np.flatnonzero(self._by_id(given))
        else:
            self._refuse_source_ids(given, argument)
        for node in (nodes.min(), nodes.max()) if nodes.size else ():
            if not 0 <= node < self.num_nodes:
                raise Error(f"{argument} holds {node}; the nodes of {self._shown} are 0 to {self.num_nodes - 1}")
        return nodes.astype(np.uint32)

    def _refuse_source_ids(self, given: Any, argument: str) -> None:
        """A column of integer ids would pass for the numbers of other nodes."""
        if not str(getattr(given, "name", "")).lower().endswith("id") or (values := as_numpy(given)).size == 0:
            return
        ids, texts = self.ids.astype(str), values.astype(str)
        if np.isin(texts, ids).all() and not np.array_equal(ids.take(values, mode="clip"), texts):
            raise Error(
                f"{argument} is the column {given.name!r}, whose values may be ids or the store's numbers; give "
                "pandas.Index(store.ids.astype(str)).get_indexer(column.astype(str)) for ids, or column.to_numpy()"
            )

    def _by_id(self, series: Any) -> NDArray[Any]:
        """In the order of the nodes, if it has an index that holds their ids; and else as it is."""
        if not has_own_index(series):
            return as_numpy(series)
        ids = self.ids
        index = series.index.map(str) if ids.dtype == object else series.index.to_flat_index()
        if not index.is_unique or ((rows := index.get_indexer(ids)) < 0).any():
            return series.to_numpy()
        return series.to_numpy()[rows]
