"""A trained model's predictions, as an array or as a frame with the user's ids."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _library, _native
from ._library import Listener
from ._runs import Run, RunLike, StoreLike, TemporaryFolder, folder_of, opened
from ._sources.stage import Stream
from ._store import Store
from ._values import Error, as_numpy

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .options import PredictOptions

Frame = Literal["pandas", "polars", "arrow"] | bool
WITHHELD = ("out", "nodes", "pairs", "store")

_CELL_TYPES = (None, np.uint64, np.float32, np.float64)  # As in TableSink::Cell, whose first is a text.


@_library.with_options_of("predict", WITHHELD)
def predict(
    run: RunLike,
    nodes: Any = None,
    *,
    pairs: Any = None,
    store: StoreLike | None = None,
    frame: Frame = False,
    progress: bool | None = None,
    **options: Unpack[PredictOptions],
) -> Any:
    """A float32 row for each node: every class's or flag's probability, or the amounts.

    run: what `train` or `adapt` gave, or the folder of a run.
    nodes: numbers as in the store's arrays, a mask, a split's name, or None for all. In a typed store, the numbers
        count in the type or the table of edges that has the labels. Its nodes may also be given by id, as "card:7".
        They must be, in a store with times whose examples are links or come from a table of their own.
    pairs: for a model of links, of shape (2, P); in a typed store, ids such as "card:7".
    store: another graph with the same features, or the run's own if it has grown or moved.
    frame: True gives a pandas frame in place of the array, with your ids and the columns of `capsule predict`'s CSV;
        "polars" and "arrow" give theirs. With `top` there is always a frame.
    progress: whether to show bars; by default, in a terminal or a notebook.
    """
    flags = _library.flags_for("predict", options, withheld=WITHHELD)
    if frame not in (True, False, "pandas", "polars", "arrow"):
        raise Error(f"there is no frame {frame!r}; give True, 'pandas', 'polars' or 'arrow'")
    if nodes is not None and pairs is not None:
        raise Error("both `nodes` and `pairs` are given; give one of them")
    folder = folder_of(run)
    if store is not None:
        graph = opened(store)
        flags.append(f"--store={graph.path.absolute()}")
    else:
        graph = Store(_native.store_of_run(folder, _Deaf("predict", False)))
    temporary = TemporaryFolder(beside=graph.path)
    try:
        tables = {}
        if isinstance(nodes, str):
            flags.append(f"--split={nodes}")
        elif nodes is not None or pairs is not None:
            name = "nodes" if pairs is None else "pairs"
            tables[temporary.path / name] = _Ids(_listed(graph, nodes) if pairs is None else _ends_of(graph, pairs))
            flags.append(f"--{name}={temporary.path / name}")
        out = temporary.path / "predictions.npy"
        columns = _native.Columns() if frame or options.get("top") else None
        _library.run(
            Listener("predict", progress, temporary.reword), [folder], [f"--out={out}", *flags], tables, columns
        )
        return np.load(out) if columns is None else _as_frame(columns, frame)
    finally:
        temporary.remove()


class Model(Run):
    """A run that predicts."""

    @_library.with_options_of("predict", WITHHELD)
    def predict(
        self,
        nodes: Any = None,
        *,
        pairs: Any = None,
        store: StoreLike | None = None,
        frame: Frame = False,
        progress: bool | None = None,
        **options: Unpack[PredictOptions],
    ) -> Any:
        """As `capsule_gnn.predict`, with this model."""
        return predict(self, nodes, pairs=pairs, store=store, frame=frame, progress=progress, **options)


class _Deaf(Listener):
    """For what the command will say again."""

    def warn(self, line: str) -> None:
        pass


class _Ids(Stream):
    def __init__(self, columns: Mapping[str, Any]) -> None:
        import pyarrow

        super().__init__()
        self._columns = {name: pyarrow.array(ids) for name, ids in columns.items()}

    def fields(self) -> list[tuple[str, Any]]:
        return [(name, ids.type) for name, ids in self._columns.items()]

    def pieces(self) -> Iterator[list[Any]]:
        import pyarrow

        return (batch.columns for batch in pyarrow.table(self._columns).to_batches())


def _as_frame(columns: _native.Columns, kind: Frame) -> Any:
    import pyarrow

    names, arrays = [], []
    for name, cell_type, values, ends in columns.take():
        names.append(name)
        if (dtype := _CELL_TYPES[cell_type]) is not None:
            numbers = np.frombuffer(values, dtype)
            arrays.append(pyarrow.array(numbers.view(np.int64) if dtype is np.uint64 else numbers))
        else:
            buffers = [None, pyarrow.py_buffer(ends), pyarrow.py_buffer(values)]
            arrays.append(
                _as_given(name, pyarrow.Array.from_buffers(pyarrow.large_string(), len(ends) // 8 - 1, buffers))
            )
    table = pyarrow.table(arrays, names)
    if kind == "polars":
        import polars

        return polars.from_arrow(table)
    return table if kind == "arrow" else table.to_pandas()


def _as_given(name: str, texts: Any) -> Any:
    """A store keeps ids and classes as texts. They are integers again if all were, so that a join finds them."""
    import pyarrow

    times = [pyarrow.float64(), pyarrow.timestamp("ns", "UTC"), pyarrow.timestamp("ns")] if name == "time" else []
    for kind in (pyarrow.int64(), pyarrow.uint64(), *times):
        try:
            values = texts.cast(kind)
        except pyarrow.ArrowException:
            continue
        if name == "time" or values.cast(texts.type).equals(texts):  # Unlike 007.
            return values
    return texts


def _rows_of(store: Store, given: Any, argument: str) -> NDArray[Any]:
    if store.num_graphs or store._types:  # Its predictions are not of all nodes, as `Store` would check them.
        rows, count = as_numpy(given), len(store._examples)
        if rows.dtype.kind == "b" and rows.shape == (count,):
            rows = np.flatnonzero(store._by_id(given))
        elif rows.dtype.kind in "iu":
            store._refuse_source_ids(given, argument)
        if rows.size and (rows.dtype.kind not in "iu" or rows.ndim != 1 or np.any((rows < 0) | (rows >= count))):
            noun = "graphs" if not store._types else "edges" if store._types.labels_edges else "nodes"
            raise Error(f"{argument} does not fit {count} {noun}; give their numbers from 0, or a mask")
    else:
        rows = store._nodes(given, argument)
    if len(rows) == 0:
        raise Error(f"{argument} is empty; give at least one")
    return rows


def _are_typed_ids(store: Store, given: NDArray[Any]) -> bool:
    return bool(store._types) and given.size != 0 and all(isinstance(one, str) for one in given.flat)


def _listed(store: Store, nodes: Any) -> dict[str, Any]:
    """The library knows nodes only by the source's ids."""
    if store._types and (given := as_numpy(nodes)).ndim == 1 and _are_typed_ids(store, given):
        return {"node": given}
    if store._types and store._types.timed_examples in ("moments", "links"):
        raise Error(f"the examples of {store.path} are not its nodes; give a split's name, or ids such as 'card:7'")
    ids = store.ids[_rows_of(store, nodes, "nodes")]
    if store._types and store._types.labels_edges:
        return {"row": ids}
    return {
        "node": [f"{store._types.labelled}:{own}" for own in ids] if store._types and store._types.labelled else ids
    }


def _ends_of(store: Store, pairs: Any) -> dict[str, Any]:
    ends = as_numpy(pairs)
    if ends.ndim != 2 or len(ends) != 2:
        raise Error(f"pairs has the shape {ends.shape}; give (2, pairs), as in edge_index")
    if _are_typed_ids(store, ends):
        return {"source": ends[0], "target": ends[1]}
    if store._types:
        raise Error(f"{store.path} has types of node, and pairs holds numbers; give ids with their types, as 'card:7'")
    ids = store.ids
    return {"source": ids[_rows_of(store, ends[0], "pairs")], "target": ids[_rows_of(store, ends[1], "pairs")]}
