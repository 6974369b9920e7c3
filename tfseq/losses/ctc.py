"""Connectionist temporal classification (Graves et al., 2006)."""

import dataclasses
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Range, check_options
from tfseq.core.structs import Field, Pair, Tensor
from tfseq.losses.base import Head, Loss, Scored, register_loss, totals


@dataclasses.dataclass(frozen=True)
class CtcOptions:
    """The `ctc_opts`."""

    ignore_longer_outputs_than_inputs: bool = False  # Such a target then has a loss of 0.


@register_loss("ctc")
class Ctc(Loss):
    """-ln of the summed probability of all alignments. The blank is the layer's last class.

    Score and error, which is the edit distance, are per target label.

    Args:
        beam_width: Of the search in evaluation and prediction. Training's error is greedy, as 1 is.
    """

    in_nats = True

    def __init__(
        self,
        beam_width: Annotated[int, Range(1, 10_001)] = 100,
        ctc_opts: dict[str, Any] | None = None,
    ) -> None:
        self.beam_width = beam_width
        self.options = CtcOptions(**check_options(CtcOptions, ctc_opts or {}, "ctc_opts"))

    def width(self, target: Field) -> int:
        return target.width + 1

    def check_layer(self, layer: Any) -> None:
        if (activation := getattr(layer, "activation", None)) not in ("softmax", "log_softmax"):
            problem = f"'ctc' needs a softmax, but the activation is {show(activation)}"
            raise ConfigError("loss", f"{problem}; use the class 'softmax'")

    def check(self, output: Field, target: Field) -> None:
        if not target.is_ids or target.weights or not output.time:
            problem = f"the output is {output}, and the target is {target}"
            raise ConfigError(
                "loss", f"'ctc' maps a sequence to ids without weights, but {problem}"
            )
        if output.width != self.width(target):
            problem = f"is {output.width}, but {target.width} labels and a blank need one each"
            raise ConfigError("n_out", f"{problem}; remove it")

    def least_steps(self, target: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self.options.ignore_longer_outputs_than_inputs:
            return None
        return _least_steps(target.reshape(len(target), -1), lengths).numpy()

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        target = target if head.target.time else target[:, None]
        real = tf.sequence_mask(lengths, tf.shape(target)[1])
        logits, steps = _frames(head)
        known = tf.reduce_all((target >= 0) | ~real, 1)
        fits = known & (_least_steps(target, lengths) <= steps)
        losses = _losses(logits, steps, tf.where(fits[:, None], target, 0), real & fits[:, None])
        losses = tf.where(fits, losses, 0.0)
        found = _search(logits, steps, 1 if training else self.beam_width)
        errors = tf.edit_distance(tf.cast(found, tf.int32), _sparse(target, real), normalize=False)
        parts = {"loss": losses, "scored": real & known[:, None], "count": real, "errors": errors}
        return tf.reduce_sum(losses), totals(parts)

    def decode(self, head: Head) -> dict[str, Tensor]:
        found = _search(*_frames(head), self.beam_width)
        length = tf.math.unsorted_segment_sum(
            tf.ones_like(found.values, tf.int32), found.indices[:, 0], tf.shape(head.logits)[0]
        )
        ids = tf.ensure_shape(tf.cast(tf.sparse.to_dense(found), tf.int32), [None, None])
        return {"ids": ids, "length": length}


def _least_steps(target: Tensor, lengths: Tensor) -> Tensor:
    """A blank must separate equal neighbours."""
    real = tf.sequence_mask(lengths, tf.shape(target)[1])
    repeats = real[:, 1:] & tf.equal(target[:, 1:], target[:, :-1])
    return lengths + tf.math.count_nonzero(repeats, 1, dtype=tf.int32)


def _frames(head: Head) -> Pair:
    """Returns log-probabilities [T, B, C], with certain blanks as padding, and the steps [B]."""
    mask, width = tf.convert_to_tensor(head.mask), head.logits.shape[-1]
    logits = tf.where(mask[:, :, None], head.logits, tf.one_hot(width - 1, width, 0.0, -1e4))
    steps = tf.math.count_nonzero(mask, 1, dtype=tf.int32)
    return tf.transpose(tf.nn.log_softmax(logits), [1, 0, 2]), steps


def _sparse(ids: Tensor, real: Tensor) -> tf.SparseTensor:
    places = tf.where(real)
    return tf.SparseTensor(places, tf.gather_nd(ids, places), tf.shape(ids, tf.int64))


def _losses(logits: Tensor, steps: Tensor, target: Tensor, real: Tensor) -> Tensor:
    """Returns [B]. The op refuses empty targets, so those get one label and their own formula."""
    empty = ~tf.reduce_any(real, 1)
    first = empty[:, None] & (tf.range(tf.shape(real)[1]) == 0)
    labels = _sparse(tf.where(first, 0, target), real | first)
    # In float32 the op's probabilities underflow, and the loss of a confident mistake is infinite.
    losses = tf.raw_ops.CTCLoss(
        inputs=tf.cast(tf.maximum(logits, -700), tf.float64),
        labels_indices=labels.indices,
        labels_values=labels.values,
        sequence_length=tf.maximum(steps, 1),
    ).loss
    return tf.where(empty, -tf.reduce_sum(logits[:, :, -1], 0), tf.cast(losses, tf.float32))


def _search(logits: Tensor, steps: Tensor, width: int) -> tf.SparseTensor:
    logits, steps = tf.stop_gradient(logits), tf.maximum(steps, 1)
    if width == 1:
        return tf.nn.ctc_greedy_decoder(logits, steps)[0][0]
    return tf.nn.ctc_beam_search_decoder(logits, steps, width)[0][0]
