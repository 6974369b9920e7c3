"""Batched beam search over any model that can predict and advance by one symbol."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.structs import Nest, Tensor

_BLOCK = 32


class Hypotheses(NamedTuple):
    """K results for each of B inputs, the best first.

    Attributes:
        ids: int32 [B, K, L], with zeros past the lengths.
        lengths: [B, K], without the end symbol.
        log_probs: [B, K], with the end symbol's. -inf marks a place that no sequence fills.
        scores: [B, K], log_probs / symbols ^ exponent, which ranks them.
    """

    ids: Tensor
    lengths: Tensor
    log_probs: Tensor
    scores: Tensor


class _Beams(NamedTuple):
    """The inputs that are still being searched. `rows` are their places in the batch."""

    rows: Tensor
    found: Hypotheses
    ended: Tensor
    state: Nest  # [b, K, ...]
    context: Nest  # [b, ...]


def beam_search(
    predict: Callable[[Nest, Nest], tuple[Tensor, Nest]],
    advance: Callable[[Nest, Tensor, Nest], tuple[Nest, Tensor]],
    state: Nest,
    context: Nest,
    limits: Tensor,
    beam_size: int,
    exponent: float = 1.0,
    best: Callable[[Tensor, int], tuple[Tensor, Tensor]] | None = None,
) -> Hypotheses:
    """Keeps the best `beam_size` hypotheses of each input, finished ones among them.

    An input leaves the batch when all of its hypotheses have ended or it is at its limit, so
    its result does not depend on the others. Below, b inputs remain, with N = b K hypotheses.

    Args:
        predict: (state [N, ...], context) -> log-probabilities [N, V], and notes [N, ...].
        advance: (notes of the survivors, their new ids [N], context) -> state, ended bool [N].
        state: [B, ...], before the first symbol. An axis that starts empty may grow.
        context: [B, ...], which all hypotheses of an input share. It is never repeated.
        limits: int32 [B], the most symbols of each result, the end symbol included.
        beam_size: K; 1 is greedy search.
        exponent: Of the length normalisation; 0 is none.
        best: (what `predict` gives, k) -> the k highest log-probabilities [N, k], and their ids.
            With this, `predict` may give logits. The default takes the k largest.
    """
    size, k, longest = tf.size(limits), beam_size, tf.reduce_max(tf.concat([limits, [1]], 0))
    first = tf.tile([[0.0] + [float("-inf")] * (k - 1)], [size, 1])
    empty = Hypotheses(
        tf.zeros([size, k, 0], tf.int32), tf.zeros_like(first, tf.int32), first, first
    )
    state = tf.nest.map_structure(lambda x: tf.repeat(x[:, None], k, 1), state)
    beams = _Beams(tf.range(size), empty, first < 0, state, context)
    results = empty._replace(ids=tf.zeros([size, k, longest], tf.int32))

    def is_done(t: Tensor, beams: _Beams) -> Tensor:
        return tf.reduce_all(beams.ended, 1) | (tf.gather(limits, beams.rows) <= t)

    def retire(t: Tensor, beams: _Beams, results: Hypotheses) -> Any:
        done = is_done(t, beams)
        ids = tf.pad(beams.found.ids, [[0, 0], [0, 0], [0, longest - t]])
        leaving = _take((beams.rows, beams.found._replace(ids=ids)), tf.where(done)[:, 0])
        pairs = zip(results, leaving[1], strict=True)
        results = Hypotheses(
            *(tf.tensor_scatter_nd_update(x, leaving[0][:, None], y) for x, y in pairs)
        )
        return _take(beams, tf.where(~done)[:, 0]), results

    def body(t: Tensor, beams: _Beams, results: Hypotheses) -> Any:
        beams = _extend(beams, predict, advance, best or top_k, k, exponent)
        some = tf.reduce_any(is_done(t + 1, beams))
        after = tf.cond(some, lambda: retire(t + 1, beams, results), lambda: (beams, results))
        return t + 1, *tf.nest.map_structure(tf.ensure_shape, after, shapes)

    loop = retire(0, beams, results)
    shapes = tf.nest.map_structure(
        lambda x: tf.TensorShape([None, *(n or None for n in x.shape[1:])]), loop
    )
    start, kept = (tf.constant(0), *loop), (tf.TensorShape([]), *shapes)
    return tf.while_loop(lambda t, beams, _: tf.size(beams.rows) > 0, body, start, kept)[2]


def _extend(
    beams: _Beams, predict: Any, advance: Any, best: Any, k: int, exponent: float
) -> _Beams:
    """Adds one symbol."""
    size, old, ended = tf.size(beams.rows), beams.found, beams.ended
    flat = tf.nest.map_structure(_merge, beams.state)
    log_probs, notes = predict(flat, beams.context)
    # No hypothesis can have more than K survivors. One that has ended has itself, for free.
    width = min(k, log_probs.shape[1])
    gains, symbols = (tf.reshape(x, [size, k, width]) for x in best(log_probs, width))
    gains = tf.where(ended[..., None], [0.0] + [float("-inf")] * (width - 1), gains)
    totals = old.log_probs[..., None] + gains
    counts = tf.cast(old.lengths + 1, tf.float32)  # Either the end symbol or the new one.
    normalized = totals / counts[..., None] ** exponent
    scores, chosen = tf.math.top_k(tf.reshape(normalized, [size, -1]), k)

    parents = tf.reshape(chosen // width + k * tf.range(size)[:, None], [-1])
    total = tf.gather(tf.reshape(totals, [size, -1]), chosen, batch_dims=1)
    symbol = tf.gather(tf.reshape(symbols, [size, -1]), chosen, batch_dims=1)
    state, ends = advance(_take(notes, parents), tf.reshape(symbol, [-1]), beams.context)
    before = old.ids, old.lengths, ended
    ids, lengths, ended = (tf.reshape(tf.gather(_merge(x), parents), tf.shape(x)) for x in before)
    ended |= tf.reshape(ends, [size, k]) | ~tf.math.is_finite(total)
    ids = tf.concat([ids, tf.where(ended, 0, symbol)[..., None]], 2)
    found = Hypotheses(ids, lengths + tf.cast(~ended, tf.int32), total, scores)
    state = tf.nest.map_structure(
        lambda x: tf.reshape(x, tf.concat([[size, k], tf.shape(x)[1:]], 0)), state
    )
    return beams._replace(found=found, ended=ended, state=state)


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Returns the k largest of each row of [N, V], and their places.

    They lie in the k blocks with the largest maxima, and a maximum is much faster than a sort.
    """
    blocks = -(-x.shape[1] // _BLOCK)
    if blocks < 4 * k:
        return tf.math.top_k(x, k)
    padded = tf.pad(x, [[0, 0], [0, blocks * _BLOCK - x.shape[1]]], constant_values=float("-inf"))
    padded = tf.reshape(padded, [-1, blocks, _BLOCK])
    best = tf.sort(tf.math.top_k(tf.reduce_max(padded, 2), k).indices)  # Ties go to the first.
    found = tf.math.top_k(tf.reshape(tf.gather(padded, best, batch_dims=1), [-1, k * _BLOCK]), k)
    starts = _BLOCK * tf.gather(best, found.indices // _BLOCK, batch_dims=1)
    return found.values, tf.minimum(starts + found.indices % _BLOCK, x.shape[1] - 1)


def _merge(x: Tensor) -> Tensor:
    """[b, K, ...] -> [b K, ...]"""
    shape = tf.shape(x)
    merged = tf.reshape(x, tf.concat([[shape[0] * shape[1]], shape[2:]], 0))
    return tf.ensure_shape(merged, [None, *x.shape[2:]])


def _take(nest: Nest, rows: Tensor) -> Nest:
    return tf.nest.map_structure(lambda x: tf.gather(x, rows), nest)
