"""The recurrent highway network (Zilly et al., 2017, arXiv:1607.03474)."""

import logging
from typing import Annotated, Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.kernels.recurrence import Form, Recurrence
from tfseq.layers.base import Shape
from tfseq.layers.cell import ProjectingCell, StepContext, register_cell
from tfseq.options import Range, Size
from tfseq.structs import Tensor

log = logging.getLogger(__name__)


@register_cell("rhn")
class RHNCell(ProjectingCell):
    """A stack of highway micro-layers per time step. With m the dropout mask:

        for l in 0 .. depth-1:
            [h | t] = (s * m) R_l + (x W + b  if l == 0 else  b_l)
            s = s + sigmoid(t) * (tanh(h) - s)
        y = s

    Args:
        depth: The number of micro-layers.
        transform_bias: The initial value of the t half of every bias.
        deep_bias: Whether b_l exists for l > 0, as in the paper. RETURNN has none.
    """

    def __init__(
        self,
        n_out: Size,
        depth: Annotated[int, Range(1, 257)] = 5,
        transform_bias: float | None = None,
        deep_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, **kwargs)
        self.depth, self.transform_bias, self.deep_bias = depth, transform_bias or 0.0, deep_bias
        if self.bias_init:
            log.warning("bias_init has no effect on an RHN; set unit_opts.transform_bias")

    def build(self, input_shape: Shape) -> None:
        n = self.n_out
        self.W = self.add_matrix("W", (input_shape[-1], 2 * n), recurrent=False)
        self.b = self._add_gate_bias("b")
        self.R = [self.add_matrix(f"R_{i}", (n, 2 * n), recurrent=True) for i in range(self.depth)]
        self.deep_b = [
            self._add_gate_bias(f"b_{i}") for i in range(1, self.depth) if self.deep_bias
        ]

    def _add_gate_bias(self, name: str) -> keras.Variable:
        values = np.repeat([0.0, self.transform_bias], self.n_out)
        return self.add_weight(
            name=name, shape=values.shape, initializer=lambda shape, dtype: tf.cast(values, dtype)
        )

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> tuple[Tensor, Tensor]:
        s = state
        for layer, matrix in enumerate(self.R):
            a = tf.matmul(context.drop(s), self.read(matrix))
            if layer == 0:
                a += x
            elif self.deep_bias:
                a += self.read(self.deep_b[layer - 1])
            h, t = tf.split(a, 2, axis=1)
            s = s + tf.sigmoid(t) * (tf.tanh(h) - s)
        return s, s

    def recurrence(self) -> Recurrence:
        biases = {layer: self.read(bias) for layer, bias in enumerate(self.deep_b, 1)}
        form = Form("rhn", self.state_clipping_threshold)
        return Recurrence(form, [self.read(matrix) for matrix in self.R], biases)
