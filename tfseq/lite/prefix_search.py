"""A recogniser's search in NumPy. It keeps the same hypotheses as network/ctc_search.py."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

Ids = tuple[int, ...]


class SymbolModel(Protocol):
    """A language model, which gives log-probabilities [V + 1] of each next symbol and the end."""

    def start(self) -> tuple[np.ndarray, Any]:
        """Returns those of the empty text, and its state."""

    def advance(
        self, states: Sequence[Any], ids: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, Sequence[Any]]:
        """Reads one more symbol [N] of N texts, which then have these `lengths` [N]."""


class Fusion(NamedTuple):
    model: SymbolModel
    weight: float
    bonus: float


class _Beam(NamedTuple):
    """K hypotheses. The fields are those of network/ctc_search.py."""

    ids: list[Ids]
    in_blank: np.ndarray
    in_symbol: np.ndarray
    prior: np.ndarray
    next_log_probs: np.ndarray
    states: list[Any]


def search(log_probs: np.ndarray, beam_size: int, fusion: Fusion | None) -> list[tuple[Ids, float]]:
    """Returns the hypotheses for float32 [T, V + 1] with their scores, the best first."""
    next_log_probs, state = fusion.model.start() if fusion else (np.zeros(0, np.float32), None)
    zero = np.zeros(1, np.float32)
    beam = _Beam([()], zero, zero - np.inf, zero, next_log_probs[None], [state])
    for step_log_probs in log_probs:
        beam = _extended(beam, step_log_probs, beam_size, fusion)
    scores = np.logaddexp(beam.in_blank, beam.in_symbol) + beam.prior
    if fusion:
        scores += fusion.weight * beam.next_log_probs[:, -1]
    return [(beam.ids[place], float(scores[place])) for place in np.argsort(-scores, kind="stable")]


def _extended(beam: _Beam, log_probs: np.ndarray, beam_size: int, fusion: Fusion | None) -> _Beam:
    blank = len(log_probs) - 1
    last = np.array([ids[-1] if ids else blank for ids in beam.ids])
    total = np.logaddexp(beam.in_blank, beam.in_symbol)
    in_blank = total + log_probs[blank]
    in_symbol = beam.in_symbol + log_probs[last]
    is_repeat = last[:, None] == np.arange(blank + 1)
    heard = np.where(is_repeat, beam.in_blank[:, None], total[:, None]) + log_probs

    places = {ids: place for place, ids in enumerate(beam.ids)}
    for child, ids in enumerate(beam.ids):
        if ids and ids[:-1] in places:
            merged = (places[ids[:-1]], ids[-1])
            in_symbol[child] = np.logaddexp(in_symbol[child], heard[merged])
            heard[merged] = -np.inf
    heard[:, blank] = np.logaddexp(in_blank, in_symbol)

    priors = np.repeat(beam.prior[:, None], blank + 1, axis=1)
    if fusion:
        priors[:, :blank] += fusion.weight * beam.next_log_probs[:, :blank] + fusion.bonus
    sources, symbols = np.divmod(_best(np.ravel(heard + priors), beam_size), blank + 1)
    grows = symbols != blank
    all_ids = [beam.ids[source] for source in sources]
    for place in np.flatnonzero(grows):
        all_ids[place] += (int(symbols[place]),)

    next_log_probs = beam.next_log_probs[sources]
    states = [beam.states[source] for source in sources]
    if fusion and grows.any():
        grown = np.flatnonzero(grows)
        lengths = np.array([len(all_ids[place]) for place in grown])
        before = [states[place] for place in grown]
        next_log_probs[grown], after = fusion.model.advance(before, symbols[grown], lengths)
        for place, state in zip(grown, after, strict=True):
            states[place] = state
    return _Beam(
        ids=all_ids,
        in_blank=np.where(grows, np.float32(-np.inf), in_blank[sources]),
        in_symbol=np.where(grows, heard[sources, symbols], in_symbol[sources]),
        prior=priors[sources, symbols],
        next_log_probs=next_log_probs,
        states=states,
    )


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the places of the highest finite scores. Of equal ones, the first wins."""
    count = min(count, len(scores))
    lowest = np.partition(scores, -count)[-count]
    places = np.flatnonzero((scores >= lowest) & np.isfinite(scores))
    return places[np.argsort(-scores[places], kind="stable")[:count]]
