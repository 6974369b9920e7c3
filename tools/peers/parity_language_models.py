"""Compares Llama and Qwen models with `transformers`: scores, greedy texts, and chats."""

import json
import logging
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from environments import python_of
from parity_transformers import TEXTS, TOLERANCE

import tfseq
from tfseq.answers.flags import LanguageModelFlags
from tfseq.answers.language_model import sample_request
from tfseq.serving.answerer import strings

LENGTH = 24  # The pieces of each greedy text.
PROMPTS = ["The capital of France is", "def add(a, b):\n    ", "In 1905,   42 Zürich"]
CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [
        {"role": "system", "content": "Answer in one word."},
        {"role": "user", "content": "Name a colour."},
        {"role": "assistant", "content": "Red."},
        {"role": "user", "content": "And another?"},
    ],
]
_STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 256}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_STRETCHED}
# A name on the hub, or the config of a tiny random model and the kind of its tokenizer.
MODELS: dict[str, Any] = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
    "smollm2_instruct": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "llama3": [{"model_type": "llama", "rope_parameters": _LLAMA3}, "llama3"],
    "qwen2": [
        {"model_type": "qwen2", "rope_parameters": {"rope_type": "linear", "factor": 4.0}},
        "qwen",
    ],
    "qwen3": [
        {
            "model_type": "qwen3",
            "head_dim": 32,
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "yarn", **_STRETCHED},
        },
        "qwen",
    ],
}
NOT_EXPORTED = ["smollm2_instruct"]  # Its export has the graphs of smollm2, and takes minutes.


def expected_of(check: str, folder: Path) -> dict[str, Any]:
    given, found = folder / "given.json", folder / "found.json"
    request = dict(model=MODELS[check], texts=TEXTS, prompts=PROMPTS, chats=CHATS, length=LENGTH)
    given.write_text(json.dumps(request))
    script = Path(__file__).with_name("language_model_reference.py")
    result = subprocess.run([python_of("transformers"), script, given, found], capture_output=True)
    if result.returncode:
        sys.exit(f"transformers failed:\n{result.stderr.decode()[-2000:]}")
    return json.loads(found.read_text())


def largest_gap(rows: Any, expected: dict[str, Any]) -> float:
    """Without a start symbol, the reference has no score for a text's first piece."""
    first = 0 if expected["framed"] else 1
    pairs = zip(rows, expected["log_probs"], strict=True)
    return max(np.abs(np.array(row[first : first + len(x)]) - x).max() for row, x in pairs)


def in_the_export(path: Path) -> tuple[np.ndarray, list[str]]:
    """Returns the log-probabilities of TEXTS, and the greedy samples after PROMPTS."""
    signatures = tf.saved_model.load(str(path)).signatures
    scores = signatures["token_scores"](text=tf.constant(TEXTS))
    request = sample_request(strings(*PROMPTS), LanguageModelFlags(length=LENGTH, temperature=0))
    samples = signatures["sample"](**{name: tf.constant(x) for name, x in request.items()})
    texts = [text.decode(errors="replace") for text in samples["text_bytes"].numpy()]
    return scores["token_log_probs"].numpy(), texts


def compare(check: str, folder: Path) -> bool:
    logging.getLogger("tfseq").addHandler(logging.NullHandler())
    expected = expected_of(check, folder)
    settings = {"pretrained": expected["name"], "model": str(folder / "run")}
    run = tfseq.train(tfseq.load_config("lm_pretrained", settings))
    gaps = [largest_gap([row["token_log_probs"] for row in run.score(TEXTS)], expected)]
    texts = [row["text"] for row in run.generate(PROMPTS, length=LENGTH)]
    wanted = list(expected["completions"])
    if expected["answers"]:
        texts += [row["text"] for row in run.generate(CHATS, length=LENGTH)]
        wanted += expected["answers"]

    figures = f"largest gap {gaps[0]:.1e} in the API"
    if check not in NOT_EXPORTED:
        log_probs, samples = in_the_export(run.export(folder / "export"))
        gaps.append(largest_gap(log_probs, expected))
        figures += f" and {gaps[1]:.1e} exported"
        texts += samples
        wanted += expected["samples"]

    differing = [pair for pair in zip(texts, wanted, strict=True) if pair[0] != pair[1]]
    passed = max(gaps) < TOLERANCE and not differing
    print(f"{check:18}{figures};", end=" ")
    print(f"{len(differing)} of {len(texts)} greedy texts differ ", "ok" if passed else "FAILED")
    print(*(f"    {x!r}\n    {y!r}\n" for x, y in differing), end="", flush=True)
    return passed
