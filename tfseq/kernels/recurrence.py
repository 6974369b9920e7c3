"""The records with which a recurrent layer describes its work to `Ops.recurrence`.

A built-in cell's time step is a series of stages. Stage k multiplies a vector of N units by its
matrix [N, G_k N], adds its bias, and does element-wise work. A `TimeLoop` runs the steps, and
leaves each stage's operands and errors, from which one large product gives its weight gradient.
An "error" is the gradient of the loss with respect to some value.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from tfseq.core.structs import Nest, Pair, Tensor


@dataclasses.dataclass(frozen=True)
class Form:
    """A cell's kind and clamps. It holds no tensor, so cells of one form can share a program."""

    kind: str  # "rhn", "lstm", "gru" or "gru_reset_after".
    state_clip: float = 0.0  # The clamp on the error passed to the previous state; 0 is off.
    gate_clip: float = 0.0  # The clamp on the errors at a GRU's three gates; 0 is off.

    @property
    def is_gru(self) -> bool:
        """Whether it is a GRU, for which a loop must form the projected input's gradient apart.

        In other cells, that gradient equals the first stage's errors.
        """
        return self.kind in ("gru", "gru_reset_after")


class Recurrence(NamedTuple):
    """A cell's recurrent part: a matrix per stage, and biases by stage number."""

    form: Form
    matrices: list[Tensor]
    biases: dict[int, Tensor]


class Chunk(NamedTuple):
    """The input of a time loop, time-major."""

    inputs: Tensor  # [T, B, F]. A TimeLoop gets them projected, as x W + b.
    state: Tensor  # [B, S], before the first step.
    start: Tensor  # [B, S], what a reset puts in its place.
    mask: Tensor  # bool [T, B], true at real steps.
    reset: Tensor  # bool [T, B], true at real steps that start a sequence.
    keep: Tensor | None  # The dropout mask [B, N], or None.


class Loop(NamedTuple):
    """Any step function, with what it is to run on. `Ops.scan` takes this."""

    name: str  # What the log calls it.
    # Maps the step's number, the state and one step of `inputs` to the next state and to results.
    step: Callable[[Tensor, Nest, Nest], tuple[Nest, Nest]]
    state: Nest  # [B, ...], before the first step.
    inputs: Nest  # [T, B, ...]
    mask: Tensor  # [T, B], which gives only these two sizes.
    training: bool


class CellRun(Protocol):
    """One call of a recurrent layer. layers/unroll.py implements it."""

    # A dummy input, whose gradient counts the clamped errors; see `clip_error` in layers/cell.py.
    tally: Tensor | None
    training: bool

    def step_by_step(self, chunk: Chunk) -> Pair:
        """Loops over the cell's own step function."""

    def has_built_in_equations(self) -> bool:
        """Says whether the last three methods work for this cell."""

    def as_loop(self, chunk: Chunk) -> Loop:
        """Offers the cell's own step function to `Ops.scan`. Its one result is the output."""

    def project(self, chunk: Chunk, ops: Any) -> Tensor:
        """Returns x W + b for all real steps."""

    def equations(self) -> Recurrence:
        """Returns the recurrent weights, after weight dropout."""

    def lstm_weights(self, max_weights: int) -> Pair | None:
        """Returns [W; R] and b as constants, if the cell is an LSTM of at most this size."""


class Forward(NamedTuple):
    """The result of a forward pass."""

    outputs: Tensor  # [T, B, N]
    last: Tensor  # [B, S], the state after each row's last real step.
    operands: list[Tensor]  # [T, B, N], what each stage multiplied by its matrix.
    saved: Any  # What the same loop's backward pass needs.


class Backward(NamedTuple):
    """The result of a backward pass."""

    d_inputs: Tensor
    d_state: Tensor
    d_start: Tensor
    errors: list[Tensor]  # [T, B, G N], the gradient of each stage's product.
    clamped: Tensor  # How many errors a clamp has changed.


class TimeLoop(Protocol):
    """Runs a built-in cell forward and backward. Operands and errors are zero at padding."""

    name: str

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        """Without `save`, only the outputs and the last state are valid."""

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        """Takes the gradients of the outputs and of the last state."""

    def matrix_gradient(self, operands: Tensor, errors: Tensor, mask: Tensor) -> Tensor:
        """Sums operand^T error over the steps: [T, B, N], [T, B, G N] -> [N, G N].

        A loop may skip the steps at which `mask` [T, B] is false.
        """
