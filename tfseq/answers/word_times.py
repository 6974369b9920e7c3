"""Finds when each word of a transcript is spoken. T counts the network's steps, and L symbols."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

WORD = re.compile(rb"[^\x00-\x20]+")

_LEAST_SPREAD = 1e-9


class Spans(NamedTuple):
    """For each of L symbols, its first step and the one after its last."""

    starts: np.ndarray
    ends: np.ndarray


def ctc_spans(log_probs: np.ndarray, ids: np.ndarray) -> Spans:
    """Follows the likeliest alignment of ids [L] with `log_probs` [T, V + 1], by Viterbi."""
    blank = log_probs.shape[1] - 1
    states = np.full(2 * len(ids) + 1, blank)  # A blank may stand around each symbol.
    states[1::2] = ids
    can_skip_blank = states[2:] != states[:-2]

    best = np.full(len(states), -np.inf)
    best[0] = 0
    ways = np.full((3, len(states)), -np.inf)  # By how many states the path moves on.
    moves = np.zeros((len(log_probs), len(states)), np.int8)
    for t, step_log_probs in enumerate(log_probs):
        ways[0] = best
        ways[1, 1:] = best[:-1]
        ways[2, 2:] = np.where(can_skip_blank, best[:-2], -np.inf)
        moves[t] = ways.argmax(axis=0)
        best = ways.max(axis=0) + step_log_probs[states]

    state = len(states) - 1
    if len(ids) and best[-2] > best[-1]:
        state -= 1
    path = np.zeros(len(log_probs), int)
    for t in reversed(range(len(log_probs))):
        path[t] = state
        state -= int(moves[t, state])
    return _spans_in(path, 2 * np.arange(len(ids)) + 1)


def attention_spans(weights: np.ndarray) -> Spans:
    """Shares out the steps in order, by a decoder's attention [L + 1, T] as it writes L symbols.

    The last row is that of the end, which gets the steps after the last word.
    """
    # Some steps draw the attention of every symbol, and so say nothing.
    scores = (weights - weights.mean(axis=0)) / (weights.std(axis=0) + _LEAST_SPREAD)
    best = np.zeros(len(scores))
    table = []
    for step_scores in scores.T:
        best = np.maximum.accumulate(best) + step_scores
        table.append(best)

    symbol = len(scores) - 1
    path = np.zeros(len(table), int)
    for t in reversed(range(len(table))):
        symbol = int(table[t][: symbol + 1].argmax())
        path[t] = symbol
    return _spans_in(path, np.arange(len(scores) - 1))


def word_spans(symbols: Sequence[bytes], spans: Spans) -> Iterator[tuple[bytes, int, int]]:
    """Yields each word that the symbols spell, with its first step and the one after its last."""
    owners = np.repeat(np.arange(len(symbols)), [len(symbol) for symbol in symbols])
    for word in WORD.finditer(b"".join(symbols)):
        first = owners[word.start()]
        last = owners[word.end() - 1]
        yield word[0], int(spans.starts[first]), int(spans.ends[last])


def _spans_in(path: np.ndarray, states: np.ndarray) -> Spans:
    return Spans(np.searchsorted(path, states, "left"), np.searchsorted(path, states, "right"))
