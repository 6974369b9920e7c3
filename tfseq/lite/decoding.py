"""Finishes what the losses decode in a graph: it searches for CTC, and turns ids into labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.lite.ctc import best_labels
from tfseq.serving.padding import Arrays


def decode_heads(outputs: Arrays, heads: Mapping[str, Any], vocabularies: Any) -> Arrays:
    """Returns the outputs as `serving.heads.decode_heads` gives them in TensorFlow.

    `heads` has, by the suffix of its outputs, each head's `target` and its loss's `lite_settings`.
    Outputs whose names begin with a colon are left out.
    """
    decoded = {name: x for name, x in outputs.items() if not name.startswith(":")}
    for suffix, head in heads.items():
        if f"ctc_log_probs{suffix}" in decoded:
            log_probs = decoded.pop(f"ctc_log_probs{suffix}")
            steps = decoded[f"length{suffix}"]
            ids, lengths = _search(log_probs, steps, head["beam_width"])
            decoded |= {f"ids{suffix}": ids, f"length{suffix}": lengths}
        if f"ids{suffix}" in decoded and head["target"] in vocabularies:
            labels = symbols_at(vocabularies[head["target"]], decoded.pop(f"ids{suffix}"))
            if f"length{suffix}" in decoded:
                labels[~real_steps(decoded[f"length{suffix}"], labels.shape[1])] = b""
            decoded[f"labels{suffix}"] = labels
    return decoded


def symbols_at(vocabulary: Any, ids: np.ndarray) -> np.ndarray:
    """Maps ids of any shape to an array of their symbols."""
    symbols = vocabulary.symbols
    return np.array([symbols[number] for number in ids.flat], object).reshape(ids.shape)


def real_steps(lengths: np.ndarray, steps: int) -> np.ndarray:
    """Returns bool [B, steps], which is true before each row's length."""
    return np.arange(steps) < lengths[:, None]


def _search(log_probs: np.ndarray, steps: np.ndarray, beam_width: int) -> tuple[Any, Any]:
    """Maps [B, T, C] to the best labels as int32 [B, L], and their lengths [B]."""
    rows = [best_labels(x[:count], beam_width) for x, count in zip(log_probs, steps, strict=True)]
    lengths = np.array([len(row) for row in rows], np.int32)
    ids = np.zeros((len(rows), lengths.max(initial=0)), np.int32)
    for number, row in enumerate(rows):
        ids[number, : len(row)] = row
    return ids, lengths
