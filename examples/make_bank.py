#!/usr/bin/env python3
"""Make up the small bank of docs/databases.md, in the current folder. Usage: make_bank.py [SEED]

It writes bank.db, a list of the accounts that nobody has reviewed, and the next week's rows as two CSV files.
A mule is an account that collects what the victims of scams pay. Its own row looks like any other.
"""

import csv
import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

TABLES = """
CREATE TABLE devices (id INTEGER PRIMARY KEY, system TEXT, age REAL);
CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance REAL, region TEXT, device REFERENCES devices, is_mule INT);
CREATE TABLE payments (payer REFERENCES accounts, payee REFERENCES accounts, amount REAL, channel TEXT, is_scam INT);
"""
DEVICES, ACCOUNTS, NEW_ACCOUNTS = 800, 1000, 200
SHARED_DEVICES = 20  # Half of the mules use one of these.


def make_account(number, is_mule):
    device = random.randrange(SHARED_DEVICES if is_mule and random.random() < 0.5 else DEVICES)
    return number, round(random.lognormvariate(7, 1), 2), random.choice(["north", "south", "west"]), device


def make_payments(payee, is_mule):
    for is_scam in [False] * random.randint(1, 5) + [True] * (random.randint(2, 5) if is_mule else 0):
        amount = round(random.lognormvariate(5.5, 0.5) if is_scam else random.lognormvariate(4, 1), 2)
        channel = random.choice(["app", "web"] if is_scam else ["app", "web", "card", "branch"])
        yield random.randrange(ACCOUNTS), payee, amount, channel, int(is_scam)


def write_csv(name, headings, rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([headings, *rows])


random.seed(int(sys.argv[1]) if sys.argv[1:] else 0)
mules = [random.random() < 0.1 for _ in range(ACCOUNTS + NEW_ACCOUNTS)]
verdicts = [int(is_mule) if random.random() < 0.8 else None for is_mule in mules[:ACCOUNTS]]
devices = [(number, random.choice(["android", "ios"]), round(random.uniform(0, 6), 1)) for number in range(DEVICES)]
accounts = [make_account(*account) for account in enumerate(mules)]
payments = [payment for account in enumerate(mules) for payment in make_payments(*account)]
random.shuffle(payments)
old_payments = [row for row in payments if row[1] < ACCOUNTS]
new_payments = [row[:4] for row in payments if row[1] >= ACCOUNTS]

Path("bank.db").unlink(missing_ok=True)
with closing(sqlite3.connect("bank.db")) as bank, bank:
    bank.executescript(TABLES)
    bank.executemany("INSERT INTO devices VALUES (?, ?, ?)", devices)
    bank.executemany("INSERT INTO accounts VALUES (?, ?, ?, ?, ?)", [(*a, verdicts[a[0]]) for a in accounts[:ACCOUNTS]])
    bank.executemany("INSERT INTO payments VALUES (?, ?, ?, ?, ?)", old_payments)
    write_csv("unreviewed.csv", ["id"], bank.execute("SELECT id FROM accounts WHERE is_mule IS NULL"))

write_csv("new_accounts.csv", ["id", "balance", "region", "device"], accounts[ACCOUNTS:])
write_csv("new_payments.csv", ["payer", "payee", "amount", "channel"], new_payments)
