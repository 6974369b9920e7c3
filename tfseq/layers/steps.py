"""Single recurrent steps, for the inside of a sub-network."""

from typing import Any, Literal

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import NonNegative, Rate, Size
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import STOCK, Ops
from tfseq.layers.base import Shape, register_layer
from tfseq.layers.cell import Cell, StepContext
from tfseq.layers.gated import GRUCell
from tfseq.layers.rec import Rec


@register_layer("rnn_cell")
class RnnCell(Rec):
    """One step of a cell per step of the sub-network. It takes the options of Rec."""

    stepwise = True

    def __init__(self, n_out: Size, direction: Literal[1] = 1, **kwargs: Any) -> None:
        super().__init__(n_out, direction=direction, **kwargs)


class _ProjectedGRU(GRUCell):
    """A GRU without W: its input is [x_u | x_r | x_c] already."""

    def build(self, input_shape: Shape) -> None:
        n = self.n_out
        if input_shape[-1] != 3 * n:
            problem = f"is {input_shape[-1]} wide; project it to 3 x n_out = {3 * n} with `linear`"
            raise ConfigError("from", problem)
        self.b = self.add_bias("b", 3 * n)
        self.R = self.add_matrix("R", (n, 2 * n), recurrent=True)
        self.R_c = self.add_matrix("R_c", (n, n), recurrent=True)

    def prepare(self, inputs: Tensor, ops: Ops = STOCK, needed: Tensor | None = None) -> Tensor:
        return tf.nn.bias_add(inputs, self.read(self.b))

    # A class that overrides `prepare` loses the fast time loops, unless it also defines
    # `recurrence`; see `has_built_in_equations`.
    recurrence = GRUCell.recurrence


class _GateDropoutGRU(_ProjectedGRU):
    """Drops gates without scaling them up, since an update gate above 1 would be unstable."""

    def __init__(self, n_out: Size, gate_dropout: Rate, **kwargs: Any) -> None:
        super().__init__(n_out, **kwargs)
        self.gate_dropout = gate_dropout

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> Pair:
        def dropped(value: Tensor, name: str) -> Tensor:
            if context.noise is None:
                return value * (1 - self.gate_dropout)
            noise = context.noise.fork(name)
            mask = noise.mask(self.gate_dropout, tf.shape(value)[0], value.shape[1:])
            return value * tf.cast(mask > 0, value.dtype)

        return self.gated_step(x, state, context, dropped)


@register_layer("gru_step")
class GRUStep(Rec):
    """PaddlePaddle's GRU step, on an input [x_u | x_r | x_c] that is 3 n_out wide:

        [u | r] = sigmoid([x_u | x_r] + b_ur + h R)
        c = tanh(x_c + b_c + (r * h) R_c)
        y = h = (1 - u) * h + u * c

    Args:
        error_clipping_threshold: Clamps the errors that reach u, r and c; 0 is off.
        gate_dropout: Paddle's: zeros u, r and c in training, and scales them by 1 - rate after.
        state_dropout: Variational dropout on the h that enters the products.
        state_clipping_threshold: Clamps the error passed back to the previous h; 0 is off.
    """

    stepwise = True
    state_is_output = True
    fixed_options = ("unit", "unit_opts", "direction")  # A config cannot set these options of Rec.

    def __init__(
        self,
        n_out: Size,
        error_clipping_threshold: NonNegative = 0.0,
        gate_dropout: Rate = 0.0,
        state_dropout: Rate = 0.0,
        state_clipping_threshold: NonNegative = 0.0,
        **kwargs: Any,
    ) -> None:
        options = {
            "dropout": state_dropout,
            "state_clipping_threshold": state_clipping_threshold,
            "error_clipping_threshold": error_clipping_threshold,
        }
        if gate_dropout:
            options["gate_dropout"] = gate_dropout
        super().__init__(n_out, unit_opts=options, **kwargs)

    def idle_options(self) -> dict[str, str]:
        if self.cell.recurrent_weights_init is None:
            return {}
        return {"forward_weights_init": "all of its matrices follow recurrent_weights_init"}

    def cell_class(self, unit: str, options: dict[str, Any]) -> type[Cell]:
        return _GateDropoutGRU if "gate_dropout" in options else _ProjectedGRU
