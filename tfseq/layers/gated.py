"""The built-in cells. The fused time loops in kernels/ compute the same equations.

An "error" is the gradient of the loss with respect to a value. `unfused` returns its argument, and
only keeps TensorFlow from merging a product with the sum after it, which is slower for small ones.
"""

from collections.abc import Callable
from typing import Annotated, Any

import keras
import tensorflow as tf

from tfseq.core.options import NonNegative, Range, Size
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import Form, Recurrence, unfused
from tfseq.layers.base import Shape
from tfseq.layers.cell import ProjectingCell, StepContext, register_cell
from tfseq.layers.initializers import initializer

OnGate = Callable[[Tensor, str], Tensor]  # It takes a gate's value and its name, "ur" or "c".


@register_cell("gru")
class GRUCell(ProjectingCell):
    """The gated recurrent unit (Cho et al., 2014), with PaddlePaddle's error clipping.

    With m the dropout mask, and [x_u | x_r | x_c] = x W + b:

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
        self.reset_after = reset_after
        self.error_clipping_threshold = error_clipping_threshold

    def build(self, input_shape: Shape) -> None:
        n = self.n_out
        self.W = self.add_matrix("W", (input_shape[-1], 3 * n), recurrent=False)
        self.b = self.add_bias("b", 3 * n)
        if self.reset_after:
            self.R = self.add_matrix("R", (n, 3 * n), recurrent=True)
            self.b_R = self.add_bias("b_R", 3 * n)
        else:
            self.R = self.add_matrix("R", (n, 2 * n), recurrent=True)
            self.R_c = self.add_matrix("R_c", (n, n), recurrent=True)

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> Pair:
        return self.gated_step(x, state, context, lambda value, name: value)

    def gated_step(self, x: Tensor, state: Tensor, context: StepContext, on_gate: OnGate) -> Pair:
        """Is `step`, where `on_gate` may change [u | r] and c after their activations."""

        def gate(value: Tensor, name: str) -> Tensor:
            return context.clip_error(on_gate(value, name), self.error_clipping_threshold)

        h = state
        n = self.n_out
        a = unfused(tf.matmul(context.drop(h), context.thin(self.read(self.R), 0)))
        if self.reset_after:
            a += self.read(self.b_R)
            a, a_c = tf.split(a, [2 * n, n], axis=1)
        x_ur, x_c = tf.split(x, [2 * n, n], axis=1)
        u, r = tf.split(gate(tf.sigmoid(x_ur + a), "ur"), 2, axis=1)
        context.show_gate("update_gate", u)
        context.show_gate("reset_gate", r)
        if self.reset_after:
            memory = r * a_c
        else:
            memory = tf.matmul(context.drop(r * h), context.thin(self.read(self.R_c), 1))
        c = gate(tf.tanh(x_c + memory), "c")
        h += u * (c - h)
        return h, h

    def recurrence(self) -> Recurrence:
        kind = "gru_reset_after" if self.reset_after else "gru"
        form = Form(kind, self.state_clipping_threshold, self.error_clipping_threshold)
        if self.reset_after:
            return Recurrence(form, [self.read(self.R)], biases={0: self.read(self.b_R)})
        return Recurrence(form, [self.read(self.R), self.read(self.R_c)], biases={})


@register_cell("lstm")
class LSTMCell(ProjectingCell):
    """Hochreiter and Schmidhuber (1997), in the layout of RETURNN's NativeLSTM2.

    The state is [h | c]. With m the dropout mask:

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

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> Pair:
        h, c = tf.split(state, 2, axis=1)
        matrix = context.thin(self.read(self.R), 0)
        g, i, f, o = tf.split(x + tf.matmul(context.drop(h), matrix), 4, axis=1)
        input_gate = tf.sigmoid(i)
        forget_gate = tf.sigmoid(f)
        output_gate = tf.sigmoid(o)
        c = forget_gate * c + input_gate * tf.tanh(g)
        h = output_gate * tf.tanh(c)
        context.show_gate("input_gate", input_gate)
        context.show_gate("forget_gate", forget_gate)
        context.show_gate("output_gate", output_gate)
        context.show_gate("cell_state", c)
        return h, tf.concat([h, c], axis=1)

    def recurrence(self) -> Recurrence:
        form = Form("lstm", self.state_clipping_threshold)
        return Recurrence(form, [self.read(self.R)], biases={})


@register_cell("rhn")
class RHNCell(ProjectingCell):
    """The recurrent highway network (Zilly et al., 2017). With m the dropout mask:

        for l in 0 .. depth-1:
            [h | t] = (s * m) R_l + (x W + b  if l == 0 else  b_l)
            s = s + sigmoid(t) * (tanh(h) - s)
        y = s

    Args:
        depth: The number of micro-layers.
        transform_bias: The initial value of the t half of every bias, in place of `bias_init`.
        deep_bias: Whether b_l exists for l > 0, as in the paper. RETURNN has none.
    """

    always_charts_gates = True  # They tell whether its depth is used.

    def __init__(
        self,
        n_out: Size,
        depth: Annotated[int, Range(1, 257)] = 5,
        transform_bias: float | None = None,
        deep_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, **kwargs)
        self.depth = depth
        self.transform_bias = transform_bias
        self.deep_bias = deep_bias

    def build(self, input_shape: Shape) -> None:
        n = self.n_out
        self.W = self.add_matrix("W", (input_shape[-1], 2 * n), recurrent=False)
        self.b = self._add_gate_bias("b")
        self.R = [self.add_matrix(f"R_{i}", (n, 2 * n), recurrent=True) for i in range(self.depth)]
        self.deep_b = []
        if self.deep_bias:
            self.deep_b = [self._add_gate_bias(f"b_{i}") for i in range(1, self.depth)]

    def _add_gate_bias(self, name: str) -> keras.Variable:
        """Adds a bias [h | t], whose t half starts at `transform_bias` if that is set."""

        def initial_values(shape: Shape, dtype: str) -> Tensor:
            values = initializer(self.bias_init or 0)(shape, dtype=dtype)
            if self.transform_bias is None:
                return values
            transform = tf.constant(self.transform_bias, dtype, [self.n_out])
            return tf.concat([values[: self.n_out], transform], 0)

        return self.add_weight((2 * self.n_out,), initial_values, name=name)

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> Pair:
        s = state
        for layer, matrix in enumerate(self.R):
            a = unfused(tf.matmul(context.drop(s), context.thin(self.read(matrix), layer)))
            if layer == 0:
                a += x
            elif self.deep_bias:
                a += self.read(self.deep_b[layer - 1])
            h, t = tf.split(a, 2, axis=1)
            transform_gate = tf.sigmoid(t)
            context.show_gate(f"transform_gate_{layer}", transform_gate)
            s = s + transform_gate * (tf.tanh(h) - s)
        return s, s

    def recurrence(self) -> Recurrence:
        biases = {layer: self.read(bias) for layer, bias in enumerate(self.deep_b, 1)}
        form = Form("rhn", self.state_clipping_threshold)
        return Recurrence(form, [self.read(matrix) for matrix in self.R], biases)
