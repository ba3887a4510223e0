"""A typed store's types of node and relations, as its manifest has them. See graph/types.hpp."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

_DIRECTIONS = {"given": 1, "reverse": 1, "undirected": 2}


@dataclass(frozen=True)
class Types:
    """As the user gave them: with no reverses, and without the nodes that stand for labelled edges."""

    nodes: dict[str, int]
    relations: dict[str, int]
    widest: int
    labelled: str | None
    labels_edges: bool
    examples: range
    """The rows of the labels and the splits that are in use: nodes, or in a store with times, all its examples."""
    first_labelled: int
    """The first node of the type that has the labels."""
    timed_examples: str | None
    """In a store with times: moments, nodes, edges or links. See graph/events.hpp."""
    directed_edges: int
    widest_relation: int

    @staticmethod
    def of(attributes: Mapping[str, str]) -> Types | None:
        nodes = [(name, int(count), int(width)) for count, width, name in _entries(attributes, "type", 2)]
        if not nodes:
            return None
        relations = [
            (name, int(count), int(width), role)
            for _, _, count, width, role, name in _entries(attributes, "relation", 5)
        ]
        labels_edges = any(role == "source_end" for *_, role in relations)
        own = nodes[:-1] if labels_edges else nodes
        starts = [0, *itertools.accumulate(count for _, count, _ in nodes)]
        labelled = int(attributes["labelled_type"]) if "labelled_type" in attributes else None
        examples = range(starts[-1]) if labelled is None else range(starts[labelled], starts[labelled + 1])
        kind, rows, *_ = attributes["examples"].split() if "clock" in attributes else (None, "0")
        return Types(
            {name: count for name, count, _ in own},
            {name: count for name, count, _, role in relations if role in ("given", "undirected")},
            max(width for _, _, width in own),
            None if labelled is None else nodes[labelled][0],
            labels_edges,
            examples if kind is None else range(int(rows)),
            examples.start,
            kind,
            sum(count * _DIRECTIONS.get(role, 0) for _, count, _, role in relations),
            max((width for _, _, width, _ in relations), default=0),
        )


def _entries(attributes: Mapping[str, str], kind: str, fields: int) -> Iterator[list[str]]:
    """Each has so many fields, and then a quoted name. What follows that is left out."""
    for key in itertools.takewhile(attributes.__contains__, (f"{kind}.{number}" for number in itertools.count())):
        *figures, name = attributes[key].split(" ", fields)
        yield [*figures, re.sub(r"\\(.)", r"\1", name[1 : name.rindex("'")])]
