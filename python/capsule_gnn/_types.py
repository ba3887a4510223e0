"""A typed store's types of node, relations and times, as its manifest has them. See graph/types.hpp and events.hpp."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._values import Error, as_numpy

EdgeKey = tuple[str, str, str]


@dataclass(frozen=True)
class NodeKind:
    number: int
    name: str
    first: int  # Among all the store's nodes.
    count: int
    width: int  # Zero if import has made its features.
    has_times: bool
    has_labels: bool


@dataclass(frozen=True)
class Relation:
    number: int
    name: str
    source: NodeKind
    target: NodeKind
    count: int  # Of the rows that were given.
    width: int
    role: str
    log: int | None  # In a store with times, the table that has its rows.
    has_times: bool

    @property
    def key(self) -> EdgeKey:
        source, target = self.source.name, self.target.name
        if self.role == "reverse":
            return source, "rev_" + _short_name(target, self.name.removeprefix("rev_"), source), target
        return source, _short_name(source, self.name, target), target


_LAST_SECOND = 253_402_300_800


def long_name(key: EdgeKey) -> str:
    """PyG and DGL let relations between other types share a name, and a store does not."""
    return "__".join(key)


def _short_name(source: str, name: str, target: str) -> str:
    found = re.fullmatch(f"{re.escape(source)}__(.+)__{re.escape(target)}", name)
    return found[1] if found else name


@dataclass(frozen=True)
class Clock:
    """Users count in their source's unit, which for dates is the second. The store counts in ticks."""

    has_dates: bool
    digits: int

    def ticks_of(self, times: Any, argument: str) -> NDArray[np.int64]:
        """Rounded down."""
        given = as_numpy(times)
        if given.dtype.kind in "iu":
            ticks, is_whole = given.astype(np.int64) * 10**self.digits, np.abs(given / 2**62) < 10.0**-self.digits
        elif given.dtype.kind == "f":
            scaled = given.astype(np.float64) * 10**self.digits
            is_whole = np.abs(scaled) < 2**62
            ticks = np.rint(np.where(is_whole, scaled, 0)).astype(np.int64)
            ticks -= self.times_of(ticks).astype(given.dtype) > given  # In its own type, float32's 0.7 is 0.7.
        elif self.has_dates:
            seconds, places = np.asarray(times, "datetime64[s]"), -(-self.digits // 3)
            is_whole = ~np.isnat(seconds) & (np.abs(seconds.astype(np.int64) / 2**62) < 1000.0**-places)
            fine = np.asarray(times, f"datetime64[{('s', 'ms', 'us', 'ns')[places]}]") if is_whole.all() else seconds
            ticks = fine.astype(np.int64) // 10 ** (3 * places - self.digits)
        else:
            raise Error(f"{argument} holds {given.dtype}, and the store's times are numbers; give those")
        if self.has_dates and given.dtype.kind in "iuf" and (given > _LAST_SECOND).any():
            raise Error(
                f"{argument} holds {given.max()}, which as seconds is past the year 9999; give seconds or dates"
            )
        if not is_whole.all():
            raise Error(f"{argument} holds {given[~is_whole][0]}, which is no time of this store; give each a time")
        return ticks

    def times_of(self, ticks: Any) -> Any:
        """Of an array or a tensor: integers, unless the store has fractions."""
        if self.digits == 0:
            return ticks
        return (ticks.double() if hasattr(ticks, "double") else ticks) / 10**self.digits


@dataclass(frozen=True)
class Types:
    """Without the type and the relations that stand for labelled edges."""

    kinds: list[NodeKind]
    directed: list[Relation]
    """With the reverses."""
    widest: int
    labelled: str | None
    labels_edges: bool
    examples: range
    """The rows of the labels and the splits that are in use: nodes, or in a store with times, all its examples."""
    timed_examples: str | None
    """In a store with times: moments, nodes, edges or links."""
    clock: Clock | None

    @staticmethod
    def of(attributes: Mapping[str, str], columns: Collection[str]) -> Types | None:
        timed, rows, *_ = attributes["examples"].split() if "clock" in attributes else (None, "0")
        labelled = int(attributes["labelled_type"]) if "labelled_type" in attributes else None
        kinds: list[NodeKind] = []
        widths = []
        for number, ([count, width], name, made) in enumerate(_entries(attributes, "type", 2)):
            start = kinds[-1].first + kinds[-1].count if kinds else 0
            own_width, has_times = 0 if made == "1" else int(width), f"node_times.{number}" in columns
            has_labels = number == labelled and timed in (None, "nodes")
            kinds.append(NodeKind(number, name, start, int(count), own_width, has_times, has_labels))
            widths.append(int(width))
        if not kinds:
            return None
        logs = {int(each): log for log, listed in enumerate(_numbered(attributes, "events")) for each in listed.split()}
        relations = []
        for number, ([source, target, count, width, role], name, _) in enumerate(_entries(attributes, "relation", 5)):
            log = logs.get(number - (role == "reverse"))
            ends, has_times = (kinds[int(source)], kinds[int(target)]), f"events.{log}.times" in columns
            relations.append(Relation(number, name, *ends, int(count), int(width), role, log, has_times))
        directed = [relation for relation in relations if not relation.role.endswith("_end")]
        labels_edges = len(directed) != len(relations)
        own = kinds[:-1] if labels_edges else kinds
        first, last = (kinds[0], kinds[-1]) if labelled is None else (kinds[labelled], kinds[labelled])
        return Types(
            own,
            directed,
            max(widths[: len(own)]),
            None if labelled is None else first.name,
            labels_edges,
            range(int(rows)) if timed else range(first.first, last.first + last.count),
            timed,
            Clock(attributes["clock"] == "dates", int(attributes["clock_digits"])) if timed else None,
        )

    @property
    def nodes(self) -> dict[str, int]:
        return {kind.name: kind.count for kind in self.kinds}

    @property
    def relations(self) -> dict[str, int]:
        return {relation.name: relation.count for relation in self.directed if relation.role != "reverse"}

    @property
    def directed_edges(self) -> int:
        return sum(relation.count * (2 if relation.role == "undirected" else 1) for relation in self.directed)

    @property
    def widest_relation(self) -> int:
        return max((relation.width for relation in self.directed), default=0)

    def node_named(self, name: str) -> NodeKind:
        for kind in self.kinds:
            if kind.name == name:
                return kind
        raise Error(f"there is no type of node {name!r}; give one of {', '.join(map(repr, self.nodes))}")

    def relation_named(self, key: str | tuple[str, ...]) -> Relation:
        found = [each for each in self.directed if key in (each.key, each.key[::2], each.key[1], long_name(each.key))]
        if len(found) == 1:
            return found[0]
        known = [*([] if found else self.nodes), *(each.key for each in found or self.directed)]
        cause = f"{len(found)} relations are" if found else "no type or relation is"
        raise Error(f"{cause} called {key!r}; give one of {', '.join(map(repr, known[:20]))}")


def _numbered(attributes: Mapping[str, str], kind: str) -> Iterator[str]:
    keys = itertools.takewhile(attributes.__contains__, (f"{kind}.{number}" for number in itertools.count()))
    return (attributes[key] for key in keys)


def _entries(attributes: Mapping[str, str], kind: str, fields: int) -> Iterator[tuple[list[str], str, str]]:
    """Each has so many fields, a quoted name, and what follows that."""
    for entry in _numbered(attributes, kind):
        *figures, rest = entry.split(" ", fields)
        name, _, after = rest[1:].rpartition("'")
        yield figures, re.sub(r"\\(.)", r"\1", name), after.strip()
