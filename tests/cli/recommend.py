"""From a user's files to the top k and its metrics, against brute force in NumPy. Usage: recommend.py COMMAND"""

import contextlib
import csv
import gzip
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

COMMAND = sys.argv[1]
RANDOM = np.random.default_rng(0)
os.environ["CUDA_VISIBLE_DEVICES"] = ""


def run(line):
    done = subprocess.run([COMMAND, *line.split(), "--json"], capture_output=True, text=True, check=False)
    return json.loads(done.stdout) | {"said": done.stderr}


def succeed(line):
    report = run(line)
    assert "error" not in report, report["said"]
    return report


def check_refused(line, words):
    report = run(line)
    assert words in report.get("error", ""), report


def table(path):
    with Path(path).open() as text:
        return list(csv.reader(text))


def save(path, rows, separator=","):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))


def embeddings(words):
    succeed(f"predict {words} --embeddings --out rows.csv")
    return {row[0]: np.array(row[1:], np.float32).astype(float) for row in table("rows.csv")[1:]}


def grouped(pairs):
    targets = defaultdict(set)
    for query, target in pairs:
        targets[query].add(target)
    return targets


def top_of(scores, known, k):
    return sorted((node for node in scores if node not in known), key=lambda node: -scores[node])[:k]


def check_metrics(report, prefix, scores_of, wanted, known, k=20):
    recall, ndcg, places = [], [], []
    gains = 1 / np.log2(np.arange(k) + 2)
    for query, targets in wanted.items():
        if not (targets := targets - known[query]):
            continue
        scores = scores_of(query)
        found = np.array([node in targets for node in top_of(scores, known[query], k)])
        recall.append(found.sum() / len(targets))
        ndcg.append(gains[: len(found)][found].sum() / gains[: len(targets)].sum())
        rivals = np.array([score for node, score in scores.items() if node not in targets | known[query]])
        places += [1 + (rivals > scores[node]).sum() + (rivals == scores[node]).sum() / 2 for node in targets]
    expected = {"recall": recall, "ndcg": ndcg, "mrr": 1 / np.array(places), "hits": np.array(places) <= 10}
    for name, values in expected.items():
        assert abs(report[f"{prefix}_{name}"] - np.mean(values)) < 1e-5, (prefix, name, report, np.mean(values))


def check_top(path, sources, scores_of, known, k):
    heading, *lines = table(path)
    assert heading == ["source", "rank", "target", "score"]
    expected = [(one, top_of(scores_of(one), known[one], k)) for one in sources]
    assert [line[:2] for line in lines] == [[one, str(i + 1)] for one, top in expected for i in range(len(top))]
    best = [scores_of(one)[target] for one, top in expected for target in top]
    assert np.allclose([float(line[3]) for line in lines], best, atol=1e-4)
    assert np.allclose([scores_of(line[0])[line[2]] for line in lines], best, atol=1e-4)
    assert not any(target in known[source] for source, _, target, _ in lines)
    assert len({(line[0], line[2]) for line in lines}) == len(lines)


def check_ratings():
    """Each user likes the items of one of six shelves, and user 0 has nearly all there are."""
    liked = {user: RANDOM.choice(15, RANDOM.integers(5, 12), replace=False) * 6 + user % 6 for user in range(150)}
    liked[0] = np.arange(89)
    train, val, test = (
        [(user, item) for user, items in liked.items() for item in items[part]]
        for part in (slice(3, None), slice(2, 3), slice(2))
    )
    for name, pairs in {"train": train + train[:9], "val": val, "test": [*test, train[5], (7, 999)]}.items():
        save(f"{name}.csv", [("user_id", "item_id", "stars"), *((*pair, 5) for pair in pairs)])
    types = "--source-type user --target-type item"
    imported = succeed(f"import --edges train.csv --val-edges val.csv --test-edges test.csv {types} shop")
    assert "1 more are left out" in imported["said"]
    Path("shop.toml").write_text(subprocess.check_output([COMMAND, "info", "--schema", "shop"], text=True))
    assert succeed("import shop.toml again")["fingerprint"] == imported["fingerprint"]
    check_refused("update shop --edges val.csv", "held-out links of its own")

    train, val, test = ([(f"user:{user}", f"item:{item}") for user, item in pairs] for pairs in (train, val, test))
    items = sorted({item for _, item in train}, key=lambda item: int(item[5:]))
    counts = {item: sum(item == other for _, other in train) for item in items}
    for flags in ("--model sage --hidden 8 --epochs 1 --metric recall", "--model embedding --loss bpr --epochs 2", ""):
        report = succeed(f"train shop --out run {flags}")
        rows = embeddings("run")
        in_order = [node for node in rows if node in items]

        def scores_of(user, rows=rows, in_order=in_order):
            return {item: rows[user] @ rows[item] for item in in_order}

        for split, wanted, known in (("val", val, train), ("test", test, train + val)):
            check_metrics(report, split, scores_of, grouped(wanted), grouped(known))
            if "sage" not in flags:
                popular = {item: counts[item] for item in in_order}
                check_metrics(
                    report, f"{split}_popularity", lambda _, popular=popular: popular, grouped(wanted), grouped(known)
                )
        succeed("predict run --top 10 --out top.csv")
        check_top("top.csv", [node for node in rows if node.startswith("user")], scores_of, grouped(train), 10)
    assert (report["metric"], report["baseline"]) == ("recall", "popularity")
    assert report["test"] > 0.9 > 2 * report["test_baseline"]
    assert "1 of the test links are not scored" in report["said"]
    save("some.csv", [("user_id",), (9,), (4,)])
    succeed("predict run --top 3 --nodes some.csv --out top.csv")
    check_top("top.csv", ["user:9", "user:4"], scores_of, grouped(train), 3)
    check_refused("predict run --top 3 --out top.npy", ".csv")

    # Edges that a run holds out itself are still no news to their users.
    succeed(f"import --edges train.csv {types} plain")
    succeed("train plain --out flat --model embedding --epochs 2")
    rows = embeddings("flat")
    succeed("predict flat --top 90 --out top.csv")
    users = [node for node in rows if node.startswith("user")]
    check_top("top.csv", users, lambda user: {item: rows[user] @ rows[item] for item in items}, grouped(train), 90)

    later = [*reversed(table("train.csv")[41:]), ("new", 6, 5), ("new", 12, 5), ("new", "unseen", 5)]
    save("later.csv", [("user_id", "item_id", "stars"), *later])
    succeed(f"import --edges later.csv {types} later")
    save("ids.txt", [("user:9",)])
    for flags in ("--store later", "--nodes ids.txt"):
        line, budget = f"predict flat --top 3 --out top.csv {flags}", "1MiB"
        for _ in range(2):  # Reading the ids names a budget, and so may the work.
            if refusal := run(f"{line} --memory {budget}").get("error"):
                budget = refusal.split()[-1]
        succeed(f"{line} --memory {budget}")
    matched = embeddings("flat --store later")
    assert all(np.array_equal(row, rows[node]) for node, row in matched.items() if node in rows)
    assert np.allclose(matched["user:new"], (rows["item:6"] + rows["item:12"]) / 2, atol=1e-6)
    fresh, tuned = (
        succeed(f"train later --out next --epochs 1 {flags}") for flags in ("--model embedding", "--from flat")
    )
    assert tuned["loss"][0] < fresh["loss"][0]
    return liked


def check_lists(liked):
    lines = [(user, *items[2:]) for user, items in liked.items()]
    save("lists/train.txt", lines, " ")
    save("lists/test.txt", [(user, *items[:2]) for user, items in liked.items()], " ")
    for name, part in (("train", slice(2, None)), ("test", slice(2))):
        save(
            f"{name}.csv", [("user", "item"), *((user, item) for user, items in liked.items() for item in items[part])]
        )
    types = "--source-type user --target-type item"
    expected = succeed(f"import --edges train.csv --test-edges test.csv {types} tables")["fingerprint"]
    assert succeed("import lists from_folder")["fingerprint"] == expected
    saved = "\ufeff" + Path("lists/train.txt").read_text().replace("\n", " \r\n").rstrip()
    Path("saved.txt.gz").write_bytes(gzip.compress(saved.encode()))
    assert succeed(f"import --edges saved.txt.gz --test-edges lists/test.txt {types} saved")["fingerprint"] == expected
    for name in ("train", "test"):
        save(f"even/{name}.txt", [(user, *items[:5]) for user, items in liked.items()], " ")
    assert succeed("import even even.capsule")["edges"] == 750
    save("unclear.txt", [(1000 + user, *items) for user, *items in lines], " ")
    check_refused("import --edges unclear.txt unclear", "--source-type user")
    save("broken.txt", [*((user, *range(user % 9 + 1)) for user in range(9000)), (9000, 1, "x")], " ")
    check_refused(f"import --edges broken.txt {types} broken", "line 9001")


def check_triples():
    triples = sorted(
        {(f"e{head}", f"r{step}", f"e{(head + step * step) % 40}") for head in range(40) for step in range(5)}
    )
    triples = [triples[i] for i in RANDOM.permutation(len(triples))]
    splits = {"train": triples[40:], "valid": triples[:20], "test": triples[20:40]}
    for name, rows in splits.items():
        save(f"facts/{name}.txt", rows, "\t")
    relations = list(succeed("import facts kg")["relations"])

    def queries(rows):
        return grouped(
            pair
            for head, name, tail in rows
            for pair in (
                ((f"entity:{head}", name), f"entity:{tail}"),
                ((f"entity:{tail}", f"rev_{name}"), f"entity:{head}"),
            )
        )

    for decoder in ("complex", "distmult"):
        report = succeed(f"train kg --out {decoder} --decoder {decoder} --hidden 16 --negatives 16 --epochs 3")
        rows = embeddings(decoder)
        turns = np.frombuffer(Path(decoder, "model.safetensors").read_bytes()[-10 * 16 * 4 :], "<f4").reshape(10, 16)

        def scores_of(query, decoder=decoder, rows=rows, turns=turns):
            source, name = query
            row = rows[source]
            turn = turns[2 * relations.index(name.removeprefix("rev_")) + name.startswith("rev_")]
            product = (row[:8] + 1j * row[8:]) * (turn[:8] + 1j * turn[8:])
            asked = row * turn if decoder == "distmult" else np.concatenate([product.real, product.imag])
            return {node: asked @ other for node, other in rows.items()}

        assert report["metric"] == "mrr"
        check_metrics(report, "test", scores_of, queries(splits["test"]), queries(splits["train"] + splits["valid"]))
    assert succeed("train kg --out mlp --decoder mlp --hidden 16 --negatives 16 --epochs 3")["metric"] == "mrr"
    check_refused("predict distmult --top 4 --out top.csv", "--relation")
    succeed("predict distmult --top 4 --relation r2 --out top.csv")
    known = {node: queries(splits["train"])[node, "r2"] for node in rows}
    check_top("top.csv", list(rows), lambda node: scores_of((node, "r2")), known, 4)
    save("pairs.csv", [("source", "target"), ("e1", "e5")])
    succeed("predict distmult --pairs pairs.csv --relation r2 --out scores.csv")
    assert abs(float(table("scores.csv")[1][2]) - scores_of(("entity:e1", "r2"))["entity:e5"]) < 1e-5


def check_rows_under_layers():
    """A paper's topic shows only in who wrote it, and authors have no features."""
    wrote = [(paper, f"a{paper % 3 + 3 * author}") for paper in range(300) for author in RANDOM.choice(10, 2, False)]
    save("papers.csv", [("id", "pages", "topic"), *((i, RANDOM.random(), "abc"[i % 3]) for i in range(300))])
    Path("papers.toml").write_text(
        "[nodes.author]\n[nodes.paper]\nfiles = 'papers.csv'\nid = 'id'\nlabel = 'topic'\n[edges.by]\n"
        "files = 'wrote.csv'\nsource = { column = 1, type = 'paper' }\ntarget = { column = 2, type = 'author' }\n"
    )
    save("wrote.csv", [("paper", "author"), *wrote])
    succeed("import papers.toml papers")
    assert succeed("train papers --out topics --dry-run")["capsules"] == 1
    assert succeed("train papers --out topics --capsules 3 --epochs 30")["test"] > 0.95
    assert b'"embedding.weight":{"dtype":"F32","shape":[30,64]' in Path("topics/model.safetensors").read_bytes()
    succeed("predict topics --out before.csv")

    save("wrote.csv", [("paper", "author"), (0, "A new one"), *reversed(wrote)])
    succeed("import papers.toml more_papers --like papers")
    assert "1 of the 31 nodes" in succeed("predict topics --store more_papers --out after.csv")["said"]
    before, after = ([float(line[2]) for line in table(name)[1:]] for name in ("before.csv", "after.csv"))
    assert np.allclose(before[1::3], after[1::3], atol=1e-5)

    for line in ("papers", "kg --hidden 16", "plain", "plain --model sage"):
        line = f"train {line} --out tight --force --epochs 1 --cache tight.cache --disk"
        succeed(f"{line} {run(f'{line} 1KiB')['error'].split()[-1]}")
    save("strangers.csv", [("user_id", "item_id"), ("x", "y"), ("z", "y")])
    succeed("import --edges strangers.csv --like plain strangers")
    check_refused("predict tight --store strangers --embeddings --out rows.csv", "--row-width 0")
    check_refused("train papers --out tuned --loss bpr", "for links")

    assert "only by their degrees" in succeed("train papers --out degrees --method exact --epochs 1")["said"]
    succeed("train papers --out tuned --from degrees --epochs 1")
    check_refused("train papers --out tuned --method exact --row-width 8", "cannot train learned rows")


def check_classes():
    save("edges.csv", [("source", "target"), *RANDOM.integers(60, size=(200, 2))])
    for classes, column in ((2, 3), (3, 2)):
        save(
            "nodes.csv",
            [("id", "x", "label"), *((i, RANDOM.random() + i % classes, "abc"[i % classes]) for i in range(60))],
        )
        succeed("import --edges edges.csv --features nodes.csv --force people")
        succeed(f"train people --out classes{classes} --epochs 2 --hidden 8")
        succeed(f"predict classes{classes} --out all.csv")
        assert succeed(f"predict classes{classes} --top 7 --out top.csv")["rows"] == 7
        heading, *lines = table("all.csv")
        assert table("top.csv") == [heading, *sorted(lines, key=lambda line, at=column: -float(line[at]))[:7]]


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    check_lists(check_ratings())
    check_triples()
    check_rows_under_layers()
    check_classes()
