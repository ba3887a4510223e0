"""pyarrow as the oracle and the writer for sources_test.cpp.

Usage: arrow_oracle.py read OUT.json FILE...   what each column of these Parquet files holds
       arrow_oracle.py write FOLDER            seeded tables, as CSV, Parquet and SQLite
"""

import csv
import datetime
import decimal
import json
import random
import sqlite3
import struct
import sys
import unicodedata
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
EPOCH = datetime.datetime(1970, 1, 1)


def moment(ticks: int, unit: str) -> str:
    seconds, fraction = divmod(ticks, TICKS[unit])
    cycles, seconds = divmod(seconds, 146_097 * 86_400)  # The calendar repeats every 400 years.
    time = EPOCH + datetime.timedelta(seconds=seconds)
    digits = f".{fraction * 10**9 // TICKS[unit]:09}".rstrip("0").rstrip(".")
    return f"{time.year + 400 * cycles:04}-{time:%m-%d %H:%M:%S}{digits}"


def of_bytes(value: bytes) -> str:
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return "\\x" + value.hex()
    is_plain = min(text, default=" ") >= " " and text == text.strip(" ") and not text.startswith("\\x")
    return text if is_plain else "\\x" + value.hex()


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def cell_of(value: Any, kind: pa.DataType) -> Any:
    """Its text, {"real": R} or {"list": [R...]}. A time comes as its ticks."""
    if isinstance(value, list):
        return {"list": [repr(float("nan" if item is None else item)) for item in value]}
    if pa.types.is_floating(kind):
        return {"real": repr(float(value)), "bits": kind.bit_width}
    if pa.types.is_timestamp(kind):
        return moment(value, kind.unit)
    if pa.types.is_time(kind):
        return moment(value, kind.unit).split()[1]
    if pa.types.is_decimal(kind):
        return f"{value.normalize(decimal.Context(prec=99)):f}"
    if pa.types.is_fixed_size_binary(kind):
        return str(uuid.UUID(bytes=value)) if len(value) == 16 else "\\x" + value.hex()
    if isinstance(value, bool):
        return str(value).lower()
    return of_bytes(value) if isinstance(value, bytes) else unicodedata.normalize("NFC", str(value).strip())


def cells_of(column: pa.ChunkedArray) -> list[Any] | None:
    """None for a column that is neither flat nor of lists of numbers."""
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind) or pa.types.is_duration(kind):
        ticks = pa.int32() if kind.bit_width == 32 else pa.int64()
        column = pa.chunked_array([part.view(ticks) for part in column.chunks], ticks)
    if pa.types.is_nested(kind):
        item = getattr(kind, "value_type", None)
        if pa.types.is_map(kind) or item is None or not (is_number(item) or pa.types.is_null(item)):
            return None
    return ["" if value is None else cell_of(value, kind) for value in column.to_pylist()]


def read(out: str, *files: str) -> None:
    tables = {file: pq.ParquetFile(file, coerce_int96_timestamp_unit="us").read() for file in files}
    columns = {
        file: [{"name": name.strip(), "cells": cells_of(table.column(i))} for i, name in enumerate(table.column_names)]
        for file, table in tables.items()
    }
    Path(out).write_text(json.dumps(columns))


def every_type(draw: random.Random) -> pa.Table:
    def bits(code: str) -> Callable[[], Any]:
        return lambda: struct.unpack(code, draw.randbytes(struct.calcsize(code)))[0]

    def signed(count: int) -> Callable[[], int]:
        return lambda: draw.randrange(-(2**count), 2**count) >> draw.randrange(count)

    def scaled(count: int, scale: int) -> Callable[[], decimal.Decimal]:
        return lambda: decimal.Decimal(f"{signed(count)()}e-{scale}")

    def word() -> str:
        return "".join(draw.choices(["a", "7", " ", '"', ",", "e\u0301", "\u6f22"], k=draw.randrange(20)))

    integers = (pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64(), pa.uint64())
    makers: dict[pa.DataType, Callable[[], Any]] = {
        **{kind: bits(code) for kind, code in zip(integers, "bBhHiIqQ", strict=True)},
        **dict.fromkeys((pa.string(), pa.large_string(), pa.string_view()), word),
        **{kind: lambda: draw.randbytes(draw.randrange(4)) for kind in (pa.binary(), pa.large_binary())},
        **{pa.timestamp(unit): signed(40) for unit in ("ms", "us", "ns")},
        pa.timestamp("us", "Asia/Tokyo"): signed(55),
        pa.dictionary(pa.int32(), pa.string()): lambda: draw.choice(["north", "south", "a rather long category"]),
        pa.float32(): bits("f"),
        pa.float64(): bits("d"),
        pa.bool_(): lambda: draw.random() < 0.5,
        pa.null(): lambda: None,
        pa.date32(): signed(18),
        pa.time32("ms"): lambda: draw.randrange(86_400 * 10**3),
        pa.time64("ns"): lambda: draw.randrange(86_400 * 10**9),
        pa.duration("s"): signed(40),
        pa.decimal128(38, 10): scaled(120, 10),
        pa.decimal256(76, 3): scaled(250, 3),
        pa.binary(16): lambda: draw.randbytes(16),
        pa.list_(pa.float32()): lambda: [draw.choice([None, bits("f")()]) for _ in range(draw.randrange(4))],
        pa.large_list(pa.int16()): lambda: [bits("h")() for _ in range(3)],
        pa.list_(pa.string()): lambda: ["tag"],
    }
    rows = range(3000)
    columns = {
        str(kind): pa.array([None if draw.random() < 0.1 else make() for _ in rows], kind)
        for kind, make in makers.items()
    }
    return pa.table(columns | {"vectors": pa.array([[draw.random(), 2] for _ in rows], pa.list_(pa.float64(), 2))})


DECLARED = """
CREATE TABLE accounts (id TEXT PRIMARY KEY, balance REAL, opened DATE, seen TIMESTAMP, vip BOOLEAN, region TEXT,
                       age INTEGER, place TEXT, label TEXT, split TEXT);
CREATE TABLE payments (source TEXT REFERENCES accounts, target TEXT REFERENCES accounts (id), amount REAL, day DATE);
CREATE INDEX covering ON payments (day, amount, target, source);
"""


def write(where: str) -> None:
    draw, folder = random.Random(1), Path(where)

    def maybe(value: Any) -> Any:
        return None if draw.random() < 0.1 else value

    def day() -> datetime.date:
        return datetime.date(1960, 1, 1) + datetime.timedelta(draw.randrange(30_000))

    ids = ["007", "7", "1e3", "caf\u00e9", "a,b", *(f"{n:05}" for n in range(3000))]
    accounts = [
        {
            "id": name,
            "balance": maybe(draw.gauss(0, 1) * 10 ** draw.randrange(-8, 18)),
            "opened": maybe(day()),
            "seen": EPOCH + datetime.timedelta(seconds=1.7e9 + draw.random() * 1e5),
            "vip": maybe(draw.random() < 0.5),
            "region": maybe(draw.choice(["north", "south", "far, far away"])),
            "age": maybe(draw.randrange(100)),
            "place": [draw.random(), draw.random(), 1e-9],
            "label": maybe(draw.choice(["open", "closed"])),
            "split": draw.choice(["train", "val", "test"]),
        }
        for name in ids
    ]
    payments = [
        {"source": draw.choice(ids), "target": draw.choice(ids), "amount": 1e9 + draw.random(), "day": day()}
        for _ in range(20_000)
    ]
    database = sqlite3.connect(folder / "bank.db")
    database.executescript(DECLARED)
    for name, rows in {"accounts": accounts, "payments": payments}.items():
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{name}.parquet", row_group_size=7000)
        plain = [[v if v is None or isinstance(v, int | float) else str(v) for v in row.values()] for row in rows]
        database.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(rows[0]))})", plain)
    database.commit()

    # As a job leaves them: one part is empty, and one has its columns in another order.
    (folder / "parts").mkdir()
    (folder / "parts" / "_SUCCESS").touch()
    table = pa.Table.from_pylist(payments)
    for number, part in {1: table[:0], 2: table[:900], 10: table[900:].select([3, 1, 0, 2])}.items():
        pq.write_table(part, folder / "parts" / f"part-{number}.snappy.parquet")
    pq.write_table(every_type(draw), folder / "types.parquet", row_group_size=1100)
    pq.write_table(pa.table({"id": ids[:3], "x": [1, 2, 3], "tags": [{"a": 1}] * 3}), folder / "nested.parquet")
    pq.write_table(pa.table({"id": ids[:2], "note": ["x" * 2**23, "y"]}), folder / "long.parquet", compression="zstd")
    pq.write_table(pa.table({"time": [10, 20, 30], "a": [1.5, None, 3], "b": [4, 5, 6]}), folder / "series.parquet")


if __name__ == "__main__":
    read(*sys.argv[2:]) if sys.argv[1] == "read" else write(sys.argv[2])
