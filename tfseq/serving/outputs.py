"""Turns what a network computes into answers: as tensors, as Python values, and as JSON."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.losses.base import Head, Loss
from tfseq.losses.objective import Objective
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.vocab.base import Vocabularies

Answer = dict[str, Any]  # The outputs for one input, as Python values.

_RULED_OUT = -1e30  # A logit that is never chosen, and keeps a softmax finite.
_ESCAPES = str.maketrans({"\t": r"\t", "\n": r"\n", "\r": r"\r"})


def known_heads(network: Network, vocabularies: Vocabularies, run: Pass) -> dict[str, Head]:
    """Returns the heads of a pass, without the classes that a layer has beyond its target's."""
    heads = network.heads(run)
    for name, head in heads.items():
        term = network.objective.terms[name]
        num_known = len(vocabularies.get(term.target, ())) or head.target.width
        heads[name] = without_spare_classes(head, term.loss, num_known)
    return heads


def without_spare_classes(head: Head, loss: Loss, num_known: int) -> Head:
    """Rules out the classes past the first `num_known`, except for those that the loss adds."""
    if not head.target.is_ids:
        return head
    width = head.logits.shape[-1]
    num_of_loss = loss.width(head.target) - head.target.width  # Such as CTC's blank.
    ids = np.arange(width)
    is_spare = (ids >= num_known) & (ids < width - num_of_loss)
    if not is_spare.any():
        return head
    return head._replace(logits=tf.where(is_spare, _RULED_OUT, head.logits))


def decode_heads(
    heads: dict[str, Head], objective: Objective, vocabularies: Vocabularies
) -> dict[str, Tensor]:
    """Returns what each loss decodes, with blanks at padding, and the `length` of sequences.

    Ids that have a vocabulary become `labels`. The names of all but the main layer's outputs end
    with that layer's name, as those of the metrics do.
    """
    outputs = {}
    for layer, head in heads.items():
        term = objective.terms[layer]
        decoded = term.loss.decode(head)
        if "ids" in decoded and term.target in vocabularies:
            decoded["labels"] = tf.gather(vocabularies[term.target].symbols, decoded.pop("ids"))
        if head.mask is not None:
            length = decoded.pop("length", None)
            if length is None:
                length = tf.math.count_nonzero(head.mask, 1, dtype=tf.int32)
            decoded = {name: blank_padding(x, length) for name, x in decoded.items()}
            decoded["length"] = length
        for name, x in decoded.items():
            outputs[name + objective.suffix(layer)] = x
    return outputs


def blank_padding(x: Tensor, lengths: Tensor, blank: Any = None) -> Tensor:
    """Returns x [B, T, ...] with `blank` past each row's length. The default is 0 or ""."""
    is_real = tf.sequence_mask(lengths, tf.shape(x)[1])
    for _ in range(x.shape.rank - 2):
        is_real = is_real[..., None]
    if blank is None:
        return tf.where(is_real, x, tf.zeros([], x.dtype))
    return tf.where(is_real, x, tf.constant(blank, x.dtype))


def split_rows(outputs: dict[str, Tensor], objective: Objective) -> Iterator[Answer]:
    """Yields each row of a batch of outputs. A sequence is cut to the `length` of its layer."""
    # The main layer's suffix is empty and fits every name, so the longest match counts.
    longest_first = sorted(map(objective.suffix, objective.terms), key=len, reverse=True)
    length_names = {}
    for name in outputs:
        suffix = next(suffix for suffix in longest_first if name.endswith(suffix))
        length_names[name] = "length" + suffix

    columns = [plain(x.numpy()) for x in outputs.values()]
    for values in zip(*columns, strict=True):
        row = dict(zip(outputs, values, strict=True))
        for name, value in row.items():
            if isinstance(value, list):
                row[name] = value[: row.get(length_names[name])]
        yield row


def json_line(answer: Answer) -> bytes:
    """Returns an answer as JSON, without a line feed. Infinities and NaN become null."""
    return _as_json(answer).encode(errors="replace")


def _as_json(value: Any) -> str:
    return json.dumps(plain(value, finite=True), ensure_ascii=False, default=str)


def as_text(value: Any) -> str:
    """Returns a value as one cell. Lists and dicts are JSON, and None is empty."""
    value = plain(value)
    if value is None:
        return ""
    if isinstance(value, list | dict | bool):
        return _as_json(value)
    return str(value)


def tab_separated(cells: Iterable[Any]) -> bytes:
    """Returns cells as one line, in which their own tabs and line ends are spelled out."""
    return "\t".join(as_text(cell).translate(_ESCAPES) for cell in cells).encode(errors="replace")


def plain(value: Any, finite: bool = False) -> Any:
    """Turns arrays into lists and bytes into text. With `finite`, infinities become None.

    A float32 gets the fewest digits that give it back, so that 0.1 is not 0.10000000149.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype == np.float32:
        value = value.astype(str).astype(np.float64)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple):
        return [plain(item, finite) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, finite) for key, item in value.items()}
    if finite and isinstance(value, float) and not math.isfinite(value):
        return None
    return value
