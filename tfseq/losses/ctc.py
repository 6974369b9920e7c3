"""Connectionist temporal classification (Graves et al., 2006)."""

import dataclasses
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Range, check_options
from tfseq.core.structs import NO_TARGET, Field, Pair, Tensor
from tfseq.losses.base import Head, Loss, Scored, check_softmax, register_loss, totals

_IMPOSSIBLE = -1e4  # The logit of every label at padding, where only the blank may stand.
_MIN_LOG_PROBABILITY = -700  # The exponential of anything much lower underflows in float64.


@dataclasses.dataclass(frozen=True)
class CtcOptions:
    """The options that `ctc_opts` may set."""

    ignore_longer_outputs_than_inputs: bool = False  # Such a target then has a loss of 0.


@register_loss("ctc")
class Ctc(Loss):
    """-ln of the summed probability of all alignments. The blank is the layer's last class.

    Score and error, which is the edit distance, are per target label. A row whose target is
    NO_TARGET counts for nothing, whereas an empty target asks for blanks.

    Args:
        beam_width: The width of the search in evaluation and prediction; 1 is greedy. Training
            always counts its errors with the greedy search.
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
        check_softmax(layer, "ctc")

    def check(self, output: Field, target: Field) -> None:
        if not target.is_ids or target.weights or not output.time:
            rule = "'ctc' maps a sequence to ids without weights"
            problem = f"the output is {output}, and the target is {target}"
            raise ConfigError("loss", f"{rule}, but {problem}")
        if output.width != self.width(target):
            problem = f"is {output.width}, but {target.width} labels and a blank need one each"
            raise ConfigError("n_out", f"{problem}; remove it")

    def least_steps(self, target: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        if self.options.ignore_longer_outputs_than_inputs:
            return None
        return _least_steps(target.reshape(len(target), -1), lengths).numpy()

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        if not head.target.time:
            target = target[:, None]
        is_real = tf.sequence_mask(lengths, tf.shape(target)[1])
        log_probs, steps = _time_major_log_probs(head)
        row_is_known = tf.reduce_all((target >= 0) | ~is_real, 1)
        # The op fails on a row that it cannot align, so such a row gets an empty target.
        can_align = row_is_known & (_least_steps(target, lengths) <= steps)
        safe_target = tf.where(can_align[:, None], target, 0)
        losses = _losses(log_probs, steps, safe_target, is_real & can_align[:, None])
        losses = tf.where(can_align, losses, 0.0)
        beam_width = 1 if training else self.beam_width
        decoded = tf.cast(_search(log_probs, steps, beam_width), tf.int32)
        errors = tf.edit_distance(decoded, _sparse(target, is_real), normalize=False)
        has_target = ~tf.reduce_any(is_real & (target == NO_TARGET), 1)
        parts = {
            "loss": losses,
            "scored": is_real & row_is_known[:, None],
            "count": is_real & has_target[:, None],
            "errors": tf.where(has_target, errors, 0.0),
        }
        return tf.reduce_sum(losses), totals(parts)

    def lite_settings(self) -> dict[str, Any]:
        return {"beam_width": self.beam_width}

    def decode(self, head: Head) -> dict[str, Tensor]:
        if not head.ops.decodes_in_graph:
            return {"ctc_log_probs": tf.nn.log_softmax(head.logits)}
        log_probs, steps = _time_major_log_probs(head)
        decoded = _search(log_probs, steps, self.beam_width)
        ones = tf.ones_like(decoded.values, tf.int32)
        row_of_label = decoded.indices[:, 0]
        length = tf.math.unsorted_segment_sum(ones, row_of_label, tf.shape(head.logits)[0])
        ids = tf.ensure_shape(tf.cast(tf.sparse.to_dense(decoded), tf.int32), [None, None])
        return {"ids": ids, "length": length}


def _least_steps(target: Tensor, lengths: Tensor) -> Tensor:
    """Returns the steps [B] that each target needs. A blank must separate equal neighbours."""
    is_real = tf.sequence_mask(lengths, tf.shape(target)[1])
    repeats = is_real[:, 1:] & tf.equal(target[:, 1:], target[:, :-1])
    return lengths + tf.math.count_nonzero(repeats, 1, dtype=tf.int32)


def _time_major_log_probs(head: Head) -> Pair:
    """Returns log-probabilities [T, B, C], and the number of real steps [B].

    At padding the blank has probability 1, so padding adds nothing to a row's loss.
    """
    mask = tf.convert_to_tensor(head.mask)
    num_classes = head.logits.shape[-1]
    certain_blank = tf.one_hot(num_classes - 1, num_classes, on_value=0.0, off_value=_IMPOSSIBLE)
    logits = tf.where(mask[:, :, None], head.logits, certain_blank)
    steps = tf.math.count_nonzero(mask, 1, dtype=tf.int32)
    return tf.transpose(tf.nn.log_softmax(logits), [1, 0, 2]), steps


def _sparse(ids: Tensor, is_real: Tensor) -> tf.SparseTensor:
    indices = tf.where(is_real)
    return tf.SparseTensor(indices, tf.gather_nd(ids, indices), tf.shape(ids, tf.int64))


def _losses(log_probs: Tensor, steps: Tensor, target: Tensor, is_real: Tensor) -> Tensor:
    """Returns the loss [B] of each row.

    TensorFlow's op refuses an empty target. Such a row gets a stand-in label, and its result is
    then replaced by the loss of the only alignment that it has, which is all blanks.
    """
    is_empty = ~tf.reduce_any(is_real, 1)
    is_stand_in = is_empty[:, None] & (tf.range(tf.shape(is_real)[1]) == 0)
    labels = _sparse(tf.where(is_stand_in, 0, target), is_real | is_stand_in)
    # In float32 the op's probabilities underflow, and the loss of a confident mistake is infinite.
    losses = tf.raw_ops.CTCLoss(
        inputs=tf.cast(tf.maximum(log_probs, _MIN_LOG_PROBABILITY), tf.float64),
        labels_indices=labels.indices,
        labels_values=labels.values,
        sequence_length=tf.maximum(steps, 1),
    ).loss
    only_blanks = -tf.reduce_sum(log_probs[:, :, -1], 0)
    return tf.where(is_empty, only_blanks, tf.cast(losses, tf.float32))


def _search(log_probs: Tensor, steps: Tensor, beam_width: int) -> tf.SparseTensor:
    """Returns each row's best labels, without blanks and merged repeats."""
    log_probs = tf.stop_gradient(log_probs)
    steps = tf.maximum(steps, 1)
    if beam_width == 1:
        paths, _ = tf.nn.ctc_greedy_decoder(log_probs, steps)
    else:
        paths, _ = tf.nn.ctc_beam_search_decoder(log_probs, steps, beam_width)
    return paths[0]
