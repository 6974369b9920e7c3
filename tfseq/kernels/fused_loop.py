"""Runs a built-in cell in a time loop that has its own backward pass.

Autodiff through a loop adds a small product to each matrix's gradient at every step. Here one
large product after the loop does that work.
"""

from typing import Any

import tensorflow as tf

from tfseq.core.internals import custom_gradient, under_xla
from tfseq.core.logs import log
from tfseq.core.structs import Nest, Pair, Tensor
from tfseq.kernels.recurrence import CellRun, Chunk, Loop, Recurrence, TimeLoop
from tfseq.kernels.stock import Ops
from tfseq.kernels.traced.portable import PortableRunner
from tfseq.kernels.traced.program import Runner, Unsupported
from tfseq.kernels.traced.scan import Scanner


class FusedOps(Ops):
    """The stock ops, with a `recurrence` that runs in `loop`, and a `scan` in `runner`.

    With `only_in_training`, other calls use the cell's own step function, and so can be exported.
    """

    def __init__(
        self, loop: TimeLoop, only_in_training: bool = False, runner: Runner | None = None
    ) -> None:
        self._loop = loop
        self._runner = runner or PortableRunner()
        self._only_in_training = only_in_training
        self.loop_name = loop.name

    def recurrence(self, run: CellRun, chunk: Chunk) -> Pair:
        if self._keeps_plain_loop(chunk.inputs, run.training):
            return super().recurrence(run, chunk)
        if not run.has_built_in_equations():
            scanned = self.scan(run.as_loop(chunk))
            if scanned is None:
                return super().recurrence(run, chunk)
            last, outputs = scanned
            return outputs, last
        chunk = chunk._replace(inputs=run.project(chunk, self))
        return _differentiable_loop(self._loop, run.equations(), chunk, run.tally, run.training)

    def scan(self, loop: Loop) -> tuple[Nest, Nest] | None:
        # A single eager call would not repay the tracing.
        if tf.executing_eagerly() or self._keeps_plain_loop(loop.mask, loop.training):
            return None
        try:
            return Scanner(self._runner, self, self._loop.matrix_gradient).scan(loop)
        except Unsupported as reason:
            if loop.training:
                log.info("%s runs in TensorFlow's slower loop, since it has %s", loop.name, reason)
            return None

    def _keeps_plain_loop(self, time_major: Tensor, training: bool) -> bool:
        is_single_step = time_major.shape[0] in (0, 1)  # It would not repay the set-up.
        # Neither a compiled nor an exported graph can hold a native op.
        may_be_exported = self._only_in_training and not training
        return is_single_step or may_be_exported or under_xla()


def _differentiable_loop(
    loop: TimeLoop, cell: Recurrence, chunk: Chunk, tally: Tensor, training: bool
) -> Pair:
    """Returns the outputs [T, B, N] and the last state, with the loop's backward pass as gradient.

    Outside training nothing is saved for a backward pass, which then repeats the forward one.
    `tally` is a dummy input. Its gradient reports how many errors were clamped, and of how many.
    """
    num_stages = len(cell.matrices)

    @custom_gradient
    def run(*arguments: Tensor) -> Any:
        # stop_gradient makes copies: the gradient of a `tf.cond` branch can read only tensors that
        # were made in that branch.
        inputs, state, start, _tally, *weights = map(tf.stop_gradient, arguments)
        biases = dict(zip(cell.biases, weights[num_stages:], strict=True))
        local_cell = Recurrence(cell.form, weights[:num_stages], biases)
        local_chunk = chunk._replace(inputs=inputs, state=state, start=start)
        forward = loop.forward(local_cell, local_chunk, save=training)

        def gradient(d_outputs: Tensor, d_last: Tensor) -> list[Tensor]:
            recorded = forward
            if not training:
                recorded = loop.forward(local_cell, local_chunk, save=True)
            d_outputs = tf.convert_to_tensor(d_outputs)
            d_last = tf.convert_to_tensor(d_last)
            backward = loop.backward(local_cell, local_chunk, recorded.saved, d_outputs, d_last)
            d_weights = []
            for operands, errors in zip(recorded.operands, backward.errors, strict=True):
                d_weights.append(loop.matrix_gradient(operands, errors, chunk.mask))
            for stage in biases:
                d_weights.append(tf.raw_ops.BiasAddGrad(out_backprop=backward.errors[stage]))
            d_tally = tf.stack([tf.cast(backward.clamped, tf.float32), _errors_seen(cell, chunk)])
            return [backward.d_inputs, backward.d_state, backward.d_start, d_tally, *d_weights]

        return (forward.outputs, forward.last), gradient

    return run(chunk.inputs, chunk.state, chunk.start, tally, *cell.matrices, *cell.biases.values())


def _errors_seen(cell: Recurrence, chunk: Chunk) -> Tensor:
    """Returns how many errors pass a clamp, whether or not it changes them."""
    per_step = 0
    if cell.form.state_clip:
        per_step += chunk.state.shape[1]
    if cell.form.gate_clip:
        per_step += chunk.inputs.shape[2]
    return per_step * tf.reduce_sum(tf.cast(chunk.mask, tf.float32))
