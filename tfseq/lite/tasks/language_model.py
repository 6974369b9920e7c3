"""A language model on LiteRT."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfseq.answers.flags import MAX_SAMPLE_LENGTH
from tfseq.answers.generation import Ending, State, joined, read_rows, rows_per_batch, take_rows
from tfseq.answers.language_model import LanguageModelAnswerer
from tfseq.lite.decoding import real_steps, symbols_at
from tfseq.lite.predictor import LITE_PREDICTORS, Faults, LitePredictor
from tfseq.lite.steps import LiteSteps
from tfseq.network.draws import Control
from tfseq.preprocess.context import Context
from tfseq.preprocess.plain.base import row_lengths
from tfseq.serving.batches import RowTooLong
from tfseq.serving.padding import Arrays

# The last two columns of a packed state; see tasks/text_model.py.
_LAST = -2
_BEGUN = -1
_FOREIGN_STATE = "the state is none that this model has given"


class _Window(NamedTuple):
    """The ids that the model reads of one text. Only the last targets are new: its `places`."""

    row: int
    inputs: np.ndarray
    targets: np.ndarray
    places: slice


@LITE_PREDICTORS.register("language_model")
class LiteLanguageModel(LanguageModelAnswerer, LitePredictor):
    """tasks/text_model.py describes its signatures."""

    # The packed state that `step` gave last, and the layers' state once they have read its LAST.
    # The prediction has computed that, and a stream's next call would else compute it again.
    _latest: tuple[bytes, State] = (b"", {})

    @functools.cached_property
    def steps(self) -> LiteSteps:
        return LiteSteps(self.graphs, self.settings["parts"])

    @property
    def max_steps(self) -> int:
        return self.settings["max_steps"]

    def normalized_prompt(self, prompt: bytes) -> bytes:
        return self._vocabulary.continued(prompt, [])

    @functools.cached_property
    def _vocabulary(self) -> Any:
        return self.vocabularies["data"]

    @functools.cached_property
    def _context(self) -> Context:
        return self.preprocessor.context

    def make_signatures(self) -> dict[str, Any]:
        return {
            "serving_default": lambda text: {"log_prob": self._token_scores(text)["log_prob"]},
            "token_scores": self._token_scores,
            "sample": self._sample,
            "start": self._start,
            "step": self._step,
            "symbols": lambda ids: {"symbol_bytes": symbols_at(self._vocabulary, ids)},
        }

    def faults(self, signature: str, request: Arrays) -> Faults:
        faults = super().faults(signature, request)
        for name, highest in (("length", MAX_SAMPLE_LENGTH), ("ids", len(self._vocabulary) - 1)):
            if name in request:
                problem = f"{name} must be between 0 and {highest:,}"
                faults[problem] = (request[name] < 0) | (request[name] > highest)
        return faults

    def _known_ids(self, text: bytes) -> list[int]:
        return [number for number in self._vocabulary.ids_of(text) if number >= 0]

    # Scores.

    def _token_scores(self, text: np.ndarray) -> Arrays:
        vocabulary = self._vocabulary
        end = [] if vocabulary.end_id is None else [vocabulary.end_id]
        rows = [np.array([*vocabulary.ids_of(each), *end], np.int32) for each in text]
        lengths = row_lengths(rows).astype(np.int32)
        if not self._context.window:
            self.check_steps("data", lengths)
        is_real = real_steps(lengths, lengths.max(initial=0))
        ids = np.zeros(is_real.shape, np.int32)
        ids[is_real] = np.concatenate([*rows, np.zeros(0, np.int32)])

        log_probs = np.zeros(ids.shape, np.float32)
        windows: list[_Window] = []
        for number, row in enumerate(rows):
            windows += self._windows(number, np.maximum(row, 0))  # An unknown symbol has id -1.
        windows.sort(key=lambda window: len(window.inputs))
        while windows:
            size = rows_per_batch(self.steps, len(windows[-1].inputs))
            self._score_windows(windows[-size:], log_probs)
            del windows[-size:]
        log_probs[ids < 0] = -np.inf

        tokens = np.full(ids.shape, b"", object)
        if vocabulary.unit == "byte":
            tokens[is_real] = [each[n : n + 1] for each in text for n in range(len(each))]
        else:
            is_known = is_real & (ids >= 0)
            tokens[is_known] = symbols_at(vocabulary, ids[is_known])
        return {
            "log_prob": log_probs.sum(axis=1, dtype=np.float64).astype(np.float32),
            "token_bytes": tokens,
            "token_log_probs": log_probs,
            "length": lengths,
        }

    def _windows(self, row: int, ids: np.ndarray) -> Iterator[_Window]:
        position = 0
        while position < len(ids):
            end = min(self._context.window_end(position), len(ids))
            inputs = self._context.before_next(ids[: end - 1])
            yield _Window(row, inputs, ids[end - len(inputs) : end], slice(position, end))
            position = end

    def _score_windows(self, windows: list[_Window], log_probs: np.ndarray) -> None:
        """Writes the scores of their places into `log_probs` [B, T]."""
        inputs = [window.inputs for window in windows]
        targets = [window.targets for window in windows]
        scores, _ = self.steps.score(inputs, targets, self.steps.start(len(windows)))
        for window, values in zip(windows, scores, strict=True):
            num_new = window.places.stop - window.places.start
            log_probs[window.row, window.places] = values[-num_new:]

    # Samples.

    def _sample(
        self,
        text: np.ndarray,
        length: np.ndarray,
        temperature: np.ndarray,
        top_k: np.ndarray,
        top_p: np.ndarray,
        seed: np.ndarray,
    ) -> Arrays:
        prompts = [np.array(self._known_ids(each), np.int32) for each in text]
        if not self._context.window:
            self.check_steps("data", row_lengths(prompts) + length)
        controls = map(Control, temperature.tolist(), top_k.tolist(), top_p.tolist())
        endings = map(Ending, length.tolist())
        rows = list(map(self.completer.sample, prompts, controls, seed.tolist(), endings))
        # The zeros in front of a shorter row's cache would change its rounding, and so its draws.
        batches = [[row] for row in rows] if self.steps.has_cache else [rows]
        for batch in batches:
            self.completer.generator.finish(batch)
        drawn = [row.ids[len(prompt) :] for row, prompt in zip(rows, prompts, strict=True)]
        return {"text_bytes": np.array(self._vocabulary.decode(text, drawn), object)}

    # Steps with an explicit state.

    def _start(self, text: np.ndarray) -> Arrays:
        return self._step(text, np.zeros((len(text), self.steps.packed_size + 2), np.float32))

    def _step(self, text: np.ndarray, state: np.ndarray) -> Arrays:
        if not len(text):
            return {"log_probs": np.zeros((0, len(self._vocabulary)), np.float32), "state": state}
        steps = self.steps
        new_ids = [self._known_ids(each) for each in text]
        if len(text) > 1 and self.manifest["int8"] and not self._may_join(new_ids, state):
            return self._step_row_by_row(text, state)
        has_begun = [flag > 0 for flag in state[:, _BEGUN].tolist()]
        rows = self._unread(state, has_begun, new_ids)
        before = self._layers_state(state, has_begun)
        if counters := self.settings["limited_counters"]:
            counts = np.max([before[name] for name in counters], axis=0)
            _refuse_rows(counts < 0)
            self.check_steps("data", counts + row_lengths(rows))

        if any(len(row) != 2 for row in rows):
            after = read_rows(steps, [np.array(row[:-1], np.int32) for row in rows], before)
        else:
            after = self._after_one_symbol(state, rows, before, all(has_begun))
        last_ids = np.array([row[-1] for row in rows], np.int32)
        log_probs, ahead = steps.step(last_ids, after)

        packed = np.zeros(state.shape, np.float32)
        steps.pack(after, packed)
        packed[:, _LAST] = last_ids
        packed[:, _BEGUN] = 1
        for row, ids in enumerate(new_ids):
            if not ids:
                packed[row] = state[row]
        if not steps.has_cache:  # Such a state is small.
            self._latest = (packed.tobytes(), ahead)
        return {"log_probs": log_probs, "state": packed}

    def _may_join(self, new_ids: list[list[int]], state: np.ndarray) -> bool:
        """Says whether each row would be computed as it is alone, since int8 magnifies any bit."""
        kinds = set(zip(map(len, new_ids), (state[:, _BEGUN] > 0).tolist(), strict=True))
        return self.steps.may_pad and len(kinds) == 1

    def _step_row_by_row(self, text: np.ndarray, state: np.ndarray) -> Arrays:
        rows = []
        for row in range(len(text)):
            try:
                rows.append(self._step(text[row : row + 1], state[row : row + 1]))
            except RowTooLong as error:
                raise RowTooLong(row, error.problem) from None
        return {name: np.concatenate([outputs[name] for outputs in rows]) for name in rows[0]}

    def _after_one_symbol(
        self, packed: np.ndarray, rows: list[list[int]], before: State, has_begun: bool
    ) -> State:
        """Reads the first id of each row in one step, which is far cheaper than a chunk of one."""
        latest, ahead = self._latest
        if latest and has_begun and latest == packed.tobytes():
            return ahead
        return self.steps.step(np.array([row[0] for row in rows], np.int32), before)[1]

    def _unread(
        self, state: np.ndarray, has_begun: list[bool], new_ids: list[list[int]]
    ) -> list[list[int]]:
        """Returns each row's ids that the layers have yet to read."""
        rows = []
        for number, last in enumerate(state[:, _LAST].tolist()):
            if not has_begun[number]:
                rows.append(self._context.opening(new_ids[number]).tolist())
            elif 0 <= last < len(self._vocabulary):
                rows.append([int(last), *new_ids[number]])
            else:
                raise RowTooLong(number, _FOREIGN_STATE)
        return rows

    def _layers_state(self, packed: np.ndarray, has_begun: list[bool]) -> State:
        """A text that is yet to begin gets the layers' initial states."""
        if not any(has_begun):
            return self.steps.start(len(packed))
        state = self.steps.unpack(packed)
        if all(has_begun):
            return state
        rows = np.where(has_begun, np.arange(len(packed)), len(packed))
        return take_rows(joined([state, self.steps.start(1)]), rows)


def _refuse_rows(is_foreign: np.ndarray) -> None:
    if is_foreign.any():
        raise RowTooLong(int(is_foreign.argmax()), _FOREIGN_STATE)
