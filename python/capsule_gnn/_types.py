"""A typed store's types of node and relations, as its manifest has them. See graph/types.hpp."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Types:
    """As the user gave them: with no reverses, and without the nodes that stand for labelled edges."""

    nodes: dict[str, int]
    relations: dict[str, int]
    widest: int
    labelled: str | None
    labels_edges: bool
    examples: range
    """The store's nodes that labels, ids and splits are about."""

    @staticmethod
    def of(attributes: Mapping[str, str]) -> Types | None:
        nodes = [(name, int(count), int(width)) for count, width, name in _entries(attributes, "type", 2)]
        if not nodes:
            return None
        relations = [(name, int(count), role) for _, _, count, _, role, name in _entries(attributes, "relation", 5)]
        labels_edges = any(role == "source_end" for _, _, role in relations)
        own = nodes[:-1] if labels_edges else nodes
        starts = [0, *itertools.accumulate(count for _, count, _ in nodes)]
        labelled = int(attributes["labelled_type"]) if "labelled_type" in attributes else None
        return Types(
            {name: count for name, count, _ in own},
            {name: count for name, count, role in relations if role in ("given", "undirected")},
            max(width for _, _, width in own),
            None if labelled is None else nodes[labelled][0],
            labels_edges,
            range(starts[-1]) if labelled is None else range(starts[labelled], starts[labelled + 1]),
        )


def _entries(attributes: Mapping[str, str], kind: str, fields: int) -> Iterator[list[str]]:
    """Each has so many fields, and then a quoted name."""
    for key in itertools.takewhile(attributes.__contains__, (f"{kind}.{number}" for number in itertools.count())):
        *figures, name = attributes[key].split(" ", fields)
        yield [*figures, re.sub(r"\\(.)", r"\1", name[1:-1])]
