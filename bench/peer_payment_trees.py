#!/usr/bin/env python3
"""Find make_payments.py's fraud by a payment's own columns, with scikit-learn's boosted trees; print one JSON line.

`test` is the PR-AUC.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score

HONEST_ROWS = 1_000_000  # Trees on two columns learn no more from more.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--train", type=int, required=True, help="so many of the first payments")
    parser.add_argument("--test", type=int, required=True, help="so many of the last")
    args = parser.parse_args()

    table = pq.read_table(args.tables / "days", columns=["amount", "abroad", "fraud"])
    x, y = np.stack([table["amount"].to_numpy(), table["abroad"].to_numpy()], 1), table["fraud"].to_numpy()
    train = np.union1d(np.flatnonzero(y[: args.train]), np.arange(0, args.train, max(1, args.train // HONEST_ROWS)))
    trees = HistGradientBoostingClassifier(class_weight="balanced", random_state=0).fit(x[train], y[train])
    print(json.dumps({"test": average_precision_score(y[-args.test :], trees.decision_function(x[-args.test :]))}))


if __name__ == "__main__":
    main()
