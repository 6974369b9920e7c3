"""Lets a loss train on scaled numbers, while metrics and predictions keep the data's unit."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Field, Metrics, Sums, Tensor
from tfseq.losses.base import Head, Loss, Scored

# The largest relative error that scaling a number and restoring it can cause.
_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class Scale(NamedTuple):
    """A number x stands for x * factor + offset. Both are float32, of the shape of one step."""

    offset: np.ndarray
    factor: np.ndarray

    def restored(self, values: Tensor) -> Tensor:
        return values * self.factor + self.offset


class Rescaled(Loss):
    """Wraps the loss of a target that batches hold in the scale `target`.

    Args:
        output_scale: The scale of the layer's output, in which it is trained. None means that
            the output is in the data's unit, and is trained in that.
    """

    def __init__(self, loss: Loss, target: Scale, output_scale: Scale | None) -> None:
        self._loss = loss
        self._target = target
        self.output_scale = output_scale
        # These are class attributes of Loss, but here they depend on the wrapped loss.
        self.metrics = loss.metrics  # type: ignore[misc]
        self.in_nats = loss.in_nats  # type: ignore[misc]

    def width(self, target: Field) -> int:
        return self._loss.width(target)

    def __call__(self, head: Head, target: Tensor, lengths: Tensor, training: bool) -> Scored:
        restored_target = self._restored_target(target)
        loss, sums = self._loss(self._restored_head(head), restored_target, lengths, training)
        if self.output_scale is None:
            return loss, sums
        # The sums are in the target's own unit, but a gradient would grow with the square of that
        # unit. So the loss to train on is formed again, with the target in the output's scale.
        factor = self._target.factor / self.output_scale.factor
        offset = (self._target.offset - self.output_scale.offset) / self.output_scale.factor
        loss, _ = self._loss(head, target * factor + offset, lengths, training)
        return loss, sums

    def summarize(self, sums: Sums) -> Metrics:
        return self._loss.summarize(sums)

    def decode(self, head: Head) -> dict[str, Tensor]:
        return self._loss.decode(self._restored_head(head))

    def _restored_head(self, head: Head) -> Head:
        if self.output_scale is None:
            return head
        logits = self.output_scale.restored(head.logits)
        return head._replace(logits=logits, output=self.output_scale.restored(head.output))

    def _restored_target(self, target: Tensor) -> Tensor:
        """Restores the target. Whole numbers, such as 0 and 1, come back exactly."""
        values = self._target.restored(target)
        whole = tf.round(values)
        tolerance = _ROUNDING * (tf.abs(values) + np.abs(self._target.offset))
        return tf.where(tf.abs(values - whole) <= tolerance, whole, values)
