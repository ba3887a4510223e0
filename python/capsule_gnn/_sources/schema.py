"""A mapping that is shaped like schema.toml, in which frames and arrays may stand for files."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._values import Error, has_own_index, is_mask, is_pandas
from . import arrays, frames
from .stage import ImportCall, Stage, Stream
from .table import Role

_FILE_KEYS = ("files", "labels", "splits", "train", "val", "test", "val_edges", "test_edges")
_GROUPS = ("nodes", "edges")


def is_schema(source: Mapping[str, Any]) -> bool:
    return isinstance(source, dict) and any(isinstance(source.get(key), Mapping) for key in (*_GROUPS, "examples"))


def stage_schema(source: Mapping[str, Any], stage: Stage) -> ImportCall:
    top = {key: value for key, value in source.items() if key not in (*_GROUPS, "examples")}
    lines = [*_lines_of(top, "source", stage)]
    for group in _GROUPS:
        for name, table in _mapping(source.get(group) or {}, f"source[{group!r}]").items():
            lines += [f"[{group}.{_toml(str(name))}]", *_lines_of(table, f"source[{group!r}][{name!r}]", stage)]
    if source.get("examples") is not None:
        lines += ["[examples]", *_lines_of(source["examples"], "source['examples']", stage)]
    path = stage.folder / "schema.toml"
    path.write_text("\n".join(lines), "utf-8")
    return ImportCall(paths=[path])


def _mapping(given: Any, shown: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise Error(f"{shown} is a {type(given).__name__}; in a schema give a dict, such as {{'files': frame}}")
    return given


def _lines_of(table: Any, shown: str, stage: Stage) -> Iterator[str]:
    ends = [_mapping(table, shown).get(key) for key in ("source", "target", "node")]
    ids = [
        table.get("id"),
        *(table.get("keys") or ()),
        *(end.get("column") for end in ends if isinstance(end, Mapping)),
    ]
    role = Role(False, [str(name) for name in ids], in_schema=True)
    for key, value in table.items():
        if value is not None and key in _FILE_KEYS:
            _require_same_order(value, key, table.get("files"), f"{shown}[{key!r}]")
            value = _staged(value, shown if key == "files" else f"{shown}[{key!r}]", role, stage)
        if value is not None:
            yield f"{_toml(str(key))} = {_toml(value)}"


def _require_same_order(value: Any, key: str, rows: Any, shown: str) -> None:
    """A Series of labels, codes or a mask goes on as an array, without its index."""
    if not (frames.is_column(value) and has_own_index(value)) or (is_pandas(rows) and value.index.equals(rows.index)):
        return
    if key in ("labels", "splits") or is_mask(value):
        raise Error(
            f"{shown} has another index than its table; make it a column of that frame, or, to match by position, "
            "give its to_numpy()"
        )


def _staged(value: Any, shown: str, role: Role, stage: Stage) -> Any:
    """A path, or a list of them."""
    if isinstance(value, str | os.PathLike):
        return Path(value).absolute()
    if isinstance(value, Stream):
        return stage.stream(value, getattr(value, "shown", shown))
    if frames.is_frame(value) and not frames.is_column(value):
        return stage.stream(frames.table_of(value, shown, role, stage), shown)
    if isinstance(value, list | tuple) and all(
        isinstance(part, str | os.PathLike) or frames.is_frame(part) for part in value
    ):
        return [_staged(part, f"{shown}[{place}]", role, stage) for place, part in enumerate(value)]
    return arrays.stage_part(None, value, shown, stage)


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_toml(str(key))} = {_toml(each)}" for key, each in value.items() if each is not None)
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1:
        return "[" + ", ".join(map(_toml, value)) + "]"
    if isinstance(value, bool | int | float | np.number | np.bool_):
        return str(value).lower()
    return json.dumps(str(value), ensure_ascii=False)  # TOML has the same escapes.
