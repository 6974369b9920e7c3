"""Offers a cell to `Ops.recurrence`, both as its own step function and as known equations."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import Chunk, Loop, Ops, Recurrence
from tfseq.layers.cell import Cell, StepContext
from tfseq.layers.gated import LSTMCell
from tfseq.layers.noise import Noise

Gates = dict[str, Tensor]


class _StepInput(NamedTuple):
    x: Tensor  # [B, P], from the cell's `prepare`.
    is_real: Tensor  # bool [B]
    is_reset: Tensor  # bool [B]


def has_built_in_equations(cell: Cell) -> bool:
    """Returns whether the fused time loops can compute this cell.

    A built-in cell describes its equations to them in its method `recurrence`. A subclass that
    changes `step` or `prepare` inherits that method, but the description no longer fits it.
    """
    own_attributes = vars(_class_with_equations(cell))
    return "recurrence" in own_attributes


def _class_with_equations(cell: Cell) -> type:
    """Returns the most derived class of the cell that defines `step` or `prepare`."""
    for cls in type(cell).__mro__:
        if "step" in vars(cls) or "prepare" in vars(cls):
            return cls
    return Cell


@dataclasses.dataclass
class Unrolling:
    """One call of a Rec layer. `Ops.recurrence` uses the fastest of the forms that it offers.

    Attributes:
        cell: The layer's cell.
        tally: A dummy input, whose gradient counts the errors that were clipped in training.
        noise: Draws the dropout masks. It is None outside training.
        training: Whether a gradient will be taken.
        ops: Those of the layer.
    """

    cell: Any
    tally: Tensor | None
    noise: Noise | None
    training: bool
    ops: Ops

    def step_by_step(self, chunk: Chunk) -> Pair:
        """Loops over the cell's `step`, and returns the outputs [T, B, F] and the last state."""
        outputs, state, _ = self._loop(chunk, keep_gates=False)
        return outputs, state

    def with_gates(self, chunk: Chunk) -> tuple[Tensor, Tensor, Gates]:
        """Is `step_by_step`, and also returns what the cell shows at each step, as [T, B, N]."""
        return self._loop(chunk, keep_gates=True)

    def has_built_in_equations(self) -> bool:
        return has_built_in_equations(self.cell)

    def as_loop(self, chunk: Chunk) -> Loop:
        """Offers the cell's `step` to `Ops.scan`."""
        inputs = _StepInput(self.cell.prepare(chunk.inputs), chunk.mask, chunk.reset)
        weight_masks = self.cell.weight_masks(self.noise)

        def step(t: Tensor, state: Tensor, current: _StepInput) -> Pair:
            after, y, _ = self._step(chunk, weight_masks, t, state, current)
            return after, y

        name = f"the cell {type(self.cell).__name__}"
        return Loop(name, step, chunk.state, inputs, chunk.mask, self.training)

    def _step(
        self,
        chunk: Chunk,
        weight_masks: list[Tensor],
        t: Tensor,
        state: Tensor,
        current: _StepInput,
    ) -> tuple[Tensor, Tensor, Gates]:
        """Returns the state after step t, the output, and the gates that the cell has shown."""
        is_real = current.is_real[:, None]
        noise = self.noise.at(t) if self.noise else None
        context = StepContext(chunk.keep, is_real, self.tally, noise, weight_masks)
        before = self.ops.select_rows(current.is_reset[:, None], chunk.start, state)
        clipped = context.clip_error(before, self.cell.state_clipping_threshold)
        y, after = self.cell.step(current.x, clipped, context)
        after = tf.ensure_shape(self.ops.select_rows(is_real, after, before), state.shape)
        return after, self.ops.select_rows(is_real, y, tf.zeros([], y.dtype)), context.gates

    def _loop(self, chunk: Chunk, keep_gates: bool) -> tuple[Tensor, Tensor, Gates]:
        cell = self.cell
        x = cell.prepare(chunk.inputs)
        steps = tf.shape(x)[0]
        rows = tf.shape(x)[1]
        if x.shape[0] == 0:
            return tf.zeros([0, rows, cell.n_out], x.dtype), chunk.state, {}
        inputs = tf.TensorArray(x.dtype, steps, element_shape=x.shape[1:]).unstack(x)
        weight_masks = cell.weight_masks(self.noise)

        def step(t: Tensor, state: Tensor, outputs: tf.TensorArray, gates: Gates) -> Any:
            current = _StepInput(inputs.read(t), chunk.mask[t], chunk.reset[t])
            after, y, shown = self._step(chunk, weight_masks, t, state, current)
            gates = {name: array.write(t, shown[name]) for name, array in gates.items()}
            return t + 1, after, outputs.write(t, y), gates

        outputs = tf.TensorArray(x.dtype, steps, element_shape=[x.shape[1], cell.n_out])
        gates = self._gate_arrays(x, chunk.state) if keep_gates else {}
        _, state, outputs, gates = tf.while_loop(
            lambda t, *_: t < steps,
            step,
            (0, chunk.state, outputs, gates),
            maximum_iterations=steps,
        )
        stacked_gates = {name: array.stack() for name, array in gates.items()}
        return tf.reshape(outputs.stack(), [steps, rows, cell.n_out]), state, stacked_gates

    def _gate_arrays(self, x: Tensor, state: Tensor) -> Gates:
        """Returns an empty array for each gate. A trial step tells which gates the cell shows."""
        context = StepContext(keep=None, real=None, tally=None)
        zeros = tf.ensure_shape(tf.zeros(tf.shape(x)[1:], x.dtype), x.shape[1:])
        self.cell.step(zeros, state, context)
        return {
            name: tf.TensorArray(gate.dtype, tf.shape(x)[0], element_shape=gate.shape)
            for name, gate in context.gates.items()
        }

    def project(self, chunk: Chunk, ops: Ops) -> Tensor:
        """Multiplies the inputs of all steps by the cell's input matrix, before any loop."""
        return self.cell.prepare(chunk.inputs, ops, needed=chunk.mask)

    def equations(self) -> Recurrence:
        """Describes a built-in cell to the fused loops, with dropout applied to its matrices."""
        recurrence = self.cell.recurrence()
        masks = self.cell.weight_masks(self.noise)
        if not masks:
            return recurrence
        thinned = [matrix * mask for matrix, mask in zip(recurrence.matrices, masks, strict=True)]
        return recurrence._replace(matrices=thinned)

    def lstm_weights(self, max_weights: int) -> Pair | None:
        """For exports only: returns a plain LSTM's matrix and bias, for TensorFlow's BlockLSTM op.

        That op wants the input and recurrent matrices joined. They are joined once, outside the
        graph, which fixes their values. The op is slow once its weights outgrow the CPU's cache, so
        a cell with over `max_weights` gives None, as every other kind of cell does.
        """
        cell = self.cell
        if _class_with_equations(cell) is not LSTMCell or cell.count_params() > max_weights:
            return None
        with tf.init_scope():
            return tf.concat([cell.W, cell.R], 0), cell.input_bias()
