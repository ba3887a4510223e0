"""A pandas frame, or anything with Arrow's stream interface, as a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._values import Error, has_own_index, is_instance, is_pandas
from .stage import Stage, announce_left_out
from .table import Role, Table, is_list, text_of


def is_frame(thing: object) -> bool:
    return is_pandas(thing) or hasattr(thing, "__arrow_c_stream__")


def is_column(thing: object) -> bool:
    kinds = [("pandas", "Series"), ("polars", "Series"), ("pyarrow", "ChunkedArray")]
    return any(is_instance(thing, *kind) for kind in kinds)


def table_of(frame: Any, shown: str, role: Role, stage: Stage) -> Table:
    import pyarrow

    if is_pandas(frame):
        return _HeldTable(_pandas_columns(frame, role, shown), shown, role, stage)
    if is_instance(frame, "polars", "DataFrame") or isinstance(frame, pyarrow.Table | pyarrow.RecordBatch):
        held = pyarrow.table(frame)
        return _HeldTable(list(zip(held.column_names, held.columns, strict=True)), shown, role, stage)
    return _SpooledTable(frame, shown, role, stage)


def _by_name(columns: list[tuple[str, Any]], shown: str) -> dict[str, Any]:
    named = dict(columns)
    if len(named) != len(columns):
        twin = Counter(name for name, _ in columns).most_common(1)[0][0]
        raise Error(f"{shown} has two columns called {twin!r}; rename one")
    return named


class _HeldTable(Table):
    def __init__(self, columns: list[tuple[str, Any]], shown: str, role: Role, stage: Stage) -> None:
        self._columns = _by_name(columns, shown)
        types = {name: values.type for name, values in self._columns.items()}
        super().__init__(shown, types, role, stage.piece_bytes)

    def read(self, names: list[str], rows: int) -> Iterator[list[Any]]:
        import pyarrow

        return (
            batch.columns for batch in pyarrow.table([self._columns[name] for name in names], names).to_reader(rows)
        )


class _SpooledTable(Table):
    """A stream may go by only once, and a query that is run again may give its rows in another order. So its batches
    are kept on disk as they come."""

    def __init__(self, source: Any, shown: str, role: Role, stage: Stage) -> None:
        import pyarrow

        self._path = stage.new_file("_spooled", shown)
        try:
            reader = pyarrow.RecordBatchReader.from_stream(source)
            with self._path.open("wb") as file, pyarrow.ipc.new_stream(file, reader.schema) as writer:
                for batch in reader:
                    writer.write_batch(batch)
        except pyarrow.ArrowException as error:
            raise Error(f"cannot read {shown}: {error}; give a table with named columns") from error
        types = _by_name([(field.name, field.type) for field in reader.schema], shown)
        super().__init__(shown, types, role, stage.piece_bytes)

    def read(self, names: list[str], rows: int) -> Iterator[list[Any]]:
        import pyarrow

        with pyarrow.OSFile(str(self._path)) as file:
            for batch in pyarrow.ipc.open_stream(file):
                for first in range(0, len(batch), rows):
                    yield batch.slice(first, rows).select(names).columns


def _pandas_columns(frame: Any, role: Role, shown: str) -> list[tuple[str, Any]]:
    named = [(str(name), frame.iloc[:, place]) for place, name in enumerate(frame.columns)]
    return [(name, _as_arrow(values)) for name, values in [*_index_columns(frame, role, shown), *named]]


def _index_columns(frame: Any, role: Role, shown: str) -> list[tuple[str, Any]]:
    """An index with no name gets an empty heading: the library takes that for ids only if the edges fit it."""
    index = frame.index
    lacks_ends = role.of_edges and len(frame.columns) + sum(name is not None for name in index.names) < 2
    if index.names == [None] and not role.of_edges and not role.in_schema:
        return [("", index)] if has_own_index(frame) else []
    levels, left_out = [], []
    for place, name in enumerate(index.names):
        level = index.get_level_values(place)
        if name is None and not (lacks_ends and has_own_index(frame)):
            left_out += [f"level {place}"] if index.nlevels > 1 or level.dtype.kind not in "iu" else []
        elif name is None or name not in frame.columns:
            levels.append((f"level_{place}" if name is None else str(name), level))
    announce_left_out(left_out, f"{shown}: these levels of the index have no name")
    return levels


def _as_arrow(values: Any) -> Any:
    """Numbers are not copied. What Arrow has no type for becomes lists of numbers, or else texts."""
    import pyarrow

    if str(getattr(getattr(values.dtype, "categories", None), "dtype", "")).startswith("interval"):  # From pandas.cut.
        values = values.map(str, na_action="ignore")
    try:
        array = pyarrow.array(values, from_pandas=True)
        if not isinstance(array.type, pyarrow.BaseExtensionType):
            return array
    except (pyarrow.ArrowException, OverflowError, TypeError):
        pass
    cells = [None if is_gap else cell for cell, is_gap in zip(values, values.isna(), strict=True)]
    if all(cell is None or (is_list(cell) and np.asarray(cell).dtype.kind in "biuf") for cell in cells):
        return pyarrow.array([None if cell is None else np.ravel(cell).astype(float) for cell in cells])
    texts = pyarrow.array([None if cell is None else text_of(cell) for cell in cells], pyarrow.large_string())
    is_plain = values.dtype.kind != "c" and not any(is_list(cell) or isinstance(cell, dict | set) for cell in cells)
    return texts if is_plain else pyarrow.StructArray.from_arrays([texts], ["text"], mask=texts.is_null())
