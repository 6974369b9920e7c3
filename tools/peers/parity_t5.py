"""Compares T5's log-probabilities and greedy outputs with those of `transformers`."""

import json
import logging
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import tensorflow as tf
from environments import python_of
from parity_transformers import TEXTS, TOLERANCE

import tfseq
from tfseq.runs.directory import RunDirectory

MODELS = {"t5": "google-t5/t5-small", "flan_t5": "google/flan-t5-small"}
PREFIX = "translate English to German: "
MAX_LENGTH = 40
PAIRS = [
    (TEXTS[0], "Angela Merkel hat die Oper Zürich 2019 nicht besucht."),
    (TEXTS[1], TEXTS[4]),
    ("Yes.", "Ja."),
    ("Two dogs play in the snow. One is black.", "Zwei Hunde spielen im Schnee."),
    (TEXTS[5][:900], TEXTS[5][900:1600]),  # Its distances go past the last bucket.
]


def in_the_api(run: tfseq.Run) -> tuple[list[Any], list[str]]:
    log_probs = [row["token_log_probs"] for row in run.score(PAIRS)]
    return log_probs, [row["translation"] for row in run.predict(PAIRS)]


def in_the_export(folder: Path) -> tuple[list[Any], list[str]]:
    model = tf.saved_model.load(str(folder))
    sources, targets = tf.unstack(tf.constant(PAIRS), axis=1)
    scores = model.signatures["score"](text=sources, translation=targets)
    log_probs = tf.RaggedTensor.from_tensor(scores["token_log_probs"], scores["length"]).to_list()
    translations = model.signatures["serving_default"](text=sources)["translation"]
    return log_probs, [text.decode() for text in translations.numpy()]


def reference(name: str, lines: list[str], folder: Path) -> Any:
    given = folder / "given.json"
    found = folder / "found.json"
    given.write_text(json.dumps([name, PREFIX, PAIRS, MAX_LENGTH, lines]))
    script = Path(__file__).with_name("t5_reference.py")
    result = subprocess.run([python_of("transformers"), script, given, found], capture_output=True)
    if result.returncode:
        sys.exit(f"transformers failed:\n{result.stderr.decode()[-2000:]}")
    return json.loads(found.read_text())


def compare(check: str, folder: Path) -> bool:
    logging.getLogger("tfseq").addHandler(logging.NullHandler())
    settings = {
        "model": str(folder / "run"),
        "pretrained": MODELS[check],
        "prefix": PREFIX,
        "network.output.max_seq_len": MAX_LENGTH,
        "network.output.unit.output.beam_size": 1,
    }
    tfseq.train(tfseq.load_config("translate_pretrained", settings))
    run = tfseq.load_run(folder / "run")  # The prefix must now come from the run.
    lines = sorted({*TEXTS, *(line for text in topics.values() for line in text.split("\n"))})
    expected_log_probs, expected_texts, expected_ids = reference(MODELS[check], lines, folder)

    pieces = RunDirectory(folder / "run").read_preprocessor().vocabularies["data"]
    ids = pieces.encode(tf.constant(lines)).to_list()
    num_differing = sum(x != y for x, y in zip(ids, expected_ids, strict=True))
    gaps = []
    wrong_texts = []
    for log_probs, texts in (in_the_api(run), in_the_export(run.export(folder / "export"))):
        rows = zip(log_probs, expected_log_probs, strict=True)
        gaps.append(max(np.abs(np.subtract(x, y)).max() for x, y in rows))
        wrong_texts += [(x, y) for x, y in zip(texts, expected_texts, strict=True) if x != y]

    passed = max(gaps) < TOLERANCE and not wrong_texts and not num_differing
    print(f"{check:18}largest gap {gaps[0]:.1e} in the API and {gaps[1]:.1e} exported;", end=" ")
    print(f"{len(wrong_texts)} of {2 * len(PAIRS)} greedy outputs differ;", end=" ")
    print(f"ids differ on {num_differing} of {len(lines):,} lines ", "ok" if passed else "FAILED")
    print(*(f"    {x!r} is not {y!r}\n" for x, y in wrong_texts), end="", flush=True)
    return passed
