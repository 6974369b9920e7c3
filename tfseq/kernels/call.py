"""The C kernel's recurrence, on NumPy arrays."""

from typing import Any

import numpy as np

from tfseq.kernels.library import LINE, WORK_PER_THREAD, Library, Stage, checked, filled
from tfseq.kernels.recurrence import Recurrence

MAX_CARRY = 4
# In the order of `enum Kind`: the state, the projected input and `saved`, in multiples of N.
WIDTHS = {"rhn": (1, 2, 3), "lstm": (2, 4, 6), "gru": (1, 3, 4), "gru_reset_after": (1, 3, 5)}


class Call:
    """One cell on one chunk. Its inputs are TensorFlow's own memory, and are never written."""

    def __init__(
        self, library: Library, threads: int, cell: Recurrence, mask: Any, reset: Any, keep: Any
    ) -> None:
        self._library, self._threads, self._cell = library, threads, cell
        self._parts, self._gates, self._saved_width = WIDTHS[cell.form.kind]
        (self._steps, self._rows), self._units = mask.shape, len(cell.matrices[0])
        self._block, self._blocks = library.block, -(-self._units // library.block)
        self._state_shape = (self._rows, self._parts * self._units)
        self._shared = {
            "mask": checked(mask, mask.shape, np.bool_),
            "reset": checked(reset, mask.shape, np.bool_),
            "carry": self._library.empty(self._blocks, self._rows, MAX_CARRY * self._block),
        }
        if keep is not None:
            self._shared["keep"] = checked(keep, (self._rows, self._units))

    def forward(self, projected: Any, state: Any, start: Any, save: bool) -> list[np.ndarray]:
        """Returns [outputs, last, saved, *operands]."""
        steps, rows, units = self._steps, self._rows, self._units
        kept = max(steps, 1) if save else 2
        results = {
            "outputs": self._library.empty(steps, rows, units),
            "last": self._library.empty(*self._state_shape),
            "saved": self._library.empty(*self._saved_shape(kept)),
        }
        inputs = {
            "projected": checked(projected, (steps, rows, self._gates * units)),
            "state": checked(state, self._state_shape),
            "start": checked(start, self._state_shape),
        }
        operands = [self._library.empty(kept, rows, units) for _ in self._cell.matrices]
        self._run({**inputs, **results}, "inputs", operands, kept)
        return [*results.values(), *(x[:steps] for x in operands)]

    def backward(self, saved: Any, d_outputs: Any, d_last: Any) -> list[np.ndarray]:
        """Returns [d_state, d_start, clamped, *errors], and for a GRU then d_projected."""
        steps, rows, units, kept = self._steps, self._rows, self._units, max(self._steps, 1)
        saved = checked(saved, self._saved_shape(kept))
        if saved.ctypes.data % (4 * LINE):
            saved, unaligned = self._library.empty(*saved.shape), saved
            saved[:] = unaligned
        arrays = dict(
            state=self._library.empty(*self._state_shape),
            start=self._library.empty(*self._state_shape),
        )
        arrays.update(clamped=np.zeros(self._blocks, np.int64), saved=saved)
        arrays["outputs"] = checked(d_outputs, (steps, rows, units))
        arrays["last"] = checked(d_last, self._state_shape)
        results = errors = [
            self._library.empty(steps, rows, m.shape[1]) for m in self._cell.matrices
        ]
        if self._cell.form.kind.startswith("gru"):
            arrays["projected"] = self._library.empty(steps, rows, self._gates * units)
            results = [*errors, arrays["projected"]]
        self._run(arrays, "errors", errors, kept)
        return [arrays["state"], arrays["start"], arrays["clamped"].sum(), *results]

    def _saved_shape(self, kept: int) -> tuple[int, int]:
        per_stage = self._blocks * self._rows * self._saved_width * self._block
        return kept * len(self._cell.matrices), per_stage

    def _run(self, arrays: dict[str, Any], result: str, results: list[Any], kept: int) -> None:
        (form, matrices, biases), units = self._cell, self._units
        stages = []
        for k, matrix in enumerate(matrices):
            gates = 2 - k if form.kind == "gru" else self._gates
            own = {
                "matrix": checked(matrix, (units, gates * units)),
                "packed": self._library.empty(self._blocks, gates * units, self._block),
                result: results[k],
            }
            if k in biases:
                own["bias"] = checked(biases[k], (gates * units,))
            stages.append(filled(Stage, gates, **own))
        threads = max(1, min(self._threads, self._rows * matrices[0].size // WORK_PER_THREAD))
        sizes = self._steps, self._rows, units, len(matrices), threads
        widths = self._parts, self._gates, self._saved_width, kept
        kind, clips = list(WIDTHS).index(form.kind), (form.state_clip, form.gate_clip)
        numbers = kind, *sizes, *widths, *clips
        request = "backward" if result == "errors" else "forward"
        self._library.run(
            request, *numbers, stages=(Stage * len(stages))(*stages), **arrays, **self._shared
        )
