"""Registers the names under which RETURNN's configs ask for an LSTM."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.layers.cell import register_cell
from tfseq.layers.gated import LSTMCell

# In RETURNN these are several implementations of the same equations.
register_cell("nativelstm2", "nativelstm", "lstmp", "NativeLstmLowMem", "LSTMBlockFused")(LSTMCell)


@register_cell("BasicLSTM", "StandardLSTM")
class BasicLSTMCell(LSTMCell):
    """TensorFlow 1's LSTM, which adds the constant `forget_bias` to the forget gate f."""

    def __init__(self, n_out: Size, forget_bias: float = 1.0, **kwargs: Any) -> None:
        super().__init__(n_out, **kwargs)
        self.forget_bias = forget_bias

    def input_bias(self) -> Tensor:
        offsets = np.repeat([0, 0, self.forget_bias, 0], self.n_out)  # For [g | i | f | o].
        return self.read(self.b) + tf.cast(offsets, self.compute_dtype)
