"""Cuts a request's lists to its own longest row, so that its company does not show in them."""

import numpy as np

from tfseq.serving.padding import Arrays

# What a loss decodes. For a further loss, these names and "length" end in its layer's name.
_DECODED = ("ids", "labels", "probabilities", "values")


def without_shared_padding(request: Arrays, outputs: Arrays) -> Arrays:
    """Takes the rows of one request."""
    trimmed = {}
    for name, array in outputs.items():
        lengths = _lengths_of(name, request, outputs) if array.ndim > 1 else None
        if lengths is not None:
            array = array[:, : max(0, lengths.max())]
        trimmed[name] = array
    return trimmed


def _lengths_of(name: str, request: Arrays, outputs: Arrays) -> np.ndarray | None:
    """Returns the real length [B] of an output's lists, or None if all have a fixed size."""
    kind, _, layer = name.partition("_")
    if kind in _DECODED and layer:
        return outputs.get(f"length_{layer}")
    if kind == "span":
        return outputs["span_count"]
    if name == "sentence_lengths":
        return np.count_nonzero(outputs[name], axis=1)
    if "k" in request:
        return np.maximum(request["k"], 1)
    return outputs.get("length")
