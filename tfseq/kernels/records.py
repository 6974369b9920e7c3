"""The records that the methods of `Ops` take and return. `stock.py` explains the shapes."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import tensorflow as tf

from tfseq.core.rows import Rows
from tfseq.core.structs import Pair, Tensor

PoolMode = Literal["max", "min", "mean", "sum", "first"]


class CrossEntropy(NamedTuple):
    """The result of `Ops.cross_entropy`. Each field is [N]."""

    smoothed: Tensor  # With label smoothing. Only this one has a gradient.
    plain: Tensor  # -ln softmax(logits)[target]
    likeliest: Tensor  # The int32 class with the highest logit.


class SparseMatrix(NamedTuple):
    """A matrix with `row_count` rows, given by M entries."""

    values: Tensor  # float32 [M]
    rows: Tensor  # int64 [M]
    columns: Tensor  # int64 [M]
    row_count: Tensor  # An int32 scalar.


class AdamGradient(NamedTuple):
    """The gradient `factor` * `values`, of the rows `ids`. Each row occurs once."""

    values: Tensor
    ids: Rows
    factor: Tensor | None  # None is 1.


class AdamNumbers(NamedTuple):
    """The scalars of `Ops.adam_step`."""

    rate: Tensor
    updates: Tensor  # The int64 number of earlier updates.
    weight_decay: float
    beta_1: float
    beta_2: float
    epsilon: float


class AdamState(NamedTuple):
    """What `Ops.adam_step` updates. training/averaging.py explains the `sums`."""

    weight: tf.Variable
    first_moment: tf.Variable
    second_moment: tf.Variable
    sums: list[Tensor]  # They have only the gradient's rows.


class Ranking(NamedTuple):
    """The two halves of finding the likeliest symbols in a beam search."""

    scores: Callable[[Tensor], Tensor]  # Maps logits [N, V] to what `best` reads.
    # Maps those scores and k to the k best log-probabilities and their ids. None takes the top k.
    best: Callable[[Tensor, int], Pair] | None


class Draws(NamedTuple):
    """What each of B texts is to be continued with. network/sampling.py defines the draw."""

    last_ids: Tensor  # [B], the symbol before the first new one.
    lengths: Tensor  # [B], how many symbols to draw.
    uniform: Tensor  # [B, T], a number in [0, 1) for each draw.
    limits: Tensor  # [B], how many of the likeliest symbols may be drawn.
    factors: Tensor  # [B], the inverse of the temperature.
    top_p: Tensor  # [B]
    states: list[Tensor]  # [B, S] for each cell.
