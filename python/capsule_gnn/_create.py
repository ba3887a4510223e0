"""Makes a store. Whatever `capsule import` cannot read is first staged as files that it can, so its checks, its budget
and its rules hold for every source."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import _command
from ._sources import arrays, graph_objects, graphbolt, parquet, tables
from ._sources.stage import ImportCall, Stage
from ._store import Error, Store, is_instance, size_in_bytes

_Stager = Callable[[Any, Stage], ImportCall]


def create(path: str | os.PathLike[str], source: Any, *, memory: int | str | None = None, **options: Any) -> Store:
    """Imports `source` as a store at `path`, and opens it.

    The source is a path that `capsule import` reads; a mapping of arrays under PyG's names; a PyG `Data`; a DGL graph;
    a table of edges, or a mapping with the tables `edges`, `nodes`, `labels` and `splits`; or a GraphBolt folder. A
    table is a DataFrame or a path, to Parquet too. `options` are the flags of `capsule import`, as `undirected=True`.
    """
    store = Path(path).absolute()
    options["memory"] = memory
    flags = _flags_for(options)
    stager = _stager_for(source)
    if stager is None:
        _command.run("import", [Path(source), store], flags)
        return Store(store)

    with Stage(_scratch_for(store, options.get("scratch")), size_in_bytes(memory), options) as stage:
        _refuse_early(store, flags, stage)
        call = stager(source, stage)
        _command.run("import", [*call.paths, store], [*call.flags, *_flags_for(stage.options)], stage.reword)
    made = Store(store)
    if stage.labels:
        _announce_new_form(*stage.labels, made)
    return made


def _announce_new_form(dtype: str, shape: tuple[int, ...], store: Store) -> None:
    """A loss that was written for the source's labels may broadcast the store's without a word."""
    if "targets" in store._columns:
        if len(shape) == 1 or "float" not in dtype:
            _command.warn(f"the labels were {dtype} {shape}; batches will have float32 rows of {store.num_classes}")
    elif store.num_classes and (len(shape) != 1 or "int" not in dtype):
        _command.warn(
            f"the labels were {dtype} {shape}; batches will have an int64 class for each node. If they are amounts, "
            "give task='regression'"
        )


def _flags_for(options: Mapping[str, Any]) -> list[str]:
    files = ("edges", "features", "labels", "splits")
    for name in options.keys() & files:
        raise TypeError(f"{name!r} is no option; name files in the source, as {{'edges': FILE, 'nodes': FILE}}")
    return _command.flags_for("import", options, withheld=files)


def _stager_for(source: Any) -> _Stager | None:
    """None if the command reads it as it is."""
    if isinstance(source, str | os.PathLike):
        if graphbolt.is_dataset(Path(source)):
            return graphbolt.stage_dataset
        if parquet.tables_in(Path(source)):
            return tables.stage_parquet_folder
        return tables.stage_edge_table if parquet.parts_of(Path(source)) else None
    if is_instance(source, "pandas", "DataFrame"):
        return tables.stage_edge_table
    if is_instance(source, "torch_geometric.data.data", "BaseData"):
        return graph_objects.stage_pyg
    if is_instance(source, "dgl", "DGLGraph"):
        return graph_objects.stage_dgl
    if isinstance(source, Mapping):
        return tables.stage_tables if tables.are_tables(source) else arrays.stage_arrays
    raise TypeError(
        f"a source of type {type(source).__name__} cannot be read; give a path, a mapping such as "
        "{'edge_index': ..., 'x': ..., 'y': ...}, a PyG Data, a DGL graph or a DataFrame"
    )


def _scratch_for(store: Path, scratch: str | os.PathLike[str] | None) -> Path:
    """Where the command puts its own temporary files. The system's folder for them may be memory."""
    if scratch is None:
        return next(folder for folder in store.parents if folder.exists())
    Path(scratch).mkdir(parents=True, exist_ok=True)
    return Path(scratch).absolute()


def _refuse_early(store: Path, flags: list[str], stage: Stage) -> None:
    """Staging can take long. The command checks its options and the store's place before it finds the stage empty."""
    try:
        _command.run("import", [stage.folder, store], flags)
    except Error as error:
        if stage.folder.name not in str(error):
            raise
