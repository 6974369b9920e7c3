"""Answers recordings with their transcripts, the next best ones, and the times of their words."""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfseq.answers.flags import SpeechFlags
from tfseq.answers.speech_input import recording_of, recordings_in
from tfseq.answers.word_times import WORD, attention_spans, ctc_spans, word_spans
from tfseq.core.errors import BadRow, ConfigError, Mistakes, flag
from tfseq.formats.audio import Recording
from tfseq.formats.files import STDIN
from tfseq.formats.objects import rows_of
from tfseq.serving.answerer import Answerer
from tfseq.serving.outputs import Answer, plain, tab_separated
from tfseq.serving.padding import Arrays
from tfseq.serving.text_input import Inputs
from tfseq.vocab.plain.unicode import mended

GROUP_FRAMES = 12_000  # The rows times frames that run together, unless one window has more.
MAX_SECONDS = 1800  # The limit on a recording in a request. Files may have any length.
# What a language model lacks costs this much, so that hypotheses with it can still be ranked.
LOWEST_LOG_PROB = -30.0

_WAITING_FRAMES = 16 * GROUP_FRAMES  # So much is read ahead, and sorted by length.


class Transcript(NamedTuple):
    text: str
    score: float


class Heard(NamedTuple):
    """What a window or a recording says: distinct transcripts, and the words of the first."""

    transcripts: list[Transcript]
    words: list[dict[str, Any]]


class _Window(NamedTuple):
    features: np.ndarray
    start: float  # In seconds, as is the end.
    end: float


class SpeechAnswerer(Answerer):
    """Cuts recordings into windows, searches those, and joins the results.

    A runtime defines its attributes, and `search`.

    Attributes:
        beam_size: That of the config.
        has_decoder: Whether a decoder with attention writes the text. Otherwise CTC does.
        frames_per_step: The product of the network's strides.
    """

    flags = SpeechFlags
    beam_size: int
    has_decoder: bool
    frames_per_step: int

    def search(self, features: np.ndarray, lengths: np.ndarray, beam_size: int) -> Arrays:
        """Searches B windows [B, frames, F], and returns K hypotheses for each, the best first.

        The result has their `ids` [B, K, L] with their `lengths` [B, K], and `scores` [B, K] that
        are minus infinity in empty places. `steps` [B] counts the network's steps. `alignment` is
        CTC's log-probabilities [B, T, V + 1], or the best hypothesis's attention [B, L + 1, T].
        """
        raise NotImplementedError

    def read(self, flags: SpeechFlags, path: Path) -> Inputs:
        inputs = recordings_in(path, flags)
        if path == STDIN:  # Each line may be waiting for its answer.
            return inputs
        inputs = list(inputs)
        _check_all([recording for _, recording in inputs])
        return inputs

    def object_rows(self, objects: Any) -> Inputs:
        is_pair = isinstance(objects, tuple) and len(objects) == 2
        if isinstance(objects, np.ndarray) and objects.dtype.kind in "fi":
            raise BadRow("texts", "has samples without a rate; give [(samples, rate)]")
        if is_pair and any(isinstance(part, int | np.integer) for part in objects):
            raise BadRow("texts", "is a single input; put it in a list")
        # `rows_of` would make a list of every array of samples.
        rows = objects if isinstance(objects, list) else rows_of(objects, ("path", "text"), "texts")
        for index, row in enumerate(rows):
            yield f"texts[{index}]", row

    def answers(self, flags: SpeechFlags, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        recordings = [recording_of(item, place) for place, item in inputs]
        _check_all(recordings)
        return self.predict(flags, recordings, batch_size)

    def predict(
        self, flags: SpeechFlags, inputs: Iterable[Recording], batch_size: int
    ) -> Iterator[Answer]:
        n_best = flags.n_best or 1
        beam_size = flags.beam_size or max(self.beam_size, n_best)
        if n_best > beam_size:
            raise ConfigError(flag("n_best"), f"{n_best} is more than --beam_size; raise that")
        for recording, heard in self.transcribe(inputs, beam_size, batch_size):
            text, score = heard.transcripts[0]
            answer = {"name": recording.name, "text": text, "score": np.float32(score)}
            answer["words"] = heard.words
            if flags.n_best:
                listed = heard.transcripts[:n_best]
                answer["texts"] = [transcript.text for transcript in listed]
                answer["scores"] = [np.float32(transcript.score) for transcript in listed]
            yield plain(answer)

    def line(self, flags: SpeechFlags, value: Recording, answer: Answer) -> bytes:
        if flags.n_best:
            pairs = zip(answer["texts"], answer["scores"], strict=True)
            return tab_separated(cell for pair in pairs for cell in pair)
        return tab_separated([answer["text"]])

    def transcribe(
        self, recordings: Iterable[Recording], beam_size: int, batch_size: int
    ) -> Iterator[tuple[Recording, Heard]]:
        """Yields each recording with what it says. A `batch_size` of 1 reads nothing ahead."""
        waiting: list[tuple[Recording, list[_Window]]] = []
        num_frames = 0
        for recording in recordings:
            windows = self._windows(recording)
            waiting.append((recording, windows))
            num_frames += sum(len(window.features) for window in windows)
            if num_frames >= _WAITING_FRAMES or batch_size == 1:
                yield from self._answered(waiting, beam_size, batch_size)
                waiting = []
                num_frames = 0
        yield from self._answered(waiting, beam_size, batch_size)

    def _windows(self, recording: Recording) -> list[_Window]:
        mel = self.preprocessor.mel
        windows = []
        start = 0.0
        for samples in mel.windows(recording.read()):
            end = start + len(samples) / mel.sample_rate
            windows.append(_Window(self.preprocessor.features(samples), start, end))
            start = end
        return windows

    def _answered(
        self, waiting: list[tuple[Recording, list[_Window]]], beam_size: int, batch_size: int
    ) -> Iterator[tuple[Recording, Heard]]:
        mel = self.preprocessor.mel
        windows = [window for _, of_recording in waiting for window in of_recording]
        longest_first = sorted(range(len(windows)), key=lambda n: -len(windows[n].features))
        results = {}
        while longest_first:
            longest = windows[longest_first[0]]
            frames = mel.window_frames if mel.fills_windows else len(longest.features)
            size = min(batch_size, max(1, GROUP_FRAMES // frames))
            chosen = longest_first[:size]
            del longest_first[:size]
            features, lengths = mel.padded([windows[n].features for n in chosen])
            found = self.search(features, lengths, beam_size)
            for row, number in enumerate(chosen):
                of_window = {name: x[row] for name, x in found.items()}
                results[number] = self._heard(windows[number], of_window)

        in_order = (results[number] for number in range(len(windows)))
        for recording, of_recording in waiting:
            parts = list(itertools.islice(in_order, len(of_recording)))
            yield recording, _joined(parts, beam_size)

    def _heard(self, window: _Window, found: Arrays) -> Heard:
        """Spells one row of what `search` has found."""
        symbols = self.vocabularies["classes"].symbols
        scores: dict[str, float] = {}
        for ids, length, score in zip(found["ids"], found["lengths"], found["scores"], strict=True):
            if np.isfinite(score) or not scores:
                scores.setdefault(spelled(symbols, ids[:length]), float(score))

        ids = found["ids"][0, : found["lengths"][0]]
        step_seconds = self.frames_per_step / self.preprocessor.mel.frames_per_second
        if self.has_decoder:  # It also attends to the silence that fills its window.
            steps = min(found["steps"], math.ceil((window.end - window.start) / step_seconds))
            spans = attention_spans(found["alignment"][: len(ids) + 1, :steps])
        else:
            spans = ctc_spans(found["alignment"][: found["steps"]], ids)
        words = []
        for word, first, after_last in word_spans([symbols[n] for n in ids], spans):
            start = min(window.start + first * step_seconds, window.end)
            end = min(window.start + after_last * step_seconds, window.end)
            text = mended(word).decode()
            words.append({"word": text, "start": _floored(start), "end": _floored(end)})
        return Heard([Transcript(*pair) for pair in scores.items()], words)


def spelled(symbols: Sequence[bytes], ids: Iterable[int]) -> str:
    """Returns the text of the symbols with these ids, in valid UTF-8 and with single spaces."""
    words = WORD.findall(b"".join(symbols[n] for n in ids))
    return mended(b" ".join(words)).decode()


def _floored(seconds: float) -> float:
    """Rounds down to milliseconds, so that no time lies beyond its recording."""
    return math.floor(round(seconds * 1000, 3)) / 1000


def _joined(windows: list[Heard], count: int) -> Heard:
    """Returns the `count` best ways to take one transcript of each window."""
    transcripts = [Transcript("", 0.0)]
    for window in windows:
        pairs = itertools.product(transcripts, window.transcripts)
        scores: dict[str, float] = {}
        for first, second in heapq.nlargest(count, pairs, key=lambda x: x[0].score + x[1].score):
            text = " ".join(filter(None, [first.text, second.text]))
            scores.setdefault(text, first.score + second.score)
        transcripts = [Transcript(*pair) for pair in scores.items()]
    return Heard(transcripts, [word for window in windows for word in window.words])


def _check_all(recordings: list[Recording]) -> None:
    """Raises one error for all that cannot be read, so that no job ends halfway through."""
    if len(recordings) < 2:
        return
    errors = []
    for recording in recordings:
        try:
            recording.read()
        except BadRow as error:
            errors.append(error)
    with Mistakes() as mistakes:
        mistakes.add(*errors)
