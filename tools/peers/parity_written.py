"""Fine-tunes a model briefly, writes its folder, and compares `transformers` on it with the run."""

import json
import logging
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from environments import python_of

import tfseq

TOLERANCE = 1e-4
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
HEAD = {"standard_head": True}
ADAPTERS = {"pretrained_opts.lora": 4}
# The model, the kind of its answers, the config, and further settings.
MODELS = {
    "written_classes": (MINILM, "classes", "classify_pretrained", HEAD | ADAPTERS),
    "written_vectors": (MINILM, "vectors", "sentence_vectors", {}),
    "written_tags": ("FacebookAI/roberta-base", "tags", "tagger_pretrained", HEAD | ADAPTERS),
    "written_gpt2": ("distilbert/distilgpt2", "scores", "gpt2", {}),
    "written_llama": ("HuggingFaceTB/SmolLM2-135M", "scores", "lm_pretrained", {}),
    "written_t5": ("google-t5/t5-small", "pairs", "translate_pretrained", {"prefix": ""}),
}
TEXTS = ["The committee didn't visit the Zürich Opera.", "Yes, it is."]


def data_settings(kind: str, folder: Path) -> dict[str, Any]:
    """Writes a few examples that are made from Python's help text."""
    words = [word for word in topics["types"].split() if word.isalpha()]
    rows = [words[start : start + 6] for start in range(0, 6 * 40, 6)]
    path = folder / "data.tsv"
    if kind == "scores":
        path = folder / "data.txt"
        path.write_text(topics["types"][:3000], "utf-8")
        return {"data": str(path), "seq_len": 32, "batch_size": 64, "dev": None}
    if kind == "tags":
        path = folder / "data.conll"
        lines = ["".join(f"{word} {word < 'm'}\n" for word in row) for row in rows]
    elif kind == "classes":
        lines = ["text\tlabel", *(f"{' '.join(row)}\t{row[0] < 'm'}" for row in rows)]
    else:
        lines = [f"{' '.join(row)}\t{' '.join(reversed(row))}" for row in rows]
    path.write_text("\n".join(lines), "utf-8")
    if kind == "classes":  # Its calibration is fitted on dev, and must be in the folder too.
        return {"train.path": str(path), "dev.path": str(path)}
    return {"train.path": str(path), "dev": None}


def inputs_and_answers(run: tfseq.Run, kind: str) -> tuple[list[Any], list[Any]]:
    if kind == "vectors":
        return TEXTS, list(run.vectors(TEXTS))
    if kind == "classes":
        return TEXTS, [row["probability"] for row in run.predict(TEXTS)]
    if kind == "scores":  # The reference has no score for a text's first piece.
        return TEXTS, [row["token_log_probs"][1:] for row in run.score(TEXTS)]
    if kind == "tags":
        sentences = [text.split() for text in TEXTS]
        return sentences, [row["probabilities"] for row in run.predict(sentences)]
    pairs = [TEXTS, TEXTS[::-1]]
    return pairs, [row["token_log_probs"] for row in run.score(pairs)]


def compare(check: str, folder: Path) -> bool:
    logging.getLogger("tfseq").addHandler(logging.NullHandler())
    name, kind, config, settings = MODELS[check]
    settings = settings | data_settings(kind, folder)
    settings |= {"pretrained": name, "model": str(folder / "run"), "num_steps": 3}
    tfseq.train(tfseq.load_config(config, settings))
    run = tfseq.load_run(folder / "run", checkpoint="last")
    inputs, answers = inputs_and_answers(run, kind)
    written = run.export(folder / "written", format="transformers")

    given = folder / "given.json"
    found = folder / "found.json"
    given.write_text(json.dumps([str(written), kind, inputs]))
    script = Path(__file__).with_name("written_reference.py")
    result = subprocess.run([python_of("transformers"), script, given, found], capture_output=True)
    if result.returncode:
        sys.exit(f"transformers failed:\n{result.stderr.decode()[-2000:]}")
    expected = json.loads(found.read_text())
    gap = max(np.abs(np.subtract(x, y)).max() for x, y in zip(answers, expected, strict=True))
    print(f"{check:18}largest gap {gap:.1e} ", "ok" if gap < TOLERANCE else "FAILED", flush=True)
    return gap < TOLERANCE
