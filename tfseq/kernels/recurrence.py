"""The one interface of the two back ends.

A time step is a series of stages. Stage k multiplies a vector of N units by its matrix
[N, G_k N], adds its bias, and does element-wise work. The back ends run the time loop, and
leave each stage's operands and errors, from which one large product gives its weight gradient.
"""

import dataclasses
from typing import Any, NamedTuple, Protocol

from tfseq.core.structs import Tensor


@dataclasses.dataclass(frozen=True)
class Form:
    """What is known of a cell before any tensor is."""

    kind: str  # "rhn", "lstm", "gru" or "gru_reset_after".
    state_clip: float = 0.0  # The clamp on the error passed to the previous state; 0 is off.
    gate_clip: float = 0.0  # The clamp on the errors at a GRU's three gates; 0 is off.


class Recurrence(NamedTuple):
    """A cell's recurrent part: a matrix per stage, and biases by stage number."""

    form: Form
    matrices: list[Tensor]
    biases: dict[int, Tensor]


class Chunk(NamedTuple):
    """The input of a time loop, time-major."""

    projected: Tensor  # [T, B, P], the work on the input that needs no state.
    state: Tensor  # [B, S], before the first step.
    start: Tensor  # [B, S], what a reset puts in its place.
    mask: Tensor  # bool [T, B], true at real steps.
    reset: Tensor  # bool [T, B], true at real steps that start a sequence.
    keep: Tensor | None  # The dropout mask [B, N], or None.


class Forward(NamedTuple):
    """Outputs [T, B, N], the last state, each stage's operands [T, B, N], and private notes."""

    outputs: Tensor
    last: Tensor
    operands: list[Tensor]
    saved: Any


class Backward(NamedTuple):
    """Gradients of a Chunk's first three fields, stage errors [T, B, G N], and errors clamped."""

    projected: Tensor
    state: Tensor
    start: Tensor
    errors: list[Tensor]
    clamped: Tensor


class Backend(Protocol):
    """Runs time loops and the products around them. Operands and errors are zero at padding."""

    def matmul(
        self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, bias: Tensor | None
    ) -> Tensor:
        """Returns a . b + bias for two matrices. It need not have a gradient."""

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        """Without `save`, only the outputs and the last state are valid."""

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward: ...
