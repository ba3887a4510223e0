#!/usr/bin/env python3
"""Write 100M payments among 5M accounts, a Parquet file for each of 100 days, with a schema.toml; and one more day.

One payment in a thousand is fraud, and is the last step of laundering:

    1. four to seven victims pay a mule, in a burst;
    2. the mule passes the sum on, less a cut;
    3. its receiver pays that out within hours. This payment has the label.

For each of those there are four decoys, with the same steps, amounts and kinds of account, and the same wait from
step 2 to step 3. But their burst comes too late: between those two steps, or after both. So a model that has no times,
or that looks only one hop from the payment, is right about one in five at best.

The accounts of a case are drawn from the quieter nine tenths, so that its steps are among their newest ten payments.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ACCOUNTS, DAILY_PAYMENTS, DAYS = 5_000_000, 1_000_000, 100
FRAUD_SHARE = 0.001
FIRST_SECOND = 1_704_067_200  # 2024-01-01
MINUTE, HOUR, DAY = 60, 3600, 86_400

# When a burst comes, in units of the time from step 2 to step 3, before step 3. The first is laundering.
BURSTS = np.array([(2, 6), (1 / 6, 1 / 2), (1 / 6, 1 / 2), (-6, -2), (-6, -2)])

SCHEMA = """split = [0.94, 0.05, 0.01]

[nodes.account]
files = "accounts.parquet"
id = "id"

[edges.pays]
files = "days/"
source = { column = "sender", type = "account" }
target = { column = "receiver", type = "account" }
features = ["amount", "abroad"]
time = "at"
label = "fraud"
"""
NEXT_DAY = '[edges.pays]\nfiles = "next_day.parquet"\n'

Payments = dict[str, np.ndarray]  # Its accounts are ranks, with the busiest first.


def payments(
    sender: np.ndarray, receiver: np.ndarray, at: np.ndarray, amount: np.ndarray, fraud: object = 0
) -> Payments:
    return {
        "sender": sender,
        "receiver": receiver,
        "at": at.astype(np.int64),
        "amount": amount.round(2).astype(np.float32),
        "fraud": np.full(len(at), fraud, np.int8),
    }


def skewed(count: int, accounts: int, power: int, rng: np.random.Generator) -> np.ndarray:
    """The busiest hundredth of the accounts gets a tenth of the draws at a power of 2, and a fifth at 3."""
    return (accounts * rng.random(count) ** power).astype(np.int64)


def ordinary(count: int, day: int, accounts: int, rng: np.random.Generator) -> Payments:
    at = np.sort(rng.integers(day * DAY, (day + 1) * DAY, count, np.int32))
    return payments(skewed(count, accounts, 2, rng), skewed(count, accounts, 3, rng), at, rng.lognormal(4, 1.5, count))


def planted(frauds: int, accounts: int, rng: np.random.Generator) -> Payments:
    """The cases and their decoys, in order of time."""
    kind = np.arange(frauds * len(BURSTS)) % len(BURSTS)
    cases = len(kind)
    mule, sender = rng.integers(accounts // 10, accounts, (2, cases))
    paid_at = rng.uniform(DAY, (DAYS + 1) * DAY, cases)
    wait = np.exp(rng.uniform(np.log(20 * MINUTE), np.log(4 * HOUR), cases))

    case = np.repeat(np.arange(cases), rng.integers(4, 8, cases))
    taken = rng.lognormal(5, 0.6, len(case))
    taken_at = paid_at[case] - wait[case] * rng.uniform(*BURSTS[kind[case]].T)
    passed = np.bincount(case, taken) * rng.uniform(0.9, 0.98, cases)
    steps = [
        payments(skewed(len(case), accounts, 2, rng), mule[case], taken_at, taken),
        payments(mule, sender, paid_at - wait, passed),
        payments(sender, skewed(cases, accounts, 3, rng), paid_at, passed * rng.uniform(0.9, 1, cases), kind == 0),
    ]
    order = np.concatenate([step["at"] for step in steps]).argsort()
    return {name: np.concatenate([step[name] for step in steps])[order] for name in steps[0]}


def day_of_payments(day: int, count: int, cases: Payments, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
    today = slice(*cases["at"].searchsorted([day * DAY, (day + 1) * DAY]))
    rows = ordinary(count - (today.stop - today.start), day, len(ids), rng)
    places = rows["at"].searchsorted(cases["at"][today])
    rows = {name: np.insert(column, places, cases[name][today]) for name, column in rows.items()}
    rows["receiver"] = (rows["receiver"] + (rows["receiver"] == rows["sender"])) % len(ids)
    rows |= {"sender": ids[rows["sender"]], "receiver": ids[rows["receiver"]], "at": FIRST_SECOND + rows["at"]}
    return pa.table(rows | {"abroad": (rng.random(count, np.float32) < 0.1).astype(np.int8)})


def write_payments(folder: Path, scale: float, seed: int) -> None:
    rng = np.random.default_rng(seed)
    accounts, daily = round(scale * ACCOUNTS), round(scale * DAILY_PAYMENTS)
    (folder / "days").mkdir(parents=True, exist_ok=True)
    balances = rng.lognormal(7, 1, accounts).astype(np.float32)
    pq.write_table(pa.table({"id": np.arange(accounts), "balance": balances}), folder / "accounts.parquet")
    ids = rng.permutation(accounts).astype(np.int32)
    cases = planted(round(FRAUD_SHARE * daily * DAYS), accounts, rng)
    for day in range(DAYS + 1):
        file = folder / (f"days/{day:03}.parquet" if day < DAYS else "next_day.parquet")
        pq.write_table(day_of_payments(day, daily, cases, ids, rng), file, use_dictionary=False)
    (folder / "next_day.toml").write_text(NEXT_DAY)
    (folder / "schema.toml").write_text(SCHEMA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the accounts and each day's payments")
    args = parser.parse_args()
    if args.scale < 0.005:
        parser.error("below a scale of 0.005, the last day may have no fraud to test on")
    write_payments(args.folder, args.scale, args.seed)


if __name__ == "__main__":
    main()
