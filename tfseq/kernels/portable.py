"""The time loop made of TensorFlow ops, for any device and float type, with or without XLA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.equations import EQUATIONS
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence
from tfseq.kernels.stock import as_matrix


class _Carried(NamedTuple):
    """What the backward pass hands from one step to the one before it."""

    d_state: Tensor
    d_start: Tensor
    clamped: Tensor


class Portable:
    """A TimeLoop that runs each pass as a while loop, over all steps or only the first `steps`."""

    name = "portable"

    def __init__(self, steps: Tensor | None = None) -> None:
        self._steps = steps

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        equations = EQUATIONS[cell.form.kind]
        units = cell.matrices[0].shape[0]

        def step(t: Tensor, state: Tensor) -> tuple[Tensor, Any]:
            operands = []

            def product(stage: int, x: Tensor) -> Tensor:
                if chunk.keep is not None:
                    x *= chunk.keep
                operands.append(x)
                a = tf.matmul(x, cell.matrices[stage])
                if stage in cell.biases:
                    a = tf.nn.bias_add(a, cell.biases[stage])
                return a

            is_real = chunk.mask[t][:, None]
            before = tf.where(chunk.reset[t][:, None], chunk.start, state)
            after, saved = equations.forward(chunk.inputs[t], before, product, len(cell.matrices))
            output = tf.where(is_real, after[:, :units], tf.zeros([], after.dtype))
            state = tf.where(is_real, after, before)
            if not save:
                return state, (output, [], [])
            return state, (output, operands, saved)

        last, (outputs, operands, saved) = scan_steps(step, chunk.state, chunk.mask, self._steps)
        return Forward(outputs, last, operands, saved)

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        equations = EQUATIONS[cell.form.kind]
        units = cell.matrices[0].shape[0]
        zero = tf.zeros([], d_last.dtype)
        transposed = [tf.transpose(matrix) for matrix in cell.matrices]

        def step(t: Tensor, carried: _Carried) -> tuple[_Carried, Any]:
            errors = [None] * len(transposed)
            clamped = carried.clamped

            def product(stage: int, error: Tensor) -> Tensor:
                errors[stage] = error
                d_operand = tf.matmul(error, transposed[stage])
                return d_operand if chunk.keep is None else d_operand * chunk.keep

            def clip(error: Tensor, limit: float = cell.form.gate_clip) -> Tensor:
                nonlocal clamped
                if not limit:
                    return error
                clamped += tf.math.count_nonzero(tf.abs(error) > limit)
                return tf.clip_by_value(error, -limit, limit)

            is_real = chunk.mask[t][:, None]
            is_reset = chunk.reset[t][:, None]
            # The output is the first part of the state.
            d_output = tf.pad(d_outputs[t], [[0, 0], [0, carried.d_state.shape[1] - units]])
            # A padded step gets no error, so all that it passes on is zero too.
            d_after = tf.where(is_real, carried.d_state + d_output, zero)
            saved_at_t = tf.nest.map_structure(lambda x: x[t], saved)
            d_before, d_input = equations.backward(saved_at_t, d_after, product, clip)
            d_before = tf.where(is_real, clip(d_before, cell.form.state_clip), carried.d_state)
            d_state = tf.where(is_reset, zero, d_before)
            d_start = carried.d_start + tf.where(is_reset, d_before, zero)
            results = [*errors, d_input] if cell.form.is_gru else errors
            return _Carried(d_state, d_start, clamped), results

        at_end = _Carried(d_last, tf.zeros_like(d_last), tf.zeros([], tf.int64))
        at_start, errors = scan_steps(step, at_end, chunk.mask, self._steps, reverse=True)
        if cell.form.is_gru:  # Only a GRU's input gradient differs from its first stage's errors.
            d_inputs = errors.pop()
        else:
            d_inputs = errors[0]
        return Backward(d_inputs, at_start.d_state, at_start.d_start, errors, at_start.clamped)

    def matrix_gradient(self, operands: Tensor, errors: Tensor, mask: Tensor) -> Tensor:
        return tf.matmul(as_matrix(operands), as_matrix(errors), transpose_a=True)


def scan_steps(
    step: Callable[..., Any], carried: Any, mask: Tensor, steps: Tensor, reverse: bool = False
) -> Any:
    """Runs step(t, carried) -> (carried, nest of [B, W]) for the first `steps`, or all if None.

    Returns the last `carried`, and the nests stacked as [T, B, W]. `mask` [T, B] gives only sizes.
    """
    length = tf.shape(mask)[0]
    rows = tf.shape(mask)[1]
    if steps is None:
        steps = length
    # A trial trace tells which results there are, so that a list can be made for each.
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), carried)
    trial = tf.function(step, autograph=False)
    trial = trial.get_concrete_function(tf.TensorSpec([], tf.int32), specs)
    _, result_nest = trial.structured_outputs
    result_specs = tf.nest.flatten(result_nest)
    lists = [
        tf.raw_ops.TensorListReserve(
            element_shape=[rows, spec.shape[1]], num_elements=length, element_dtype=spec.dtype
        )
        for spec in result_specs
    ]

    def body(t: Tensor, carried: Any, lists: list[Tensor]) -> Any:
        carried, results = step(t, carried)
        carried = tf.nest.map_structure(
            lambda x, spec: tf.ensure_shape(x, spec.shape), carried, specs
        )
        lists = [
            tf.raw_ops.TensorListSetItem(input_handle=handle, index=t, item=result)
            for handle, result in zip(lists, tf.nest.flatten(results), strict=True)
        ]
        next_t = t - 1 if reverse else t + 1
        return next_t, carried, lists

    # If the body computed t from `steps`, XLA would compile it anew for each value of that.
    first_t = steps - 1 if reverse else 0
    _, carried, lists = tf.while_loop(
        lambda t, *_: (t >= 0) & (t < steps), body, (first_t, carried, lists)
    )
    stacked = []
    for handle, spec in zip(lists, result_specs, strict=True):
        width = spec.shape[1]
        all_steps = tf.raw_ops.TensorListStack(
            input_handle=handle, element_shape=[rows, width], element_dtype=spec.dtype
        )
        stacked.append(tf.ensure_shape(all_steps, [*mask.shape, width]))
    return carried, tf.nest.pack_sequence_as(result_nest, stacked)
