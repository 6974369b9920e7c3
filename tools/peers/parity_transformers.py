"""Compares pretrained models with `transformers`, from raw text, in the API and in the export."""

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

import tfseq
from tfseq.pretrained.tokenizers.unigram import UnigramPieceVocabulary
from tfseq.runs.directory import RunDirectory

TOLERANCE = 1e-4
MODELS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "vectors"),
    "bert_pairs": ("cross-encoder/ms-marco-MiniLM-L6-v2", "pairs"),
    "bert_tags": ("dslim/bert-base-NER", "tags"),
    "distilbert": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "classes"),
    "roberta": ("FacebookAI/roberta-base", "vectors"),
    "multilingual": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "vectors"),
    "xlm_roberta": ("FacebookAI/xlm-roberta-base", "vectors"),
    "mpnet": ("sentence-transformers/all-mpnet-base-v2", "vectors"),
    "gpt2": ("distilbert/distilgpt2", "scores"),
}
TEXTS = [
    "Angela Merkel didn't visit the Zürich Opera in 2019.",
    "  ΟΔΥΣΣΕΥΣ\tnaïve  café, 東京 😀 $3.50!!",
    "It is neither good nor bad [SEP] <mask> <|endoftext|>",
    "Yes.",
    "请帮我退款。ｶﾞｷﾞ ㈱ مَرْحَبًا ﻻ กำลังทำงาน 👩‍👩‍👧 👍🏽",
    topics["types"][:2000],
]
# The config and its settings, the signature, and the name of its output.
KINDS = {
    "vectors": ("classify_pretrained", {}, "vectors", "vector"),
    "classes": ("classify_pretrained", {}, "serving_default", "probability"),
    "pairs": (
        "classify_pretrained",
        {"train.labels": "number", "train.pair_column": 1},
        "serving_default",
        "value",
    ),
    "tags": ("tagger_pretrained", {}, "tokens", "probabilities"),
    "scores": ("gpt2", {}, "token_scores", "token_log_probs"),
}


def in_the_api(run: tfseq.Run, kind: str, texts: list[Any]) -> list[Any]:
    if kind == "vectors":
        return list(run.vectors(texts))
    inputs = [text.split() for text in texts] if kind == "tags" else texts
    return [row[KINDS[kind][3]] for row in (run.score if kind == "scores" else run.predict)(inputs)]


def in_the_export(folder: Path, kind: str, texts: list[Any]) -> list[Any]:
    request = {"text": tf.constant(texts)}
    if kind == "pairs":
        request = {"text": request["text"][:, 0], "text_pair": request["text"][:, 1]}
    if kind == "tags":
        request = {"tokens": tf.ragged.constant([text.split() for text in texts]).to_tensor()}
    signature, key = KINDS[kind][2:]
    return list(tf.saved_model.load(str(folder)).signatures[signature](**request)[key].numpy())


def compare(check: str, folder: Path, files: list[str]) -> bool:
    """`files` have more text on which to compare the token ids."""
    logging.getLogger("tfseq").addHandler(logging.NullHandler())
    name, kind = MODELS[check]
    config, settings = KINDS[kind][:2]
    settings = {**settings, "pretrained": name, "num_steps": 0, "model": str(folder / "run")}
    run = tfseq.train(tfseq.load_config(config, settings))
    preprocessor = RunDirectory(folder / "run").read_preprocessor()
    pieces = preprocessor.vocabularies["data"]
    texts = [[x, TEXTS[-n]] for n, x in enumerate(TEXTS)] if kind == "pairs" else TEXTS
    contents = [*topics.values(), *(Path(x).read_text("utf-8", "replace") for x in files)]
    lines = sorted({*TEXTS, *(line for text in contents for line in text.split("\n"))})
    given, found = folder / "given.json", folder / "found.json"
    given.write_text(json.dumps([name, kind, preprocessor.max_length, texts, lines]))
    script = Path(__file__).with_name("transformers_reference.py")
    result = subprocess.run([python_of("transformers"), script, given, found], capture_output=True)
    if result.returncode:
        sys.exit(f"transformers failed:\n{result.stderr.decode()[-2000:]}")
    expected, ids = json.loads(found.read_text())
    blocks = (tf.constant(lines[n : n + 4096]) for n in range(0, len(lines), 4096))
    own = (row.tolist() for block in blocks for row in pieces.encode(block).numpy())
    is_unigram = isinstance(pieces, UnigramPieceVocabulary)
    differing = []
    ties = 0
    for line, own_ids, their_ids in zip(lines, own, ids, strict=True):
        if own_ids == their_ids:
            continue
        # The same pieces in another order have the same score, so rounding alone chooses.
        if is_unigram and sorted(own_ids) == sorted(their_ids):
            ties += 1
        else:
            differing.append(line)

    def gap(rows: list[Any]) -> float:
        """The reference has no score for a text's first piece."""
        rows = [np.atleast_1d(row)[kind == "scores" :] for row in rows]
        return max(np.abs(x[: len(y)] - y).max() for x, y in zip(rows, expected, strict=True))

    export = run.export(folder / "export")
    gaps = gap(in_the_api(run, kind, texts)), gap(in_the_export(export, kind, texts))
    passed = max(gaps) < TOLERANCE and not differing
    print(f"{check:18}largest gap {gaps[0]:.1e} in the API and {gaps[1]:.1e} exported;", end=" ")
    print(f"ids differ on {len(differing)} of {len(lines):,} lines", end=" ")
    print(f"and tie on {ties} ", "ok" if passed else "FAILED")
    print(*(f"    {line[:200]!r}\n" for line in differing[:5]), end="", flush=True)
    return passed
