"""The time loop that runs in the C kernel, as the ops of c/recurrence.h."""

from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.library import Library, optional, shaped
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence


class NativeLoop:
    """A TimeLoop for float32 on the CPU."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self.name = f"native ({library.instruction_set}; threads per replica: {library.threads})"

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        outputs, last, operands, saved = self._library.run(
            "recurrence",
            **_shared_arguments(cell, chunk),
            biases=[optional(cell.biases.get(stage)) for stage in range(len(cell.matrices))],
            projected=chunk.inputs,
            state=chunk.state,
            start=chunk.start,
            save=save,
        )
        steps, rows = chunk.mask.shape
        units = cell.matrices[0].shape[0]
        return Forward(
            outputs=shaped(outputs, [steps, rows, units]),
            last=shaped(last, chunk.state.shape),
            operands=[shaped(x, [None, rows, units]) for x in operands],
            saved=saved,
        )

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        d_inputs, d_state, d_start, errors, clamped = self._library.run(
            "recurrence_errors",
            **_shared_arguments(cell, chunk),
            saved=saved,
            d_outputs=d_outputs,
            d_last=d_last,
            state_clip=cell.form.state_clip,
            gate_clip=cell.form.gate_clip,
        )
        if not cell.form.is_gru:
            d_inputs = errors[0]
        for error, matrix in zip(errors, cell.matrices, strict=True):
            error.set_shape([*chunk.mask.shape, matrix.shape[1]])
        return Backward(
            d_inputs=shaped(d_inputs, chunk.inputs.shape),
            d_state=shaped(d_state, chunk.state.shape),
            d_start=shaped(d_start, chunk.start.shape),
            errors=errors,
            clamped=shaped(clamped, []),
        )

    def matrix_gradient(self, operands: Tensor, errors: Tensor, mask: Tensor) -> Tensor:
        d_matrix, _ = self._library.run(
            "affine_weights", operands, errors, mask, transpose=False, with_bias=False
        )
        return shaped(d_matrix, [operands.shape[-1], errors.shape[-1]])


def _shared_arguments(cell: Recurrence, chunk: Chunk) -> dict[str, Any]:
    return {
        "kind": cell.form.kind,
        "matrices": list(cell.matrices),
        "mask": tf.cast(chunk.mask, tf.bool),
        "reset": tf.cast(chunk.reset, tf.bool),
        "keep": optional(chunk.keep),
    }
