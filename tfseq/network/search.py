"""Batched beam search over any model that can predict and advance by one symbol.

B is the number of inputs, and K the beam size. An input leaves the batch when its search is over,
so at any time b inputs remain, with N = b K hypotheses. V is the size of the vocabulary.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfseq.core.structs import Nest, Tensor

Count = int | Tensor  # A graph that cannot be traced again gets its beam size as a tensor.
Predict = Callable[[Nest, Nest], tuple[Tensor, Nest]]
Advance = Callable[[Nest, Tensor, Nest], tuple[Nest, Tensor]]
Best = Callable[[Tensor, Count], tuple[Tensor, Tensor]]

_FLOOR = -1e30  # Below this lies -inf, and the lowest float, which LiteRT's converter makes of it.
_BLOCK_SIZE = 32  # `top_k` takes the maxima of blocks of this many values.
_MIN_BLOCKS_PER_RESULT = 4  # With fewer, the blocks rule out too little to repay their cost.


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
    """The b inputs that are still being searched."""

    rows: Tensor  # int32 [b], their places in the whole batch.
    hypotheses: Hypotheses  # [b, K, ...]
    ended: Tensor  # bool [b, K]
    state: Nest  # [b, K, ...]
    context: Nest  # [b, ...]


def beam_search(
    predict: Predict,
    advance: Advance,
    state: Nest,
    context: Nest,
    limits: Tensor,
    beam_size: Count,
    exponent: float = 1.0,
    best: Best | None = None,
) -> Hypotheses:
    """Keeps the best `beam_size` hypotheses of each input, finished ones among them.

    An input leaves the batch when all of its hypotheses have ended or it is at its limit, so
    its result does not depend on the others. Below, b inputs remain, with N = b K hypotheses.

    Args:
        predict: (state [N, ...], context) -> log-probabilities [N, V], and notes [N, ...]. The
            notes are whatever `advance` needs to know of a hypothesis.
        advance: (notes of the survivors, their new ids [N], context) -> state, ended bool [N].
        state: [B, ...], before the first symbol. An axis that starts empty may grow.
        context: [B, ...], which all hypotheses of an input share. It is never repeated.
        limits: int32 [B], the most symbols of each result, the end symbol included.
        beam_size: K; 1 is greedy search.
        exponent: That of the length normalisation; 0 turns it off.
        best: (what `predict` gives, k) -> the k highest log-probabilities [N, k], and their ids.
            With this, `predict` may give logits. The default takes the k largest.
    """
    batch_size = tf.size(limits)
    max_length = tf.reduce_max(tf.concat([limits, [1]], axis=0))  # The 1 serves an empty batch.
    beams = _first_beams(batch_size, beam_size, state, context)
    results = beams.hypotheses._replace(ids=tf.zeros([batch_size, beam_size, max_length], tf.int32))

    def is_over(length: Tensor, beams: _Beams) -> Tensor:
        """Returns bool [b], which is true for the inputs whose search ends at this length."""
        return tf.reduce_all(beams.ended, axis=1) | (tf.gather(limits, beams.rows) <= length)

    def retire(length: Tensor, beams: _Beams, results: Hypotheses) -> tuple[_Beams, Hypotheses]:
        return _move_to_results(beams, results, is_over(length, beams), max_length - length)

    beams, results = retire(0, beams, results)  # An input whose limit is 0 takes no step at all.
    shapes = tf.nest.map_structure(_shape_in_loop, (beams, results))

    def has_inputs_left(length: Tensor, beams: _Beams, results: Hypotheses) -> Tensor:
        return tf.size(beams.rows) > 0

    def step(length: Tensor, beams: _Beams, results: Hypotheses) -> Nest:
        extended = _extend(beams, predict, advance, best or top_k, beam_size, exponent)
        new_length = length + 1
        remaining = tf.cond(
            tf.reduce_any(is_over(new_length, extended)),
            lambda: retire(new_length, extended, results),
            lambda: (extended, results),
        )
        new_beams, new_results = tf.nest.map_structure(tf.ensure_shape, remaining, shapes)
        return new_length, new_beams, new_results

    _, _, results = tf.while_loop(
        has_inputs_left,
        step,
        loop_vars=(tf.constant(0), beams, results),
        shape_invariants=(tf.TensorShape([]), *shapes),
    )
    return results


def _first_beams(batch_size: Tensor, beam_size: Count, state: Nest, context: Nest) -> _Beams:
    """Starts each beam with one empty hypothesis. Its other places count as ended."""
    log_probs = tf.tile(_only_first(beam_size)[None], [batch_size, 1])
    hypotheses = Hypotheses(
        ids=tf.zeros([batch_size, beam_size, 0], tf.int32),
        lengths=tf.zeros_like(log_probs, tf.int32),
        log_probs=log_probs,
        scores=log_probs,
    )
    return _Beams(
        rows=tf.range(batch_size),
        hypotheses=hypotheses,
        ended=log_probs < 0,  # All but the first are -inf.
        state=tf.nest.map_structure(lambda x: tf.repeat(x[:, None], beam_size, axis=1), state),
        context=context,
    )


def _only_first(count: Count) -> Tensor:
    """Returns `count` log-probabilities, by which the first is certain."""
    return tf.where(tf.range(count) == 0, 0.0, -math.inf)


def _shape_in_loop(x: Tensor) -> tf.TensorShape:
    """Leaves open the first axis, which shrinks, and any empty axis, which may grow."""
    return tf.TensorShape([None, *(size or None for size in x.shape[1:])])


def _move_to_results(
    beams: _Beams, results: Hypotheses, leaving: Tensor, padding: Tensor
) -> tuple[_Beams, Hypotheses]:
    """Returns the beams that stay, and `results` with those at which `leaving` [b] is true.

    The ids of those that leave get `padding` more zeros, which gives them the results' length.
    """
    padded_ids = tf.pad(beams.hypotheses.ids, [[0, 0], [0, 0], [0, padding]])
    finished = beams.hypotheses._replace(ids=padded_ids)
    # Each result comes from its own row, or from a row of `finished`, which is put below them.
    batch_size = tf.shape(results.lengths)[0]
    jumps = tf.where(leaving, batch_size + tf.range(tf.size(leaving)) - beams.rows, 0)
    origins = tf.range(batch_size) + tf.scatter_nd(beams.rows[:, None], jumps, [batch_size])
    both = tf.nest.map_structure(lambda old, new: tf.concat([old, new], 0), results, finished)
    results = _gather(both, origins)
    staying_indices = tf.where(~leaving)[:, 0]
    return _gather(beams, staying_indices), results


def _extend(
    beams: _Beams, predict: Predict, advance: Advance, best: Best, beam_size: Count, exponent: float
) -> _Beams:
    """Adds one symbol: each input keeps the K best continuations of its K hypotheses."""
    num_inputs = tf.size(beams.rows)
    flat_state = tf.nest.map_structure(_merge_beams, beams.state)
    predictions, notes = predict(flat_state, beams.context)
    chosen = _best_continuations(beams, predictions, best, beam_size, exponent)
    flat_state, just_ended = advance(
        _gather(notes, chosen.parents), tf.reshape(chosen.symbols, [-1]), beams.context
    )

    def of_parents(x: Tensor) -> Tensor:
        return tf.reshape(tf.gather(_merge_beams(x), chosen.parents), tf.shape(x))

    def split_beams(x: Tensor) -> Tensor:
        return tf.reshape(x, tf.concat([[num_inputs, beam_size], tf.shape(x)[1:]], axis=0))

    ids = of_parents(beams.hypotheses.ids)
    lengths = of_parents(beams.hypotheses.lengths)
    ended = of_parents(beams.ended)
    # A place that no sequence fills has the log-probability -inf, and counts as ended too.
    ended |= tf.reshape(just_ended, [num_inputs, beam_size]) | ~(chosen.log_probs > _FLOOR)
    new_ids = tf.where(ended, 0, chosen.symbols)
    hypotheses = Hypotheses(
        ids=tf.concat([ids, new_ids[..., None]], axis=2),
        lengths=lengths + tf.cast(~ended, tf.int32),
        log_probs=chosen.log_probs,
        scores=chosen.scores,
    )
    state = tf.nest.map_structure(split_beams, flat_state)
    return beams._replace(hypotheses=hypotheses, ended=ended, state=state)


class _Continuations(NamedTuple):
    """The K best ways to go on, for each of b inputs."""

    parents: Tensor  # [N], which of the N hypotheses each one continues.
    symbols: Tensor  # [b, K]
    log_probs: Tensor  # [b, K], of the whole sequence.
    scores: Tensor  # [b, K]


def _best_continuations(
    beams: _Beams, predictions: Tensor, best: Best, beam_size: Count, exponent: float
) -> _Continuations:
    """Ranks the continuations of all hypotheses, given what `predict` gave for them, [N, V]."""
    num_inputs = tf.size(beams.rows)
    # At most K continuations of one hypothesis can survive, so only its C best are candidates.
    smaller = tf.minimum if tf.is_tensor(beam_size) else min
    num_candidates = smaller(beam_size, predictions.shape[1])
    symbol_log_probs, symbols = best(predictions, num_candidates)
    shape = [num_inputs, beam_size, num_candidates]
    symbol_log_probs = tf.reshape(symbol_log_probs, shape)
    symbols = tf.reshape(symbols, shape)
    # A hypothesis that has ended has one candidate, itself, at no further cost.
    unchanged = _only_first(num_candidates)
    symbol_log_probs = tf.where(beams.ended[..., None], unchanged, symbol_log_probs)

    log_probs = beams.hypotheses.log_probs[..., None] + symbol_log_probs
    num_symbols = tf.cast(beams.hypotheses.lengths + 1, tf.float32)  # With the end or the new one.
    scores = log_probs / num_symbols[..., None] ** exponent
    best_scores, indices = tf.math.top_k(tf.reshape(scores, [num_inputs, -1]), beam_size)

    def of_best(x: Tensor) -> Tensor:
        """Takes [b, K, C], and returns [b, K]."""
        return tf.gather(tf.reshape(x, [num_inputs, -1]), indices, batch_dims=1)

    parents_in_beam = indices // num_candidates
    beam_starts = beam_size * tf.range(num_inputs)[:, None]
    return _Continuations(
        parents=tf.reshape(parents_in_beam + beam_starts, [-1]),
        symbols=of_best(symbols),
        log_probs=of_best(log_probs),
        scores=best_scores,
    )


def top_k(x: Tensor, k: Count) -> tuple[Tensor, Tensor]:
    """Returns the k largest values of each row of x [N, V], and their indices.

    It is tf.math.top_k, but faster for long rows. The results lie in the k blocks with the largest
    maxima, so only those blocks are sorted, and a maximum costs much less than a sort.
    """
    size = x.shape[1]
    num_blocks = math.ceil(size / _BLOCK_SIZE)
    if tf.is_tensor(k) or num_blocks < _MIN_BLOCKS_PER_RESULT * k:
        return tf.math.top_k(x, k)
    padded = tf.pad(x, [[0, 0], [0, num_blocks * _BLOCK_SIZE - size]], constant_values=-math.inf)
    blocks = tf.reshape(padded, [-1, num_blocks, _BLOCK_SIZE])
    best_blocks = tf.math.top_k(tf.reduce_max(blocks, axis=2), k).indices
    best_blocks = tf.sort(best_blocks)  # Of equal values, the one with the lowest index then wins.
    candidates = tf.reshape(tf.gather(blocks, best_blocks, batch_dims=1), [-1, k * _BLOCK_SIZE])
    values, candidate_indices = tf.math.top_k(candidates, k)
    block_numbers = tf.gather(best_blocks, candidate_indices // _BLOCK_SIZE, batch_dims=1)
    indices = _BLOCK_SIZE * block_numbers + candidate_indices % _BLOCK_SIZE
    return values, tf.minimum(indices, size - 1)  # No index may point into the padding.


def _merge_beams(x: Tensor) -> Tensor:
    """Reshapes [b, K, ...] to [b K, ...]."""
    shape = tf.shape(x)
    merged = tf.reshape(x, tf.concat([[shape[0] * shape[1]], shape[2:]], axis=0))
    return tf.ensure_shape(merged, [None, *x.shape[2:]])


def _gather(nest: Nest, rows: Tensor) -> Nest:
    return tf.nest.map_structure(lambda x: tf.gather(x, rows), nest)
