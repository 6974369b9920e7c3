"""The gated recurrent unit (Cho et al., 2014), with PaddlePaddle's error clipping."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.kernels.recurrence import Form, Recurrence
from tfseq.layers.base import Shape
from tfseq.layers.cell import ProjectingCell, StepContext, register_cell
from tfseq.options import NonNegative, Size
from tfseq.structs import Tensor


@register_cell("gru")
class GRUCell(ProjectingCell):
    """With m the dropout mask, and [x_u | x_r | x_c] = x W + b:

        [u | r] = sigmoid([x_u | x_r] + (h * m) R)
        c = tanh(x_c + (r * h * m) R_c)
        y = h = (1 - u) * h + u * c

    Args:
        reset_after: The variant of cuDNN, Keras and PyTorch. One product gives
            [a_u | a_r | a_c] = (h * m) R + b_R, and c = tanh(x_c + r * a_c).
        error_clipping_threshold: Clamps the errors that reach u, r and c; 0 is off.
    """

    def __init__(
        self,
        n_out: Size,
        reset_after: bool = False,
        error_clipping_threshold: NonNegative = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, **kwargs)
        self.reset_after, self.error_clipping_threshold = reset_after, error_clipping_threshold

    def build(self, input_shape: Shape) -> None:
        n = self.n_out
        self.W = self.add_matrix("W", (input_shape[-1], 3 * n), recurrent=False)
        self.b = self.add_bias("b", 3 * n)
        self.R = self.add_matrix("R", (n, 3 * n if self.reset_after else 2 * n), recurrent=True)
        if self.reset_after:
            self.b_R = self.add_bias("b_R", 3 * n)
        else:
            self.R_c = self.add_matrix("R_c", (n, n), recurrent=True)

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> tuple[Tensor, Tensor]:
        return self.gated_step(x, state, context, lambda value, name: value)

    def gated_step(
        self,
        x: Tensor,
        state: Tensor,
        context: StepContext,
        on_gate: Callable[[Tensor, str], Tensor],
    ) -> tuple[Tensor, Tensor]:
        """`on_gate` may change [u | r] and c, after their activations."""

        def gate(value: Tensor, name: str) -> Tensor:
            return context.clip_error(on_gate(value, name), self.error_clipping_threshold)

        h, n = state, self.n_out
        a = tf.matmul(context.drop(h), self.read(self.R))
        if self.reset_after:
            a += self.read(self.b_R)
            a, a_c = tf.split(a, [2 * n, n], axis=1)
        x_ur, x_c = tf.split(x, [2 * n, n], axis=1)
        u, r = tf.split(gate(tf.sigmoid(x_ur + a), "ur"), 2, axis=1)
        if self.reset_after:
            memory = r * a_c
        else:
            memory = tf.matmul(context.drop(r * h), self.read(self.R_c))
        c = gate(tf.tanh(x_c + memory), "c")
        h += u * (c - h)
        return h, h

    def recurrence(self) -> Recurrence:
        clips = (self.state_clipping_threshold, self.error_clipping_threshold)
        if self.reset_after:
            form = Form("gru_reset_after", *clips)
            return Recurrence(form, [self.read(self.R)], {0: self.read(self.b_R)})
        return Recurrence(Form("gru", *clips), [self.read(self.R), self.read(self.R_c)], {})
