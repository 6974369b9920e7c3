"""What the layers share that slide a window along time, under RETURNN's names for the options."""

from typing import Annotated, Any, Literal

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Range
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Shape, Stride

Width = Annotated[int, Range(1, 1025)]
Widths = Width | list[Width]  # RETURNN has one for each axis.
Padding = Literal["same", "SAME", "valid", "VALID"]


def only_width(widths: Widths, option: str) -> int:
    if isinstance(widths, int):
        return widths
    if len(widths) != 1:
        raise ConfigError(option, f"is {widths}; give one width, for time")
    return widths[0]


class Windowed(Layer):
    """Output step s reads the input steps s * strides + offsets[k].

    With the padding "same", a window has its middle at that step, and an even one has its extra
    step on the right. So unlike in TensorFlow's own ops, windows do not move with the padded
    length. With "valid", a window starts at that step, and must lie within the sequence.
    """

    stepwise = False
    offsets: range

    def set_window(self, size: int, padding: Padding, dilation_rate: int, strides: int) -> None:
        extent = (size - 1) * dilation_rate  # From the window's first step to its last.
        if padding.lower() == "same":
            first = -(extent // 2)
            stride = Stride(strides)
        else:
            first = 0
            stride = Stride(strides, lost=extent)
        self.offsets = range(first, first + extent + 1, dilation_rate)
        if stride != Stride(1):
            self.stride = stride
        self.causal = extent == 0 and not self.stride

    def starts(self, inputs: Tensor) -> Tensor | None:
        """Returns the input step of each output step, or None if those are the same."""
        if not self.stride:
            return None
        return self.stride.starts(tf.shape(inputs)[1])

    def windowed_shape(self, input_shape: Shape, width: int | None) -> Shape:
        rows, steps, _ = input_shape
        return rows, None if self.stride else steps, width

    def compute_mask(self, inputs: Any, previous_mask: Tensor | None) -> Tensor | None:
        """Returns the output's mask, for a layer that is used in plain Keras."""
        if previous_mask is None or not self.stride:
            return previous_mask
        if not tf.is_tensor(previous_mask):  # Keras is only asking for the shape.
            return type(previous_mask)((previous_mask.shape[0], None), "bool")
        lengths = tf.reduce_sum(tf.cast(previous_mask, tf.int32), axis=1)
        return tf.sequence_mask(self.stride.steps(lengths), tf.size(self.starts(previous_mask)))
