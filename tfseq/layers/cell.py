"""Defines what a recurrent layer asks of a cell. docs/extending.md shows it in use."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfseq.core.internals import custom_gradient
from tfseq.core.options import NonNegative, Rate, Size
from tfseq.core.registry import Registry
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import STOCK, Ops, Recurrence, noted
from tfseq.layers.base import Shape
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.noise import Noise

CELLS: Registry["Cell"] = Registry("cell", "tfseq.layers", "tfseq.returnn.cells")
register_cell = CELLS.register


def clip_error(x: Tensor, threshold: float, real: Tensor | None, tally: Tensor | None) -> Tensor:
    """Returns x, and clamps its error, the gradient that flows back through it, to +-threshold.

    Args:
        x: [..., N].
        threshold: 0 turns the clamp off.
        real: bool [..., 1]; the other places are padding, and are not counted. None is all.
        tally: float32 [2], whose value is never used. Its gradient is how the backward pass
            reports (elements clamped, elements seen). None means that no gradient is needed,
            which keeps exported graphs plain.
    """
    if not threshold or tally is None:
        return x

    @custom_gradient
    def identity(x: Tensor, tally: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        def backward(error: Tensor) -> Tensor:
            error = tf.convert_to_tensor(error)
            clamped = tf.reduce_sum(tf.cast(tf.abs(error) > threshold, tf.float32))
            if real is None:
                seen = tf.cast(tf.size(error), tf.float32)
            else:
                seen = tf.cast(tf.math.count_nonzero(real) * x.shape[-1], tf.float32)
            return tf.clip_by_value(error, -threshold, threshold), tf.stack([clamped, seen])

        return tf.identity(x), backward

    return noted(identity(x, tally), "clip_error", x, threshold, real, tally)


@dataclasses.dataclass(frozen=True)
class StepContext:
    """The tools that `Cell.step` gets from the time loop."""

    keep: Tensor | None  # The dropout mask [B, n_out], the same at every step of a chunk.
    real: Tensor | None  # bool [B, 1], false at padding.
    tally: Tensor | None  # See `clip_error`.
    noise: Noise | None = None  # This step's own key, in training.
    weight_masks: Sequence[Tensor] = ()  # The weight dropout of each recurrent matrix, or none.
    gates: dict[str, Tensor] = dataclasses.field(default_factory=dict)  # Filled by `show_gate`.

    def drop(self, h: Tensor) -> Tensor:
        """Applies the cell's variational dropout to [B, n_out]."""
        return h if self.keep is None else h * self.keep

    def thin(self, matrix: Tensor, stage: int) -> Tensor:
        """Applies weight dropout to the cell's recurrent matrix number `stage`, counted from 0."""
        return matrix * self.weight_masks[stage] if self.weight_masks else matrix

    def clip_error(self, x: Tensor, threshold: float) -> Tensor:
        """Returns x, and clamps its gradient to +-threshold."""
        return clip_error(x, threshold, self.real, self.tally)

    def show_gate(self, name: str, values: Tensor) -> None:
        """Offers a gate, or any other values [B, N] of this step, to `Run.activations`."""
        self.gates[name] = values


class Cell(keras.layers.Layer):
    """One time step. A cell holds weights, never state, and knows nothing of padding.

    Subclasses create their weights in `build` and define `step`.

    Args:
        n_out: The output width.
        dropout: The rate of the mask that `StepContext.drop` applies.
        state_clipping_threshold: Clamps the error passed back to the previous state; 0 is off.
        forward_weights_init, recurrent_weights_init, bias_init: The `rec` layer's options.

    Attributes:
        weight_dropout: The rate of the masks that `StepContext.thin` applies. A cell that calls
            `thin` sets it, from an option of its own.
        always_charts_gates: Whether TensorBoard charts its gates even if no state is carried.
    """

    weight_dropout: float = 0.0
    always_charts_gates = False

    def __init__(
        self,
        n_out: Size,
        dropout: Rate = 0.0,
        state_clipping_threshold: NonNegative = 0.0,
        forward_weights_init: Init | None = None,
        recurrent_weights_init: Init | None = None,
        bias_init: Init | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_out = n_out
        self.dropout = dropout
        self.state_clipping_threshold = state_clipping_threshold
        self.forward_weights_init = forward_weights_init
        self.recurrent_weights_init = recurrent_weights_init
        self.bias_init = bias_init
        self._recurrent_shapes: list[tf.TensorShape] = []  # In the order of `add_matrix`.

    @property
    def state_size(self) -> int:
        """The width S of the state."""
        return self.n_out

    def prepare(self, inputs: Tensor) -> Tensor:
        """Does the work that needs no state for all steps at once: [T, B, F] -> [T, B, P]."""
        return inputs

    def step(self, x: Tensor, state: Tensor, context: StepContext) -> tuple[Tensor, Tensor]:
        """Maps one step of `prepare` [B, P] and the state [B, S] to y [B, n_out] and [B, S]."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def weight_masks(self, noise: Noise | None) -> list[Tensor]:
        """Draws what `StepContext.thin` applies, for all rows and steps of a batch."""
        if noise is None or not self.weight_dropout:
            return []
        masks = []
        for stage, shape in enumerate(self._recurrent_shapes):
            mask = noise.fork(f"weights {stage}").mask(self.weight_dropout, None, shape)[0]
            masks.append(tf.cast(mask, self.compute_dtype))
        return masks

    def add_matrix(self, name: str, shape: Shape, recurrent: bool) -> keras.Variable:
        """Adds a weight matrix. If only one of the two initialisers is set, it serves for both."""
        spec = self.recurrent_weights_init if recurrent else self.forward_weights_init
        if spec is None:
            spec = self.forward_weights_init if recurrent else self.recurrent_weights_init
        if spec is None:
            spec = "glorot_uniform"
        if recurrent:
            self._recurrent_shapes.append(tf.TensorShape(shape))
        return self.add_weight(name=name, shape=shape, initializer=initializer(spec))

    def add_bias(self, name: str, size: int) -> keras.Variable:
        """Adds a bias vector, initialised by `bias_init`."""
        return self.add_weight((size,), initializer(self.bias_init or 0), name=name)

    def read(self, weight: keras.Variable) -> Tensor:
        """Returns a weight as a tensor of the type that the cell computes in."""
        return tf.cast(tf.convert_to_tensor(weight), self.compute_dtype)


class ProjectingCell(Cell):
    """A built-in cell: its input enters as x W + b, and the fused kernels know its equations.

    Args:
        weight_dropout: Drops entries of the recurrent matrices (Merity et al., 2017).
    """

    W: keras.Variable
    b: keras.Variable

    def __init__(self, n_out: Size, weight_dropout: Rate = 0.0, **kwargs: Any) -> None:
        super().__init__(n_out, **kwargs)
        self.weight_dropout = weight_dropout

    def prepare(self, inputs: Tensor, ops: Ops = STOCK, needed: Tensor | None = None) -> Tensor:
        return ops.affine(inputs, self.read(self.W), self.input_bias(), needed=needed)

    def input_bias(self) -> Tensor:
        """Returns the b of x W + b."""
        return self.read(self.b)

    def recurrence(self) -> Recurrence:
        """Describes `step` to the fused time loops, which kernels/equations.py defines."""
        raise NotImplementedError
