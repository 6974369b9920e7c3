"""CTC's prefix beam search (Hannun et al., 2014), which a language model can join.

B is the number of rows, K the beam size, T the steps, and V the symbols without the blank.
A hypothesis y is ranked by ln p(y | audio) + weight ln p(y) + bonus |y|.
"""

from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Nest, Tensor
from tfseq.network.search import Hypotheses

IMPOSSIBLE = -1e30  # Unlike minus infinity, it can be subtracted from itself.
_HASH_FACTOR = 0x5851F42D4C957F2D


class SymbolModel(Protocol):
    """A language model over the search's symbols. Its state is a nest of tensors [N, ...].

    Both methods return the log-probabilities [N, V + 1] of each next symbol and of the end, and
    the state.
    """

    def start(self, rows: Tensor) -> tuple[Tensor, Nest]: ...

    def advance(self, state: Nest, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Nest]:
        """Reads one more symbol [N], after which each text has these `lengths` [N]."""


class Fusion(NamedTuple):
    model: SymbolModel
    weight: Tensor
    bonus: Tensor


class _Beams(NamedTuple):
    """The hypotheses, each of whose tensors begins with the axis [B K]."""

    ids: Tensor  # [B K, L], with anything past the `lengths`.
    lengths: Tensor
    last: Tensor  # The last symbol. An empty hypothesis has the blank.
    hashes: Tensor
    parent_hashes: Tensor  # Those without the last symbol.
    in_blank: Tensor  # ln p of the alignments that end in a blank.
    in_symbol: Tensor  # ln p of those that end in the last symbol.
    prior: Tensor  # The terms of the language model and the bonus so far.
    next_log_probs: Tensor  # [B K, V + 1], from the language model.
    state: Nest


def ctc_search(
    log_probs: Tensor, steps: Tensor, beam_size: int, fusion: Fusion | None = None
) -> Hypotheses:
    """Searches `log_probs` [B, T, V + 1], whose last class is the blank, for `steps` [B] steps."""
    rows = tf.shape(log_probs)[0]
    num_symbols = log_probs.shape[2] - 1
    certain_blank = tf.one_hot(num_symbols, num_symbols + 1, 0.0, IMPOSSIBLE)
    is_real = tf.sequence_mask(steps, tf.shape(log_probs)[1])
    by_step = tf.transpose(tf.where(is_real[..., None], log_probs, certain_blank), [1, 0, 2])
    beams = _first_beams(rows, beam_size, num_symbols, fusion)
    shapes = tf.nest.map_structure(lambda x: tf.TensorShape([None, *x.shape[1:]]), beams)
    shapes = shapes._replace(ids=tf.TensorShape([None, None]))

    def step(t: Tensor, beams: _Beams) -> tuple[Tensor, _Beams]:
        beams = _extended(beams, tf.repeat(by_step[t], beam_size, axis=0), beam_size, fusion)
        return t + 1, tf.nest.map_structure(tf.ensure_shape, beams, shapes)

    _, beams = tf.while_loop(
        lambda t, _: t < tf.reduce_max(steps), step, (0, beams), (tf.TensorShape([]), shapes)
    )

    heard = _log_sum(beams.in_blank, beams.in_symbol)
    scores = heard + beams.prior
    if fusion:
        scores += fusion.weight * beams.next_log_probs[:, -1]
    scores = tf.where(_is_possible(heard), scores, -np.inf)
    scores, order = tf.math.top_k(tf.reshape(scores, [rows, beam_size]), beam_size)
    order += beam_size * tf.range(rows)[:, None]
    lengths = tf.gather(beams.lengths, order)
    ids = tf.gather(beams.ids, order)
    ids = tf.where(tf.sequence_mask(lengths, tf.shape(ids)[2]), ids, 0)
    return Hypotheses(ids, lengths, tf.gather(heard, order), scores)


def _first_beams(rows: Tensor, beam_size: int, num_symbols: int, fusion: Fusion | None) -> _Beams:
    """Starts each beam with the empty hypothesis. Its other places are impossible."""
    size = rows * beam_size
    next_log_probs, state = fusion.model.start(size) if fusion else (tf.zeros([size, 0]), ())
    return _Beams(
        ids=tf.zeros([size, 1], tf.int32),
        lengths=tf.zeros([size], tf.int32),
        last=tf.fill([size], num_symbols),
        hashes=tf.ones([size], tf.int64),
        parent_hashes=tf.zeros([size], tf.int64),
        in_blank=tf.where(tf.range(size) % beam_size == 0, 0.0, IMPOSSIBLE),
        in_symbol=tf.fill([size], IMPOSSIBLE),
        prior=tf.zeros([size]),
        next_log_probs=next_log_probs,
        state=state,
    )


def _extended(beams: _Beams, log_probs: Tensor, beam_size: int, fusion: Fusion | None) -> _Beams:
    """Takes one step [B K, V + 1], in which each hypothesis stays as it is, or gains a symbol."""
    blank = log_probs.shape[1] - 1
    total = _log_sum(beams.in_blank, beams.in_symbol)
    in_blank = total + log_probs[:, blank]
    in_symbol = beams.in_symbol + tf.gather(log_probs, beams.last, batch_dims=1)
    # A symbol can only be doubled across a blank.
    is_repeat = beams.last[:, None] == tf.range(blank)
    grown = tf.where(is_repeat, beams.in_blank[:, None], total[:, None]) + log_probs[:, :blank]

    # A hypothesis that grows into another one of its beam adds to that one.
    children, parents = _children_and_parents(beams, _is_possible(total), beam_size)
    merged = tf.stack([parents, tf.gather(beams.last, children)], axis=1)
    sums = _log_sum(tf.gather(in_symbol, children), tf.gather_nd(grown, merged))
    in_symbol = tf.tensor_scatter_nd_update(in_symbol, children[:, None], sums)
    grown = tf.tensor_scatter_nd_update(grown, merged, tf.fill(tf.shape(children), IMPOSSIBLE))

    # The candidate in the blank's column is the hypothesis as it is.
    heard = tf.concat([grown, _log_sum(in_blank, in_symbol)[:, None]], axis=1)
    priors = beams.prior[:, None] + tf.zeros_like(heard)
    if fusion:
        gains = fusion.weight * beams.next_log_probs[:, :blank] + fusion.bonus
        priors += tf.pad(gains, [[0, 0], [0, 1]])
    width = beam_size * (blank + 1)
    best = tf.math.top_k(tf.reshape(heard + priors, [-1, width]), beam_size).indices
    best = tf.reshape(best + width * tf.range(tf.shape(best)[0])[:, None], [-1])
    sources = best // (blank + 1)
    symbols = best % (blank + 1)
    grows = symbols != blank

    old = tf.nest.map_structure(lambda x: tf.gather(x, sources), beams)
    lengths = old.lengths + tf.cast(grows, tf.int32)
    room = tf.reduce_max(lengths) - tf.shape(old.ids)[1]
    ids = tf.pad(old.ids, [[0, 0], [0, tf.maximum(room, 0)]])
    in_grown = tf.maximum(tf.gather(tf.reshape(heard, [-1]), best), IMPOSSIBLE)
    beams = old._replace(
        ids=tf.where(tf.range(tf.shape(ids)[1]) == old.lengths[:, None], symbols[:, None], ids),
        lengths=lengths,
        last=tf.where(grows, symbols, old.last),
        hashes=tf.where(grows, old.hashes * _HASH_FACTOR + tf.cast(symbols, tf.int64), old.hashes),
        parent_hashes=tf.where(grows, old.hashes, old.parent_hashes),
        in_blank=tf.where(grows, IMPOSSIBLE, tf.maximum(tf.gather(in_blank, sources), IMPOSSIBLE)),
        in_symbol=tf.where(grows, in_grown, tf.maximum(tf.gather(in_symbol, sources), IMPOSSIBLE)),
        prior=tf.gather(tf.reshape(priors, [-1]), best),
    )
    if not fusion:
        return beams
    return _after_reading(beams, grows, fusion.model)


def _children_and_parents(beams: _Beams, is_live: Tensor, beam_size: int) -> tuple[Tensor, Tensor]:
    """Finds the pairs of one beam in which the first is the second with one more symbol."""
    is_live = tf.reshape(is_live, [-1, beam_size])
    parent_hashes = tf.reshape(beams.parent_hashes, [-1, beam_size, 1])
    hashes = tf.reshape(beams.hashes, [-1, 1, beam_size])
    are_related = (parent_hashes == hashes) & is_live[:, :, None] & is_live[:, None, :]
    rows, children, parents = tf.unstack(tf.cast(tf.where(are_related), tf.int32), 3, axis=1)
    return rows * beam_size + children, rows * beam_size + parents


def _after_reading(beams: _Beams, grows: Tensor, model: SymbolModel) -> _Beams:
    """Lets the language model read the new symbols. In most steps, few hypotheses have one."""
    rows = tf.where(grows)
    before = (beams.next_log_probs, beams.state)

    def read() -> Nest:
        state, ids, lengths = tf.nest.map_structure(
            lambda x: tf.gather_nd(x, rows), (beams.state, beams.last, beams.lengths)
        )
        after = model.advance(state, ids, lengths)
        return tf.nest.map_structure(
            lambda old, new: tf.tensor_scatter_nd_update(old, rows, new), before, after
        )

    next_log_probs, state = tf.cond(tf.size(rows) > 0, read, lambda: before)
    return beams._replace(next_log_probs=next_log_probs, state=state)


def _is_possible(log_probs: Tensor) -> Tensor:
    return log_probs > IMPOSSIBLE / 2


def _log_sum(a: Tensor, b: Tensor) -> Tensor:
    """Returns ln(e^a + e^b)."""
    return tf.maximum(a, b) + tf.math.log1p(tf.exp(-tf.abs(a - b)))
