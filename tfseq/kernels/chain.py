"""Describes an embedding, cells and products in a row, from which `Ops.sample_chain` draws."""

from collections.abc import Sequence
from typing import NamedTuple

from tfseq.core.structs import Tensor
from tfseq.kernels.recurrence import Recurrence


class Step(NamedTuple):
    """What a layer does to one step: x . matrix + bias, and then its cell if it has one."""

    matrix: Tensor  # That of a chain's first step is a table, of which x selects a row.
    bias: Tensor | None
    transposed: bool = False
    cell: Recurrence | None = None


class Product(NamedTuple):
    """One matrix product of a chain, which c/sample.h calls a link."""

    kind: str  # "product", "transposed", or the kind of cell that it is a stage of.
    matrix: Tensor
    bias: Tensor | None


def products_of(steps: Sequence[Step]) -> list[Product]:
    """Lists each step's own product, and then one for each stage of its cell."""
    products = []
    for step in steps:
        kind = "transposed" if step.transposed else "product"
        products.append(Product(kind, step.matrix, step.bias))
        if step.cell is None:
            continue
        for stage, matrix in enumerate(step.cell.matrices):
            products.append(Product(step.cell.form.kind, matrix, step.cell.biases.get(stage)))
    return products
