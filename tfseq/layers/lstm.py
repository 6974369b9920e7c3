"""Long short-term memory (Hochreiter and Schmidhuber, 1997), in RETURNN's NativeLSTM2 layout."""

import tensorflow as tf

from tfseq.kernels.recurrence import Form, Recurrence
from tfseq.layers.base import Shape
from tfseq.layers.cell import ProjectingCell, StepContext, register_cell
from tfseq.structs import Tensor


@register_cell("lstm", "nativelstm2")
class LSTMCell(ProjectingCell):
    """The state is [h | c]. With m the dropout mask:

    [g | i | f | o] = x W + b + (h * m) R
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    y = h = sigmoid(o) * tanh(c)
    """

    @property
    def state_size(self) -> int:
        return 2 * self.n_out

    def build(self, input_shape: Shape) -> None:
        self.W = self.add_matrix("W", (input_shape[-1], 4 * self.n_out), recurrent=False)
        self.b = self.add_bias("b", 4 * self.n_out)
        self.R = self.add_matrix("R", (self.n_out, 4 * self.n_out), recurrent=True)

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> tuple[Tensor, Tensor]:
        h, c = tf.split(state, 2, axis=1)
        g, i, f, o = tf.split(x + tf.matmul(context.drop(h), self.read(self.R)), 4, axis=1)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        return h, tf.concat([h, c], axis=1)

    def recurrence(self) -> Recurrence:
        return Recurrence(Form("lstm", self.state_clipping_threshold), [self.read(self.R)], {})
