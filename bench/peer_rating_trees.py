#!/usr/bin/env python3
"""Print the test AUC of boosted trees on a table of ratings, given aggregates of only the earlier ones."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score


def summary(earlier: list[tuple[float, float]], now: float) -> list[float]:
    """Their number, their share of negatives, that of the last three, the last one's sign, and its age."""
    if not earlier:
        return [0, -1, -1, -1, -1]
    signs = [negative for negative, _ in earlier]
    return [len(signs), fmean(signs), fmean(signs[-3:]), signs[-1], now - earlier[-1][1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="source, target, negative and time, with no two times equal")
    parser.add_argument("--train", type=int, required=True)
    parser.add_argument("--test", type=int, required=True)
    args = parser.parse_args()
    ratings = np.loadtxt(args.table, delimiter=",", skiprows=1)
    ratings = ratings[ratings[:, 3].argsort()]
    lists: dict[tuple[str, float], list[tuple[float, float]]] = defaultdict(list)
    by_pair: dict[tuple[float, float], float] = {}
    rows = []
    for source, target, negative, now in ratings:
        sides = [summary(lists[way, end], now) for way in ("got", "gave") for end in (source, target)]
        rows.append([*np.concatenate(sides), by_pair.get((target, source), -1)])
        lists["got", target].append((negative, now))
        lists["gave", source].append((negative, now))
        by_pair[source, target] = negative
    trees = HistGradientBoostingClassifier(random_state=0).fit(rows[: args.train], ratings[: args.train, 2])
    scores = trees.predict_proba(rows[-args.test :])[:, 1]
    print(json.dumps({"test": roc_auc_score(ratings[-args.test :, 2], scores)}))


if __name__ == "__main__":
    main()
