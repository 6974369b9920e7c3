"""Runs the C kernel's recurrence on NumPy arrays, by filling the `Job` of c/job.h.

recurrence.py explains the words stage, operand and error.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tfseq.kernels.library import LINE_BYTES, WORK_PER_THREAD, Library, Stage, checked, filled
from tfseq.kernels.recurrence import Recurrence

MAX_CARRY = 4  # The floats of scratch space for each unit and row, as in c/job.h.
_KEPT_WITHOUT_BACKWARD = 2  # The forward pass alone needs only this step and the one before.


class Layout(NamedTuple):
    """How the kernel sees a kind of cell. The widths are multiples of the number of units."""

    kind: int  # Its number in `enum Kind`.
    state_width: int
    input_width: int  # Of the projected input.
    saved_width: int  # Of what a stage saves for the backward pass.


LAYOUTS = {
    "rhn": Layout(kind=0, state_width=1, input_width=2, saved_width=3),
    "lstm": Layout(kind=1, state_width=2, input_width=4, saved_width=6),
    "gru": Layout(kind=2, state_width=1, input_width=3, saved_width=4),
    "gru_reset_after": Layout(kind=3, state_width=1, input_width=3, saved_width=5),
}
_GRU_STAGE_GATES = (2, 1)  # First [u | r], and then c. Other cells' stages each have all gates.


class Call:
    """One cell on one chunk. Its inputs are TensorFlow's own memory, and are never written."""

    def __init__(
        self, library: Library, threads: int, cell: Recurrence, mask: Any, reset: Any, keep: Any
    ) -> None:
        self._library = library
        self._threads = threads
        self._cell = cell
        self._layout = LAYOUTS[cell.form.kind]
        self._steps, self._rows = mask.shape
        self._units = len(cell.matrices[0])
        self._blocks = math.ceil(self._units / library.block)
        self._state_shape = (self._rows, self._layout.state_width * self._units)
        self._input_shape = (self._steps, self._rows, self._layout.input_width * self._units)
        self._output_shape = (self._steps, self._rows, self._units)
        self._shared_arrays = {
            "mask": checked(mask, mask.shape, np.bool_),
            "reset": checked(reset, mask.shape, np.bool_),
            "keep": checked(keep, (self._rows, self._units)),
            "carry": library.empty(self._blocks, self._rows, MAX_CARRY * library.block),
        }

    def forward(self, projected: Any, state: Any, start: Any, save: bool) -> list[np.ndarray]:
        """Returns [outputs, last, saved, *operands], as `Forward` describes them."""
        empty = self._library.empty
        kept_steps = max(self._steps, 1) if save else _KEPT_WITHOUT_BACKWARD
        arrays = {
            "projected": checked(projected, self._input_shape),
            "state": checked(state, self._state_shape),
            "start": checked(start, self._state_shape),
            "outputs": empty(*self._output_shape),
            "last": empty(*self._state_shape),
            "saved": empty(*self._saved_shape(kept_steps)),
        }
        operands = [empty(kept_steps, self._rows, self._units) for _ in self._cell.matrices]
        self._run("forward", arrays, self._stages("inputs", operands), kept_steps)
        operands = [x[: self._steps] for x in operands]
        return [arrays["outputs"], arrays["last"], arrays["saved"], *operands]

    def backward(self, saved: Any, d_outputs: Any, d_last: Any) -> list[np.ndarray]:
        """Returns [d_state, d_start, clamped, *errors], and for a GRU then d_inputs."""
        empty = self._library.empty
        kept_steps = max(self._steps, 1)
        saved = checked(saved, self._saved_shape(kept_steps))
        if saved.ctypes.data % LINE_BYTES:  # The kernel needs it to start on a cache line.
            aligned = empty(*saved.shape)
            aligned[:] = saved
            saved = aligned
        # Going backward, these fields of the job hold gradients.
        arrays = {
            "saved": saved,
            "outputs": checked(d_outputs, self._output_shape),
            "last": checked(d_last, self._state_shape),
            "state": empty(*self._state_shape),
            "start": empty(*self._state_shape),
            "clamped": np.zeros(self._blocks, np.int64),
        }
        errors = [empty(self._steps, self._rows, x.shape[1]) for x in self._cell.matrices]
        gradients = list(errors)
        if self._cell.form.is_gru:
            arrays["projected"] = empty(*self._input_shape)
            gradients.append(arrays["projected"])
        self._run("backward", arrays, self._stages("errors", errors), kept_steps)
        return [arrays["state"], arrays["start"], arrays["clamped"].sum(), *gradients]

    def _saved_shape(self, kept_steps: int) -> tuple[int, int]:
        per_stage = self._blocks * self._rows * self._layout.saved_width * self._library.block
        return kept_steps * len(self._cell.matrices), per_stage

    def _stages(self, result_field: str, results: list[np.ndarray]) -> list[Any]:
        """Returns a struct for each stage, with that stage's one of `results` as `result_field`."""
        stages = []
        for number, matrix in enumerate(self._cell.matrices):
            gates = self._layout.input_width
            if self._cell.form.kind == "gru":
                gates = _GRU_STAGE_GATES[number]
            width = gates * self._units
            arrays = {
                "matrix": checked(matrix, (self._units, width)),
                "bias": checked(self._cell.biases.get(number), (width,)),
                "packed": self._library.empty(self._blocks, width, self._library.block),
                result_field: results[number],
            }
            stages.append(filled(Stage, {"gates": gates}, arrays))
        return stages

    def _run(
        self, request: str, arrays: dict[str, Any], stages: list[Any], kept_steps: int
    ) -> None:
        work_per_stage = self._rows * self._cell.matrices[0].size
        numbers = {
            "kind": self._layout.kind,
            "steps": self._steps,
            "rows": self._rows,
            "units": self._units,
            "stage_count": len(stages),
            "threads": max(1, min(self._threads, work_per_stage // WORK_PER_THREAD)),
            "parts": self._layout.state_width,
            "projected_gates": self._layout.input_width,
            "saved_width": self._layout.saved_width,
            "kept": kept_steps,
            "state_clip": self._cell.form.state_clip,
            "gate_clip": self._cell.form.gate_clip,
        }
        stage_array = (Stage * len(stages))(*stages)
        self._library.run(
            request, numbers, {**arrays, **self._shared_arrays, "stages": stage_array}
        )
