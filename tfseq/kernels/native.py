"""The operations that the C kernel computes, for float32 on the CPU.

`stock.py` gives the shapes and the equation of each. Where the kernel cannot take a case, a method
falls back on the stock one. A graph with these ops can be neither exported nor compiled by XLA.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.rows import Rows
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels import attention, chain
from tfseq.kernels.attention import View
from tfseq.kernels.fused_loop import FusedOps
from tfseq.kernels.library import Library, optional, shaped
from tfseq.kernels.masks import MAX_BATCHES, Drop, MaskKey
from tfseq.kernels.native_loop import NativeLoop
from tfseq.kernels.records import (
    AdamGradient,
    AdamNumbers,
    AdamState,
    CrossEntropy,
    Draws,
    Ranking,
    SparseMatrix,
)
from tfseq.kernels.scans import HEAD_EPSILON, Marks
from tfseq.kernels.stock import smoothing_per_class
from tfseq.kernels.threads import threads_per_replica
from tfseq.kernels.traced.native import NativeRunner

_NO_DROP = Drop(MaskKey(seed=0, step=0, first_row=0), rate=0.0)


class NativeOps(FusedOps):
    """Runs on `threads` threads. By default, the replicas share those of the process."""

    prefers_adam_step = True

    def __init__(
        self, library: Library, threads: int | None = None, only_in_training: bool = False
    ) -> None:
        self._library = dataclasses.replace(library, threads=threads or threads_per_replica())
        super().__init__(NativeLoop(self._library), only_in_training, NativeRunner(self._library))

    def affine(
        self,
        x: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        transpose: bool = False,
        needed: Tensor | None = None,
    ) -> Tensor:
        y = self._library.run(
            "affine", x, matrix, optional(bias), optional(needed, np.bool_), transpose=transpose
        )
        width = matrix.shape[0] if transpose else matrix.shape[1]
        return shaped(y, [*x.shape[:-1], width])

    def sparse_product(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        return shaped(self._library.run("sparse_product", x, *matrix), [None, x.shape[1]])

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return shaped(self._library.run("layer_norm", x, scale, bias, epsilon=epsilon), x.shape)

    def rms_norm(self, x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
        return shaped(self._library.run("rms_norm", x, scale, epsilon=epsilon), x.shape)

    def swiglu(self, x: Tensor) -> Tensor:
        return shaped(self._library.run("swiglu", x), [*x.shape[:-1], x.shape[-1] // 2])

    def gelu(self, x: Tensor, approximate: bool) -> Tensor:
        return shaped(self._library.run("gelu", x, approximate=approximate), x.shape)

    def cross_entropy(
        self, logits: Tensor, targets: Tensor, smoothing: float = 0.0
    ) -> CrossEntropy:
        spread = smoothing_per_class(smoothing, logits.shape[1])
        smoothed, plain, likeliest, _, _ = self._library.run(
            "cross_entropy", logits, tf.cast(targets, tf.int32), spread=spread
        )
        return CrossEntropy(
            smoothed=shaped(smoothed, targets.shape),
            plain=tf.stop_gradient(shaped(plain, targets.shape)),
            likeliest=shaped(likeliest, targets.shape),
        )

    def dropout_mask(self, drop: Drop, shape: Sequence[Tensor]) -> Tensor:
        sizes = tf.cast(tf.stack(list(shape)), tf.int32)
        mask = self._library.run("dropout_mask", sizes, **_mask_arguments(drop))
        return shaped(mask, [size if isinstance(size, int) else None for size in shape])

    def dropout(self, x: Tensor, drop: Drop, residual: Tensor | None = None) -> Tensor:
        y = self._library.run("dropout", x, optional(residual), **_mask_arguments(drop))
        return shaped(y, x.shape)

    def attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        view: View,
        drop: Drop | None = None,
    ) -> Tensor:
        widths = [keys.shape[3], values.shape[3]]
        return self._attend([queries, keys, values], widths, view, drop)

    def self_attention(
        self,
        heads: Tensor,
        sizes: list[int],
        turns: Pair | None,
        view: View,
        drop: Drop | None = None,
    ) -> Tensor:
        if turns:
            heads = self._rotated(heads, *turns, count=2)
        return self._attend([heads, None, None], sizes[1:], view, drop)

    def _attend(
        self,
        parts: list[Tensor],
        widths: list[int],
        view: View,
        drop: Drop | None,
    ) -> Tensor:
        """Takes queries, keys and values. Where one is None, it follows the one before."""
        queries, keys, values = parts
        key_width, value_width = widths
        y = self._library.run(
            "attention",
            queries=queries,
            keys=optional(keys),
            values=optional(values),
            key_width=key_width,
            value_width=value_width,
            real=optional(view.real, np.bool_),
            back=optional(view.back, np.int32),
            ahead=optional(view.ahead, np.int32),
            window=view.window or 0,
            bias=optional(view.bias),
            block=attention.BLOCK,
            steps_per_block=MAX_BATCHES,
            **_mask_arguments(drop._replace(key=drop.key.at(0)) if drop else _NO_DROP),
        )
        return shaped(y, [*queries.shape[:3], value_width])

    def rotate(self, heads: Tensor, sines: Tensor, cosines: Tensor) -> Tensor:
        return self._rotated(heads, sines, cosines, count=1)

    def _rotated(self, heads: Tensor, sines: Tensor, cosines: Tensor, count: int) -> Tensor:
        """Rotates the first `count` vectors of each head."""
        rotated = self._library.run("rotary", heads, sines, cosines, count=count, backward=False)
        return shaped(rotated, heads.shape)

    def additive_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, vector: Tensor, mask: Tensor
    ) -> Pair:
        # The kernel gives no weights. A graph computes these only if something reads them.
        stock_y, weights = super().additive_attention(queries, keys, values, vector, mask)
        y = self._library.run("additive_attention", queries, keys, values, vector, mask)
        return shaped(y, stock_y.shape), weights

    def max_of_convolution(
        self, x: Tensor, mask: Tensor | None, filters: Tensor, bias: Tensor | None, offsets: range
    ) -> Tensor:
        """Only the windows with a maximum have a gradient, and the kernel visits only those."""
        if mask is None or bias is None:
            return super().max_of_convolution(x, mask, filters, bias, offsets)
        convolved = tf.stop_gradient(self.convolution(x, mask, filters, bias, offsets))
        maxima, _ = self._library.run(
            "max_of_convolution", x, filters, bias, convolved, mask, first_offset=offsets[0]
        )
        return shaped(maxima, [x.shape[0], filters.shape[-1]])

    def min_gru(self, projected: Tensor, state: Tensor, marks: Marks) -> Pair:
        return self._scan("min_gru", projected, state, marks)

    def linear_attention(
        self, heads: Tensor, state: Tensor, marks: Marks, temperature: float
    ) -> Pair:
        return self._scan(
            "linear_attention", heads, state, marks, temperature=temperature, epsilon=HEAD_EPSILON
        )

    def _scan(self, op: str, x: Tensor, state: Tensor, marks: Marks, **attributes: float) -> Pair:
        y, last = self._library.run(op, x, state, *marks, **attributes)
        return shaped(y, [*x.shape[:-1], state.shape[-1]]), shaped(last, state.shape)

    def short_convolution(self, x: Tensor, filters: Tensor, back: Tensor) -> Tensor:
        y = self._library.run("short_convolution", x, filters, back)
        return shaped(y, [x.shape[0], None, x.shape[2]])

    def adam_step(
        self, gradient: AdamGradient, numbers: AdamNumbers, state: AdamState, totals: Tensor
    ) -> list[Tensor]:
        sums = self._library.run(
            "adam_step",
            weight=state.weight.handle,
            first_moment=state.first_moment.handle,
            second_moment=state.second_moment.handle,
            sums=state.sums,
            totals=totals,
            gradient=gradient.values,
            ids=_row_ids(gradient.ids),
            factor=1.0 if gradient.factor is None else gradient.factor,
            **numbers._asdict(),
        )
        return [shaped(sums[index], old.shape) for index, old in enumerate(state.sums)]

    def row_adagrad_step(
        self,
        weight: tf.Variable,
        sums: tf.Variable,
        g: Tensor,
        ids: Rows,
        rate: Tensor,
        scale: float,
    ) -> None:
        self._library.run(
            "row_adagrad_step", weight.handle, sums.handle, g, _row_ids(ids), rate, scale=scale
        )

    def beam_ranking(self, num_logits: int, num_symbols: int) -> Ranking:
        if num_logits != num_symbols:  # The kernel ranks all logits, and could pick a spare one.
            return super().beam_ranking(num_logits, num_symbols)

        def best(logits: Tensor, count: int) -> Pair:
            scores, ids = self._library.run("likeliest", logits, count=count)
            shape = [logits.shape[0], count]
            return shaped(scores, shape), shaped(ids, shape)

        return Ranking(lambda logits: logits, best)

    def sample_chain(
        self, describe: Callable[[], tuple[list[chain.Step], Draws] | None], num_symbols: int
    ) -> Tensor | None:
        description = describe()
        if description is None:
            return None
        (embedding, *steps), draws = description
        products = chain.products_of(steps)
        ids = self._library.run(
            "sample_chain",
            table=embedding.matrix,
            table_bias=optional(embedding.bias),
            kinds=" ".join(product.kind for product in products),
            matrices=[product.matrix for product in products],
            biases=[optional(product.bias) for product in products],
            symbols=num_symbols,
            **draws._asdict(),
        )
        return shaped(ids, [None])


def _row_ids(ids: Rows) -> Tensor:
    return optional(None, np.int64) if ids is None else tf.cast(ids, tf.int64)


def _mask_arguments(drop: Drop) -> dict[str, Any]:
    return {
        "seed": drop.key.seed,
        "step": tf.cast(drop.key.step, tf.int64),
        "first_row": drop.key.first_row,
        "rate": drop.rate,
        "share": 1 - drop.rate,
    }
