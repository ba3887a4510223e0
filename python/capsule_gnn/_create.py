"""Makes a store, or adds to one. Every source reaches the library as files or Arrow streams, so its checks, its budget
and its rules hold for all."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _library
from ._library import Listener
from ._sources import arrays, frames, graph_objects, graphbolt, parquet, schema, tables
from ._sources.stage import ImportCall, Stage
from ._store import Store
from ._values import Error, is_instance, size_in_bytes, warn

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .options import CreateOptions, UpdateOptions

_Stager = Callable[[Any, Stage], ImportCall]
IN_SOURCE = ("edges", "features", "labels", "splits", "adjacency", "series")


@_library.with_options_of("import", IN_SOURCE)
def create(
    path: str | os.PathLike[str],
    source: Any,
    *,
    time_attr: str | bool = True,
    progress: bool | None = None,
    **options: Unpack[CreateOptions],
) -> Store:
    """Imports `source` as a store at `path`, and opens it.

    source: a path that `capsule import` reads, or a GraphBolt folder; a table of edges, or a mapping of the tables
        `edges`, `nodes`, `labels` and `splits`, or of `adjacency` and `series`; a mapping that is shaped like a
        schema.toml; a mapping of arrays under PyG's names; a SciPy matrix; or a graph of PyG or DGL, with or without
        types. A table is a frame of pandas, Polars, DuckDB or pyarrow, or a path.
    time_attr: the attribute that holds the times of a Data, or of a graph with types. By default the latter's is
        "time"; False leaves that out.
    progress: whether to show bars; by default, in a terminal or a notebook.
    """
    store = Path(path).absolute()
    flags = _flags_for("import", options)
    stager = _stager_for(source)
    if isinstance(time_attr, str) and stager not in (
        graph_objects.stage_pyg,
        graph_objects.stage_dgl,
        graphbolt.stage_dataset,
    ):
        raise TypeError("time_attr is for a graph of PyG or DGL; for a table, give `time_column`")
    if stager is None:
        _library.run(Listener("import", progress), [Path(source), store], flags)
        return Store(store)

    with _stage_for(store, options, time_attr) as stage:
        _refuse_early(store, flags, stage)
        _run("import", store, stager(source, stage), stage, progress)
    made = Store(store)
    if stage.labels:
        _announce_new_form(*stage.labels, made)
    return made


@_library.with_options_of("update", IN_SOURCE)
def update(
    store: Store | str | os.PathLike[str],
    source: Any,
    *,
    progress: bool | None = None,
    **options: Unpack[UpdateOptions],
) -> Store:
    """Adds edges, nodes and labels to a store, and returns it as it is now. A Store that was opened before is stale.

    source: a table of new edges, or a mapping of any of `edges`, `nodes`, `labels` and `splits`. For a typed store, the
        path of a schema.toml of the new rows, or a mapping that is shaped like one.
    progress: whether to show bars; by default, in a terminal or a notebook.
    """
    path = (store.path if isinstance(store, Store) else Path(store)).absolute()
    _flags_for("update", options)
    with _stage_for(path, options) as stage:
        if isinstance(source, str | os.PathLike) and Path(source).suffix == ".toml":
            call = ImportCall(paths=[Path(source)])
        elif isinstance(source, Mapping):
            call = (schema.stage_schema if schema.is_schema(source) else tables.stage_tables)(source, stage)
        else:
            call = tables.stage_edge_table(source, stage)
        _run("update", path, call, stage, progress)
    return Store(path)


def _run(command: str, store: Path, call: ImportCall, stage: Stage, progress: bool | None) -> None:
    flags = [*call.flags, *_flags_for(command, stage.options)]
    _library.run(Listener(command, progress, stage.reword), [*call.paths, store], flags, stage.tables)


def _announce_new_form(dtype: str, shape: tuple[int, ...], store: Store) -> None:
    """A loss that was written for the source's labels may broadcast the store's without a word."""
    if "targets" in store._columns:
        if len(shape) == 1 or "float" not in dtype:
            warn(f"the labels were {dtype} {shape}; batches will have float32 rows of {store.num_classes}")
    elif store.num_classes and (len(shape) != 1 or "int" not in dtype):
        warn(
            f"the labels were {dtype} {shape}; batches will have an int64 class for each node. If they are amounts, "
            "give task='regression'"
        )


def _flags_for(command: str, options: Mapping[str, Any]) -> list[str]:
    for name in options.keys() & IN_SOURCE:
        raise TypeError(f"{name!r} is no option; name files in the source, as {{'edges': FILE, 'nodes': FILE}}")
    return _library.flags_for(command, options, withheld=IN_SOURCE)


def _stager_for(source: Any) -> _Stager | None:
    """None if the library reads it as it is."""
    if isinstance(source, str | os.PathLike):
        if graphbolt.is_dataset(Path(source)):
            return graphbolt.stage_dataset
        if parquet.tables_in(Path(source)):
            return tables.stage_parquet_folder
        return tables.stage_edge_table if parquet.parts_of(Path(source)) else None
    if frames.is_frame(source) and not frames.is_column(source):
        return tables.stage_edge_table
    if arrays.is_sparse(source):
        return arrays.stage_matrix
    if is_instance(source, "torch_geometric.data.data", "BaseData"):
        return graph_objects.stage_pyg
    if is_instance(source, "dgl", "DGLGraph"):
        return graph_objects.stage_dgl
    if isinstance(source, Mapping):
        if schema.is_schema(source):
            return schema.stage_schema
        return tables.stage_tables if tables.are_tables(source) else arrays.stage_arrays
    raise TypeError(
        f"a source of type {type(source).__name__} cannot be read; give a path, a mapping such as "
        "{'edge_index': ..., 'x': ..., 'y': ...}, a graph of PyG or DGL, a SciPy matrix or a DataFrame"
    )


def _stage_for(store: Path, options: Mapping[str, Any], time_attr: str | bool = True) -> Stage:
    """Where the library puts its own temporary files. The system's folder for them may be memory."""
    if (scratch := options.get("scratch")) is None:
        folder = next(folder for folder in store.parents if folder.exists())
    else:
        folder = Path(scratch).absolute()
        folder.mkdir(parents=True, exist_ok=True)
    return Stage(folder, size_in_bytes(options.get("memory")), options, time_attr)


def _refuse_early(store: Path, flags: list[str], stage: Stage) -> None:
    """Staging can take long. The library checks its options and the store's place before it finds the stage empty."""
    flags = [flag for flag in flags if not flag.startswith("--coordinates")]
    try:
        _library.run(Listener("import", False), [stage.folder, store], flags)
    except Error as error:
        if stage.folder.name not in str(error):
            raise
