#!/usr/bin/env python3
"""Score AMLSim's accounts with scikit-learn's boosted trees, on the split of a capsule store; print one JSON line.

The trees see an account's balance, and ten aggregates of its transfers: their count, sum, mean and largest amount, and
the number of distinct partners, both in and out. Their size, number and class weights are chosen on the validation
accounts. `test` is the PR-AUC.
"""

import argparse
import json
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from peer_graph import SPLITS, Store
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

MOST_TREES, TREES_BETWEEN_SCORES = 500, 10


def aggregates(transfers: pd.DataFrame, own: str, partner: str) -> pd.DataFrame:
    groups = transfers.groupby(own)
    return groups["value"].agg(["count", "sum", "mean", "max"]).join(groups[partner].nunique()).add_prefix(f"{own} ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder of nodes.csv and transactions.csv")
    parser.add_argument("store", type=Path, help="of those tables, so its nodes are the rows of nodes.csv")
    args = parser.parse_args()

    accounts = pd.read_csv(args.tables / "nodes.csv", index_col="nodeid")
    transfers = pd.read_csv(args.tables / "transactions.csv")
    ends = "sourceNodeId", "targetNodeId"
    table = accounts[["init_balance"]].join([aggregates(transfers, *ends), aggregates(transfers, *ends[::-1])])
    x, y, store = table.fillna(0).to_numpy(), accounts["isFraud"].to_numpy(), Store(args.store)
    if not np.array_equal(store.integers("labels"), y):
        raise SystemExit(f"the nodes of {args.store} are not the rows of nodes.csv")
    train, val, test = (store.integers(name).numpy() for name in SPLITS)

    scores = []
    for leaves, weights in product([4, 8, 31], [None, "balanced"]):
        trees = HistGradientBoostingClassifier(
            learning_rate=0.05, max_iter=MOST_TREES, max_leaf_nodes=leaves, class_weight=weights, early_stopping=False
        ).fit(x[train], y[train])
        for margins in islice(trees.staged_decision_function(x), TREES_BETWEEN_SCORES - 1, None, TREES_BETWEEN_SCORES):
            scores.append([average_precision_score(y[rows], margins[rows]) for rows in (val, test)])
    print(json.dumps({"test": max(scores, key=lambda pair: pair[0])[1]}))


if __name__ == "__main__":
    main()
