"""Turns the heads of a network into the output tensors of a signature."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.losses.base import Head, Loss
from tfseq.losses.objective import Objective
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.vocab.base import Vocabularies

_RULED_OUT = -1e30  # A logit that is never chosen, and keeps a softmax finite.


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
    with that layer's name, as those of the metrics do. Under LiteOps, lite/decoding.py does the
    part that needs strings or a search.
    """
    outputs = {}
    for layer, head in heads.items():
        term = objective.terms[layer]
        decoded = term.loss.decode(head)
        if "ids" in decoded and term.target in vocabularies and head.ops.decodes_in_graph:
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
