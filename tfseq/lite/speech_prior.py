"""A recogniser's language model on LiteRT. tasks/speech_prior.py describes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfseq.answers.generation import State, joined, take_rows
from tfseq.answers.speech import LOWEST_LOG_PROB
from tfseq.serving.answerer import strings


class LitePrior:
    """Is a `SymbolModel` of prefix_search.py, if it `joins`.

    Args:
        model: The runtime's language model.
        ids, line_end, max_steps: Those of the `Prior`.
    """

    def __init__(self, model: Any, ids: list[int] | None, line_end: str, max_steps: int) -> None:
        self._model = model
        self._ids = np.array(ids or [], np.int32)
        self._line_end = line_end
        self._max_steps = max_steps
        self.joins = ids is not None

    def log_probs(self, texts: Sequence[str]) -> np.ndarray:
        lines = strings(*(text + self._line_end for text in texts))
        scores = self._model.ask("token_scores", {"text": lines})
        return np.maximum(scores["token_log_probs"], LOWEST_LOG_PROB).sum(axis=1)

    def start(self) -> tuple[np.ndarray, State]:
        start_id = np.array([self._model.vocabularies["data"].start_id], np.int32)
        [log_probs], [state] = self._step(start_id, [self._model.steps.start(1)])
        return log_probs, state

    def advance(
        self, states: Sequence[State], ids: np.ndarray, lengths: np.ndarray
    ) -> tuple[np.ndarray, list[State]]:
        states = list(states)
        for row in np.flatnonzero(lengths % self._max_steps == 0):
            states[row] = self._model.steps.start(1)
        return self._step(self._ids[ids], states)

    def _step(self, own_ids: np.ndarray, states: list[State]) -> tuple[np.ndarray, list[State]]:
        log_probs, state = self._model.steps.step(own_ids, joined(states))
        states = [take_rows(state, [row]) for row in range(len(own_ids))]
        return np.maximum(log_probs[:, self._ids], LOWEST_LOG_PROB), states
