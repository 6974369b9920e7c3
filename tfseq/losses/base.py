"""Defines what the network asks of a loss. docs/extending.md shows it in use."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, show
from tfseq.core.registry import Registry
from tfseq.core.structs import NO_TARGET, Field, Metrics, Sums, Tensor
from tfseq.kernels.ops import STOCK, Ops

Scored = tuple[Tensor, Sums]  # What `Loss.__call__` returns.

LOSSES: Registry["Loss"] = Registry("loss", "tfseq.losses")
register_loss = LOSSES.register


class Head(NamedTuple):
    """A layer with a loss, after a pass. What the loss leaves unused is never computed.

    Attributes:
        layer: The Keras layer.
        target: Describes what it predicts.
        logits, output: float32 [B, T, F] or [B, F], before and after the layer's activation.
        inputs: What the layer read, unless it lies on a cycle through `prev:`.
        mask: bool [B, T], true at real steps; None without a time axis.
        noise: In training, the key to the loss's own random numbers.
        weights: In training, the factor [B, T] or [B] on each target's loss, if the data has one.
    """

    layer: Any
    target: Field
    logits: Tensor
    output: Tensor
    inputs: Tensor | None = None
    mask: Tensor | None = None
    noise: Any = None
    weights: Tensor | None = None

    @property
    def ops(self) -> Ops:
        """The layer's ops, so that its loss is native if it is."""
        return getattr(self.layer, "ops", STOCK)


class Loss:
    """Scores a head against its target. Most subclasses define only `per_target`.

    Attributes:
        metrics: Maps each metric that can select the best checkpoint to whether higher is better.
        in_nats: The score is -ln p, so that a perplexity follows from it.
        readable: Other layers may read the output of a layer that has this loss.
        compares_rows: A row's loss depends on the other rows of the global batch.
    """

    metrics: ClassVar[dict[str, bool]] = {"score": False, "error": False}
    in_nats: ClassVar[bool] = False
    readable: ClassVar[bool] = True
    compares_rows: ClassVar[bool] = False

    def width(self, target: Field) -> int:
        """Returns the `n_out` of a layer that sets none."""
        return target.width

    def check_layer(self, layer: Any) -> None:
        """Raises ConfigError for a layer that cannot have this loss, before any data is read."""

    def check(self, output: Field, target: Field) -> None:
        """Raises ConfigError if the layer's output cannot predict the target."""
        spare = output.width - self.width(target)
        width_fits = spare == 0 or (spare > 0 and target.is_ids)  # Unused classes do no harm.
        if output.time == target.time and width_fits:
            return
        if output.time == target.time:
            fix = "remove n_out"
        elif target.time:
            fix = "check the layer's sources"
        else:
            fix = "put a `reduce` layer before it"
        raise ConfigError("loss", f"the output is {output}, but the target is {target}; {fix}")

    def counts_errors(self, target: Field) -> bool:
        """Says whether this loss reports an error rate for such a target."""
        return target.is_ids

    def least_steps(self, target: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        """Returns the fewest steps [B] of output that fit these targets, or None for any number."""
        return None

    def per_target(self, head: Head, target: Tensor) -> Tensor:
        """Returns the losses [N] of the real targets, as ids [N] or floats [N, F].

        The head's `logits` and `output` are [N, F] here.
        """
        raise NotImplementedError(f"{type(self).__name__} must define per_target()")

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        """Returns the loss to differentiate, summed over the real targets, and float64 sums.

        The sums are "loss"; "count", the number of real targets, which are not padding; "scored",
        the number of those that have a loss; and for ids "errors".
        A negative id is a label that the model lacks: it has no loss, and is an error.
        """
        if head.target.time:
            is_real = tf.sequence_mask(lengths, tf.shape(target)[1])
        else:
            is_real = lengths > 0
        is_scored = is_real
        if head.target.is_ids:
            is_real &= target != NO_TARGET
            is_scored = is_real & (target >= 0)
        indices = tf.where(is_scored)
        losses = self._losses_at(indices, head, target)
        parts = {"loss": losses, "scored": is_scored, "count": is_real}
        if self.counts_errors(head.target):
            parts["errors"] = tf.where(is_real, tf.cast(self.errors(head, target), tf.float64), 0)
        if head.weights is not None:
            losses = losses * tf.gather_nd(head.weights, indices)
        return tf.reduce_sum(losses), totals(parts)

    def _losses_at(self, indices: Tensor, head: Head, target: Tensor) -> Tensor:
        """Calls `per_target` on the N targets with these indices."""
        logits = tf.gather_nd(head.logits, indices)
        output = tf.gather_nd(head.output, indices)
        target = tf.gather_nd(target, indices)
        if not head.target.is_ids:
            target = tf.reshape(target, [-1, head.target.width])
        losses = self.per_target(Head(head.layer, head.target, logits, output), target)
        if list(losses.shape) != list(target.shape[:1]):
            problem = f"returns the shape {losses.shape}; return one loss per target, [N]"
            raise ConfigError(f"{type(self).__name__}.per_target", problem)
        return losses

    def errors(self, head: Head, target: Tensor) -> Tensor:
        """Returns [B, T] or [B]: whether, or by what share, each prediction is wrong."""
        return self.decode(head)["ids"] != target

    def summarize(self, sums: Sums) -> Metrics:
        """Forms "score", and "error" if errors were counted, from the sums of any batches."""
        metrics: Metrics = {}
        if "loss" in sums:
            metrics["score"] = _ratio(sums["loss"], sums["scored"])
        if "errors" in sums:
            metrics["error"] = _ratio(sums["errors"], sums["count"])
        return metrics

    def probabilities(self, head: Head) -> Tensor:
        """Returns [..., classes], for a target of ids."""
        return tf.nn.softmax(head.logits)

    def decode(self, head: Head) -> dict[str, Tensor]:
        """Returns the prediction: `ids` with their `probabilities`, or float `values`.

        A prediction that is not aligned with the layer's steps also has its `length` [B].
        """
        if not head.target.is_ids:
            is_scalar = not head.target.shape
            return {"values": head.output[..., 0] if is_scalar else head.output}
        ids = self.best_ids(head)
        probabilities = tf.gather(self.probabilities(head), ids, batch_dims=ids.shape.rank)
        return {"ids": ids, "probabilities": probabilities}

    def lite_settings(self) -> dict[str, Any]:
        """Returns what lite/decoding.py needs to finish `decode`, as JSON data."""
        return {}

    def best_ids(self, head: Head) -> Tensor:
        """Returns the predicted classes, as int32 [B, T] or [B]."""
        return tf.argmax(head.logits, -1, tf.int32)


def totals(parts: dict[str, Tensor]) -> Sums:
    """Sums each tensor in float64, in which counts stay exact."""
    return {name: tf.reduce_sum(tf.cast(part, tf.float64)) for name, part in parts.items()}


def check_softmax(layer: Any, loss_name: str) -> None:
    """Refuses a layer whose output is not the softmax that the loss takes of its logits."""
    activation = getattr(layer, "activation", None)
    if activation not in ("softmax", "log_softmax"):
        problem = f"{loss_name!r} needs a softmax, but the activation is {show(activation)}"
        raise ConfigError("loss", f"{problem}; use the class 'softmax'")


def _ratio(part: Tensor, whole: Tensor) -> float:
    return float(part) / float(whole) if whole else math.nan
