"""Finds the split of each word whose pieces' scores sum highest (Viterbi), with stock ops.

The units of all words, which are bytes or characters, lie in one row of P places. No piece has
more than L units. In `candidates` [P, L], a row has the ids of the pieces that end at its place:
the longest in the first column, and the unit itself in the last.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor

NO_PIECE = -1


def pieces_ending_at(units: tf.RaggedTensor, table: Any, longest_piece: int) -> Tensor:
    """Maps words, as their units [N, (U)], to int32 `candidates`.

    `table` gives the id of a piece, and NO_PIECE for any other string.
    """
    offsets = tf.ragged.range(tf.cast(units.row_lengths(), tf.int32)).values

    def look_up(length: Tensor, spans: Tensor, columns: tf.TensorArray) -> tuple:
        """`spans` [P] are the strings of `length` units that end at each place."""
        ids = tf.where(offsets >= length - 1, tf.cast(table.lookup(spans), tf.int32), NO_PIECE)
        columns = columns.write(longest_piece - length, ids)
        # A span that would begin before its word is left empty, which is quick to look up.
        longer_spans = tf.where(offsets >= length, tf.roll(spans, 1, 0) + units.values, "")
        return length + 1, longer_spans, columns

    _, _, columns = tf.while_loop(
        cond=lambda length, *_: length <= longest_piece,
        body=look_up,
        loop_vars=(1, units.values, tf.TensorArray(tf.int32, longest_piece)),
        parallel_iterations=1,  # Only the strings of one length are in memory at a time.
    )
    return tf.ensure_shape(tf.transpose(columns.stack()), [None, longest_piece])


def certain_starts(candidates: Tensor) -> Tensor:
    """Returns int32 [S]: the places at which a piece starts in every split.

    No piece reaches across such a place, so the parts between them can be searched side by side.
    """
    num_places = tf.shape(candidates)[0]
    places = tf.range(num_places)
    lengths = tf.range(candidates.shape[1], 0, -1)
    longest = tf.reduce_max(tf.where(candidates == NO_PIECE, 1, lengths), axis=1)
    # Each place has one longest piece that ends there. Count those that began earlier, and go on.
    beginning = tf.math.unsorted_segment_sum(tf.ones_like(places), places - longest + 1, num_places)
    crossing = tf.cumsum(beginning, exclusive=True) - places
    return places[crossing == 0]


def best_split(candidates: Tensor, scores: np.ndarray, starts: Tensor) -> Tensor:
    """Returns int32 [P]: the id of each chosen piece at its last place, and NO_PIECE elsewhere.

    Of last pieces that tie, the longest wins.

    Args:
        candidates: [P, L], in which every single unit is a piece.
        scores: [V], by id. The sums have this type too.
        starts: int32 [S], the first place of each part, in order. No candidate spans two parts.
    """
    ends = tf.concat([starts, tf.shape(candidates)[:1]], 0)[1:]
    columns = _best_columns(candidates, scores, starts, ends - starts)
    is_chosen = _trace_back(candidates.shape[1] - columns, starts, ends)
    return tf.where(is_chosen, tf.gather(candidates, columns, batch_dims=1), NO_PIECE)


def _best_columns(candidates: Tensor, scores: np.ndarray, starts: Tensor, sizes: Tensor) -> Tensor:
    """Returns int32 [P]: the column of the last piece, in the best split of a part up to a place.

    Step t handles place t of every part that is long enough, and touches no other place. So one
    long part among many short ones costs only its own length.
    """
    longest_first = tf.argsort(sizes, direction="DESCENDING")
    # Even without any part there is one step, since an empty TensorArray cannot be joined.
    parts_by_step = tf.math.bincount(tf.ragged.range(sizes).values, minlength=1)
    ranks = tf.ragged.range(parts_by_step, row_splits_dtype=tf.int32)
    places = tf.gather(tf.gather(starts, longest_first), ranks.values) + ranks.value_rowids()
    # Row 0 of the scores is that of NO_PIECE.
    score_rows = tf.gather(candidates, places) - NO_PIECE
    all_scores = tf.constant(np.insert(scores, 0, -np.inf))
    longest_piece = candidates.shape[1]

    def advance(step: Tensor, first: Tensor, recent: Tensor, columns: tf.TensorArray) -> tuple:
        """`recent` [parts, L] has the best totals at the L places before this step's."""
        count = tf.gather(parts_by_step, step)
        recent = recent[:count]
        totals = recent + tf.gather(all_scores, score_rows[first : first + count])
        columns = columns.write(step, tf.argmax(totals, axis=1, output_type=tf.int32))
        recent = tf.concat([recent[:, 1:], tf.reduce_max(totals, axis=1, keepdims=True)], 1)
        return step + 1, first + count, recent, columns

    num_steps = tf.size(parts_by_step)
    before_start = tf.zeros([tf.size(starts), longest_piece], all_scores.dtype)
    no_columns = tf.TensorArray(tf.int32, num_steps, element_shape=[None], infer_shape=False)
    scalar = tf.TensorShape([])
    _, _, _, columns = tf.while_loop(
        cond=lambda step, *_: step < num_steps,
        body=advance,
        loop_vars=(0, 0, before_start, no_columns),
        shape_invariants=(scalar, scalar, tf.TensorShape([None, longest_piece]), None),
        parallel_iterations=1,
    )
    return tf.scatter_nd(places[:, None], columns.concat(), tf.shape(places))


def _trace_back(best_lengths: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Returns bool [P]: whether a piece of its part's best split ends at each place.

    `jumps` first lead from the end of a piece to the end of the one before. Each round doubles
    their reach, so a part of n pieces takes log n rounds.
    """
    num_places = tf.size(best_lengths)
    previous = tf.range(num_places) - best_lengths
    jumps = tf.where(previous >= tf.repeat(starts, ends - starts), previous, -1)

    def go_back(chosen: Tensor, jumps: Tensor, _: Tensor) -> tuple:
        reached = tf.gather(jumps, chosen)
        reached = reached[reached >= 0]
        doubled = tf.where(jumps >= 0, tf.gather(jumps, tf.maximum(jumps, 0)), -1)
        return tf.concat([chosen, reached], 0), doubled, tf.size(reached) > 0

    chosen, _, _ = tf.while_loop(
        cond=lambda _chosen, _jumps, goes_on: goes_on,
        body=go_back,
        loop_vars=(ends[ends > starts] - 1, jumps, True),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([None]), tf.TensorShape([])),
    )
    return tf.scatter_nd(chosen[:, None], tf.ones_like(chosen), [num_places]) > 0
