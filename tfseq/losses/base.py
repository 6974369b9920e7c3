"""What the network asks of a loss. docs/extending.md shows it in use."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.registry import Registry
from tfseq.core.structs import Field, Metrics, Sums, Tensor

Scored = tuple[Tensor, Sums]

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


class Loss:
    """Scores a head against its target. Most subclasses define only `per_target`.

    Attributes:
        metrics: The results that can select the best checkpoint -> whether higher is better.
        in_nats: The score is -ln p, so that a perplexity follows from it.
        readable: Other layers may read the output of a layer that has this loss.
    """

    metrics: ClassVar[dict[str, bool]] = {"score": False, "error": False}
    in_nats: ClassVar[bool] = False
    readable: ClassVar[bool] = True

    def width(self, target: Field) -> int:
        """Returns the `n_out` of a layer that sets none."""
        return target.width

    def check_layer(self, layer: Any) -> None:
        """Raises ConfigError for a layer that cannot have this loss, before any data is read."""

    def check(self, output: Field, target: Field) -> None:
        """Raises ConfigError if the layer's output cannot predict the target."""
        spare = output.width - self.width(target)  # Classes that never occur do no harm.
        if output.time != target.time or spare < 0 or (spare and not target.is_ids):
            fix = "check the layer's sources" if target.time else "put a `reduce` layer before it"
            fix = "remove n_out" if output.time == target.time else fix
            raise ConfigError("loss", f"the output is {output}, but the target is {target}; {fix}")

    def counts_errors(self, target: Field) -> bool:
        return target.is_ids

    def least_steps(self, target: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
        """Returns the steps [B] of output that these targets need, if it can have too few."""
        return None

    def per_target(self, head: Head, target: Tensor) -> Tensor:
        """Returns the losses [N] of the real targets, as ids [N] or floats [N, F].

        The head's `logits` and `output` are [N, F] here.
        """
        raise NotImplementedError(f"{type(self).__name__} must define per_target()")

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        """Returns the loss to differentiate, summed over the real targets, and float64 sums.

        Those are "count", the real targets; "scored", those with a loss; "loss"; and for ids
        "errors". A negative id is a label that the model lacks: it has no loss, and is an error.
        """
        real = tf.sequence_mask(lengths, tf.shape(target)[1]) if head.target.time else lengths > 0
        scored = real & (target >= 0) if head.target.is_ids else real
        places = tf.where(scored)
        logits, output, chosen = (
            tf.gather_nd(x, places) for x in (head.logits, head.output, target)
        )
        chosen = chosen if head.target.is_ids else tf.reshape(chosen, [-1, head.target.width])
        losses = self.per_target(Head(head.layer, head.target, logits, output), chosen)
        if list(losses.shape) != list(chosen.shape[:1]):
            problem = f"returns the shape {losses.shape}; return one loss per target, [N]"
            raise ConfigError(f"{type(self).__name__}.per_target", problem)
        parts = {"loss": losses, "scored": scored, "count": real}
        if self.counts_errors(head.target):
            parts["errors"] = tf.where(real, tf.cast(self.errors(head, target), tf.float64), 0)
        factors = 1.0 if head.weights is None else tf.gather_nd(head.weights, places)
        return tf.reduce_sum(losses * factors), totals(parts)

    def errors(self, head: Head, target: Tensor) -> Tensor:
        """Returns [B, T] or [B]: whether, or by what share, each prediction is wrong."""
        return self.decode(head)["ids"] != target

    def summarize(self, sums: Sums) -> Metrics:
        """Forms "score", and "error" if errors were counted, from the sums of any batches."""
        ratios = {"score": ("loss", "scored"), "error": ("errors", "count")}
        return {
            name: float(sums[part]) / float(sums[whole]) if sums[whole] else math.nan
            for name, (part, whole) in ratios.items()
            if part in sums
        }

    def probabilities(self, head: Head) -> Tensor:
        """Returns [..., classes], for a target of ids."""
        return tf.nn.softmax(head.logits)

    def decode(self, head: Head) -> dict[str, Tensor]:
        """Returns the prediction: `ids` with their `probabilities`, or float `values`.

        One that is not aligned with the layer's steps also has its `length` [B].
        """
        if not head.target.is_ids:
            return {"values": head.output if head.target.shape else head.output[..., 0]}
        ids = self.best_ids(head)
        shares = tf.gather(self.probabilities(head), ids, batch_dims=ids.shape.rank)
        return {"ids": ids, "probabilities": shares}

    def best_ids(self, head: Head) -> Tensor:
        return tf.argmax(head.logits, -1, tf.int32)


def totals(parts: dict[str, Tensor]) -> Sums:
    return {name: tf.reduce_sum(tf.cast(part, tf.float64)) for name, part in parts.items()}
