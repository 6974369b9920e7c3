"""The time loop that runs in the C kernel. `call.py` has its side on NumPy arrays."""

from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.bridge import Bridge, shaped_like
from tfseq.kernels.call import Call
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence
from tfseq.kernels.routines import Routines


class NativeLoop:
    """A TimeLoop for float32 on the CPU."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        instruction_set = bridge.routines.library.instruction_set
        self.name = f"native ({instruction_set}; threads per replica: {bridge.routines.threads})"

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        types = [tf.float32] * (3 + len(cell.matrices))  # outputs, last, saved and the operands.
        arguments = [chunk.inputs, chunk.state, chunk.start, save]
        outputs, last, saved, *operands = self._run(Call.forward, cell, chunk, arguments, types)
        steps, rows = chunk.mask.shape
        units = cell.matrices[0].shape[0]
        outputs.set_shape([steps, rows, units])
        for x in operands:
            x.set_shape([None, rows, units])
        return Forward(outputs, shaped_like(last, chunk.state), operands, saved)

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        types = [tf.float32, tf.float32, tf.int64] + [tf.float32] * len(cell.matrices)
        if cell.form.is_gru:
            types.append(tf.float32)
        results = self._run(Call.backward, cell, chunk, [saved, d_outputs, d_last], types)
        d_state, d_start, clamped, *errors = results
        if cell.form.is_gru:  # Only a GRU's input gradient differs from its first stage's errors.
            d_inputs = errors.pop()
        else:
            d_inputs = errors[0]
        for error, matrix in zip(errors, cell.matrices, strict=True):
            error.set_shape([*chunk.mask.shape, matrix.shape[1]])
        clamped.set_shape([])
        return Backward(
            d_inputs=shaped_like(d_inputs, chunk.inputs),
            d_state=shaped_like(d_state, chunk.state),
            d_start=shaped_like(d_start, chunk.start),
            errors=errors,
            clamped=clamped,
        )

    def matrix_gradient(self, operands: Tensor, errors: Tensor) -> Tensor:
        return self._bridge.matmul(operands, errors, transpose_a=True)

    def _run(
        self, method: Any, cell: Recurrence, chunk: Chunk, arguments: list[Any], types: list[Any]
    ) -> list[Tensor]:
        """Calls `Call.forward` or `Call.backward` with these arguments."""
        form = cell.form

        def recur(
            routines: Routines, arguments: Any, matrices: Any, biases: Any, *masks: Any
        ) -> Any:
            weights = Recurrence(form, matrices, biases)
            return method(Call(routines.library, routines.threads, weights, *masks), *arguments)

        masks = [chunk.mask, chunk.reset, chunk.keep]
        return list(self._bridge.call(recur, types, arguments, cell.matrices, cell.biases, *masks))
