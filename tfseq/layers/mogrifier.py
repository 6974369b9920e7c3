"""The Mogrifier LSTM. It uses only what docs/extending.md shows of `Cell`."""

from typing import Annotated, Any

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Range, Rate, Size
from tfseq.core.structs import Pair, Tensor
from tfseq.layers.base import Shape
from tfseq.layers.cell import Cell, StepContext, register_cell


@register_cell("mogrifier")
class MogrifierCell(Cell):
    """An LSTM whose input and previous output first gate each other (Melis et al., 2020).

    The state is [h | c]. With m the dropout mask:

        h = h * m
        for k in 1 .. rounds:
            x = 2 sigmoid(h M_k) * x    if k is odd
            h = 2 sigmoid(x M_k) * h    if k is even
        [g | i | f | o] = x W + b + h R
        c = sigmoid(f) * c + sigmoid(i) * tanh(g)
        y = h = sigmoid(o) * tanh(c)

    The x that meets W depends on the state, so nothing is left for `prepare` to do.

    Args:
        rounds: The number of gatings. With 0, this is the cell "lstm".
        rank: Makes each M_k a product M_k_left M_k_right of this rank. None is a full matrix.
        weight_dropout: Drops entries of R (Merity et al., 2017).
    """

    def __init__(
        self,
        n_out: Size,
        rounds: Annotated[int, Range(0, 65)] = 5,
        rank: Size | None = None,
        weight_dropout: Rate = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, **kwargs)
        if rank is not None and rounds == 0:
            raise ConfigError("unit_opts.rank", "has no effect with 0 rounds; remove it")
        self.rounds = rounds
        self.rank = rank
        self.weight_dropout = weight_dropout

    @property
    def state_size(self) -> int:
        return 2 * self.n_out

    def build(self, input_shape: Shape) -> None:
        n_in = input_shape[-1]
        n = self.n_out
        self.W = self.add_matrix("W", (n_in, 4 * n), recurrent=False)
        self.b = self.add_bias("b", 4 * n)
        self.R = self.add_matrix("R", (n, 4 * n), recurrent=True)
        self.M = []
        for k in range(1, self.rounds + 1):
            if k % 2 == 1:
                self.M.append(self._add_factors(f"M_{k}", (n, n_in)))
            else:
                self.M.append(self._add_factors(f"M_{k}", (n_in, n)))

    def _add_factors(self, name: str, shape: Shape) -> list[keras.Variable]:
        """Adds the one or two matrices whose product has this shape."""
        if self.rank is None:
            return [self.add_matrix(name, shape, recurrent=False)]
        rows, columns = shape
        left = self.add_matrix(f"{name}_left", (rows, self.rank), recurrent=False)
        right = self.add_matrix(f"{name}_right", (self.rank, columns), recurrent=False)
        return [left, right]

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> Pair:
        h, c = tf.split(state, 2, axis=1)
        h = context.drop(h)
        for k, factors in enumerate(self.M, start=1):
            if k % 2 == 1:
                gate = self._gate(h, factors)
                x = gate * x
            else:
                gate = self._gate(x, factors)
                h = gate * h
            context.show_gate(f"round_gate_{k}", gate)

        from_input = x @ self.read(self.W) + self.read(self.b)
        from_state = h @ context.thin(self.read(self.R), 0)
        g, i, f, o = tf.split(from_input + from_state, 4, axis=1)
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

    def _gate(self, source: Tensor, factors: list[keras.Variable]) -> Tensor:
        """Returns 2 sigmoid(source M). The 2 keeps the gate near 1 while M is small."""
        product = source
        for factor in factors:
            product = product @ self.read(factor)
        return 2 * tf.sigmoid(product)
