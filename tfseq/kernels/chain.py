"""Samples from an embedding, cells and products in a row, wholly within the C kernel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfseq.kernels.call import MAX_CARRY, WIDTHS
from tfseq.kernels.library import Link, checked, filled
from tfseq.kernels.recurrence import Recurrence
from tfseq.kernels.routines import Routines

_WEIGHTS_PER_THREAD = 1 << 17  # Fewer stay in one core's cache.


class Step(NamedTuple):
    """What a layer does to one step: x . matrix + bias, and then its cell if it has one."""

    matrix: Any  # That of a chain's first step is a table, of which x selects a row.
    bias: Any
    transposed: bool = False
    cell: Recurrence | None = None


def sample(routines: Routines, steps: Sequence[Step], size: int, *rows: Any) -> np.ndarray:
    """Returns, flat, the ids below `size` that each row draws.

    `rows` are the last ids, the lengths, the numbers u, the limits, the factors, the shares, and
    the state of each cell.
    """
    table, bias = steps[0][:2]
    matrices = (
        x for step in steps[1:] for x in (step.matrix, *(step.cell.matrices if step.cell else ()))
    )
    threads = max(1, min(routines.threads, sum(x.size for x in matrices) // _WEIGHTS_PER_THREAD))
    x, links, cells = routines.library.empty(1, table.shape[1]), [], []
    shared = dict(table=checked(table, table.shape), bias=checked(bias, x.shape[1:]), input=x)

    def link(x: Any, matrix: Any, bias: Any, turned: bool, *numbers: int, **arrays: Any) -> Any:
        sizes, own = routines.product(x, matrix, (False, turned), bias, threads)
        links.append(filled(Link, *numbers, product=filled("matmul", *sizes, **own), **arrays))
        return own["c"]

    for step in steps[1:]:
        x = link(x, step.matrix, step.bias, step.transposed)
        if cell := step.cell:
            units, (parts, gates, _) = len(cell.matrices[0]), WIDTHS[cell.form.kind]
            own = dict(
                projected=checked(x, (1, gates * units)), operand=routines.library.empty(1, units)
            )
            x, own["carry"] = own["operand"], np.zeros((MAX_CARRY, units), np.float32)
            cells.append((own["carry"][:parts], x))
            for stage, matrix in enumerate(cell.matrices):
                numbers = list(WIDTHS).index(cell.form.kind), stage, units, gates
                link(x, matrix, cell.biases.get(stage), False, *numbers, **own)
    if size > min(x.size, len(table)) or np.any((rows[0] < 0) | (rows[0] >= len(table))):
        raise ValueError("an id lies outside the embedding or the output")
    shared.update(links=(Link * len(links))(*links), keys=np.empty(size, np.uint64))
    found = [np.zeros(0, np.int32)]
    for last, length, uniform, limit, factor, share, *states in zip(*rows, strict=True):
        for (carry, operand), state in zip(cells, states, strict=True):
            carry[:] = state.reshape(carry.shape)
            operand[:] = carry[0]
        found.append(np.empty(length, np.int32))
        sizes = (
            threads,
            threads,
            length,
            last,
            table.shape[1],
            len(links),
            size,
            limit,
            factor,
            share,
        )
        drawn = dict(uniform=checked(uniform[:length], (length,)), ids=found[-1])
        routines.library.run("sample", *sizes, **shared, **drawn)
    return np.concatenate(found)
