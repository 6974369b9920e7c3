"""Trains one classifier on JSON Lines, and prints its CPU seconds and its figures on test data.

The clock starts after the imports and a first run on a few examples.
"""

import json
import logging
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Predict = Callable[[list[str]], list[str]]
TOKEN = r"\w+|[^\w\s]"


def read(path: str) -> tuple[list[str], list[str]]:
    with open(path, encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    return [row["text"] for row in rows], [str(row["label"]) for row in rows]


def svm(path: str, folder: str, seed: int) -> tuple[Predict, Any]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), token_pattern=TOKEN, sublinear_tf=True)
    letters = TfidfVectorizer(ngram_range=(2, 5), analyzer="char_wb", sublinear_tf=True)
    model = make_pipeline(make_union(words, letters), LinearSVC(random_state=seed))
    return model.fit(*read(path)).predict, None


def fasttext(path: str, folder: str, seed: int) -> tuple[Predict, Any]:
    import fasttext

    def spaced(text: str) -> str:
        return " ".join(re.findall(TOKEN, text.lower()))

    (texts, labels), file = read(path), Path(folder, "train.txt")
    names = sorted(set(labels))
    lines = (f"__label__{names.index(y)} {spaced(x)}\n" for x, y in zip(texts, labels, strict=True))
    file.write_text("".join(lines), "utf-8")
    options = dict(epoch=50, lr=1.0, wordNgrams=2, thread=1, seed=seed, verbose=0)
    model = fasttext.train_supervised(str(file), **options)
    return lambda xs: [names[int(y[9:])] for [y] in model.predict([*map(spaced, xs)])[0]], None


def classify(path: str, folder: str, seed: int, **settings: Any) -> tuple[Predict, Any]:
    import tfseq

    logging.getLogger("tfseq").addHandler(logging.NullHandler())
    settings |= {"train.path": path, "model": f"{folder}/run", "cache_dir": f"{folder}/cache"}
    run = tfseq.train(tfseq.load_config("classify", {**settings, "random_seed": seed}))
    return lambda texts: [row["label"] for row in run.predict(texts, 256)], run


def main(side: str, settings: dict[str, Any], train: str, test: str, seeds: int) -> None:
    fit, (texts, labels) = globals()[side], read(test)
    with tempfile.TemporaryDirectory() as folder:
        few = (json.dumps({"text": f"text w{n}", "label": "ab"[n % 2]}) + "\n" for n in range(20))
        Path(folder, "few.jsonl").write_text("".join(few))
        fit(f"{folder}/few.jsonl", folder, 1, **settings)
    for seed in range(1, seeds + 1):
        with tempfile.TemporaryDirectory() as folder:
            began = time.process_time()
            predict, run = fit(train, folder, seed, **settings)
            found = {"CPU seconds": time.process_time() - began}
            for name, case in (("accuracy", str), ("Title", str.title), ("CAPITALS", str.upper)):
                right = map(str.__eq__, labels, predict([*map(case, texts)]))
                found[name] = 100 * sum(right) / len(labels)
            if run:
                found["calibration"] = run.evaluate(test)["calibration_error"]
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
