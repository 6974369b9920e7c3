"""Samples from an embedding, cells and products in a row, wholly within the C kernel.

`NativeOps.sample_chain` calls `sample`, which fills the `Sample` and `Link`s of c/job.h. Here a
link is one matrix product of the chain, and not an option of a layer. A cell adds a link for each
of its stages, which recurrence.py explains.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfseq.kernels.call import LAYOUTS, MAX_CARRY
from tfseq.kernels.library import Link, Matmul, checked, filled
from tfseq.kernels.recurrence import Recurrence
from tfseq.kernels.routines import Routines

_WEIGHTS_PER_THREAD = 1 << 17  # Fewer weights fit one core's cache, and need no second thread.


class Step(NamedTuple):
    """What a layer does to one step: x . matrix + bias, and then its cell if it has one."""

    matrix: Any  # That of a chain's first step is a table, of which x selects a row.
    bias: Any
    transposed: bool = False
    cell: Recurrence | None = None


class _CellMemory(NamedTuple):
    """The arrays in which the kernel keeps a cell's state."""

    state: np.ndarray  # [parts, N]
    output: np.ndarray  # [1, N], a copy of the first part, which the next product reads.


class _Chain:
    """The links that follow the embedding. Each reads the array that the one before it writes."""

    def __init__(self, routines: Routines, steps: Sequence[Step], input_width: int) -> None:
        self._routines = routines
        num_weights = sum(step.matrix.size for step in steps)
        for step in steps:
            if step.cell:
                num_weights += sum(matrix.size for matrix in step.cell.matrices)
        self.threads = max(1, min(routines.threads, num_weights // _WEIGHTS_PER_THREAD))
        self.links: list[Any] = []
        self.cells: list[_CellMemory] = []
        self.input = routines.library.empty(1, input_width)
        x = self.input
        for step in steps:
            x = self._add_link(x, step, {}, {})
            if step.cell:
                x = self._add_cell(x, step.cell)
        self.logits = x

    def _add_link(
        self, x: np.ndarray, step: Step, cell_numbers: dict[str, int], cell_arrays: dict[str, Any]
    ) -> np.ndarray:
        """Adds the product of `step`, and returns the array that its result goes to."""
        numbers, arrays = self._routines.plan_product(
            x, step.matrix, False, step.transposed, step.bias, self.threads
        )
        product = filled(Matmul, numbers, arrays)
        self.links.append(filled(Link, cell_numbers, {"product": product, **cell_arrays}))
        return arrays["c"]

    def _add_cell(self, projected: np.ndarray, cell: Recurrence) -> np.ndarray:
        """Adds a link for each stage, and returns the array that holds the cell's output."""
        layout = LAYOUTS[cell.form.kind]
        units = len(cell.matrices[0])
        output = self._routines.library.empty(1, units)
        carry = np.zeros((MAX_CARRY, units), np.float32)
        self.cells.append(_CellMemory(carry[: layout.state_width], output))
        arrays = {
            "projected": checked(projected, (1, layout.input_width * units)),
            "carry": carry,
            "operand": output,
        }
        for stage, matrix in enumerate(cell.matrices):
            numbers = {
                "kind": layout.kind,
                "stage": stage,
                "units": units,
                "projected_gates": layout.input_width,
            }
            self._add_link(output, Step(matrix, cell.biases.get(stage)), numbers, arrays)
        return output


def sample(
    routines: Routines,
    steps: Sequence[Step],
    num_symbols: int,
    last_ids: Any,
    lengths: Any,
    uniform: Any,
    limits: Any,
    factors: Any,
    top_p: Any,
    *states: Any,
) -> np.ndarray:
    """Returns, flat, the ids below `num_symbols` that each row draws. See `Draws` for the rest."""
    embedding, *later_steps = steps
    vocab_size, width = embedding.matrix.shape
    chain = _Chain(routines, later_steps, width)
    too_many_symbols = num_symbols > min(chain.logits.size, vocab_size)
    if too_many_symbols or np.any((last_ids < 0) | (last_ids >= vocab_size)):
        raise ValueError("an id lies outside the embedding or the output")
    arrays = {
        "table": checked(embedding.matrix, (vocab_size, width)),
        "bias": checked(embedding.bias, (width,)),
        "input": chain.input,
        "links": (Link * len(chain.links))(*chain.links),
        "keys": np.empty(num_symbols, np.uint64),
    }
    drawn = [np.zeros(0, np.int32)]  # A batch may have no rows.
    by_row = zip(last_ids, lengths, uniform, limits, factors, top_p, *states, strict=True)
    for last_id, length, row_uniform, limit, factor, row_top_p, *row_states in by_row:
        for memory, state in zip(chain.cells, row_states, strict=True):
            memory.state[:] = state.reshape(memory.state.shape)
            memory.output[:] = memory.state[0]
        numbers = {
            "threads": chain.threads,
            "tasks": chain.threads,
            "steps": length,
            "last": last_id,
            "width": width,
            "link_count": len(chain.links),
            "symbols": num_symbols,
            "limit": limit,
            "factor": factor,
            "share": row_top_p,
        }
        arrays["uniform"] = checked(row_uniform[:length], (length,))
        arrays["ids"] = np.empty(length, np.int32)
        routines.library.run("sample", numbers, arrays)
        drawn.append(arrays["ids"])
    return np.concatenate(drawn)
