"""A recogniser's error rates, and its report, which aligns each transcript with its reference."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tfseq.core.errors import printable
from tfseq.core.structs import Batch, Metrics
from tfseq.formats.audio_tables import folded
from tfseq.tasks.base import Details, Scorer
from tfseq.tasks.error_rates import error_rate

_MAX_RECORDINGS = 200  # The report aligns so many, those with the most errors first.
_MAX_CONFUSIONS = 10
_LINE_WIDTH = 80
_MARKS = {"replace": "S", "delete": "D", "insert": "I"}


class _Column(NamedTuple):
    """A place in an alignment. Its `mark` is S, D, I, or empty where the words are equal."""

    reference: str
    heard: str
    mark: str


class SpeechScorer(Scorer):
    """`wer` and `cer` disregard case and punctuation, and `raw_wer` does not."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._batch_index = 0
        self._rows: dict[int, Any] = {}  # Each recording with its reference, by its number.
        self._windows: dict[int, dict[int, str]] = collections.defaultdict(dict)

    def add(self, batch: Batch, details: Details) -> None:
        self.add_texts(self._batch_index, [text.decode() for text in details["text"]])
        self._batch_index += 1

    def add_texts(self, batch_index: int, texts: Iterable[str]) -> None:
        rows = self._dataset.transcribed(batch_index)
        for (window, number, row), text in zip(rows, texts, strict=True):
            self._rows[number] = row
            self._windows[number][window] = text

    def metrics(self) -> Metrics:
        raw_references = [row.text for row in self._rows.values()]
        raw_outputs = [self._heard(number) for number in self._rows]
        references = [folded(text) for text in raw_references]
        outputs = [folded(text) for text in raw_outputs]
        return {
            "wer": error_rate(map(str.split, outputs), map(str.split, references)),
            "cer": error_rate(outputs, references),
            "raw_wer": error_rate(map(str.split, raw_outputs), map(str.split, raw_references)),
            "words": sum(len(text.split()) for text in references),
        }

    def report(self) -> str:
        alignments = {}
        for number, row in sorted(self._rows.items()):
            alignments[number] = _aligned(folded(row.text), folded(self._heard(number)))
        errors = {n: [column for column in x if column.mark] for n, x in alignments.items()}
        counts = collections.Counter(column for columns in errors.values() for column in columns)
        marks = collections.Counter(column.mark for column in counts.elements())
        wrong = sorted((n for n in errors if errors[n]), key=lambda n: -len(errors[n]))

        metrics = self.metrics()
        lines = [
            f"word error {metrics['wer']:.2%} of {metrics['words']:,} words: {marks['S']:,} "
            f"substituted (S), {marks['D']:,} deleted (D), {marks['I']:,} inserted (I)",
            f"character error {metrics['cer']:.2%}",
            f"{len(wrong):,} of {len(errors):,} recordings have an error",
        ]
        if counts:
            lines += ["", "commonest errors"]
        for column, count in counts.most_common(_MAX_CONFUSIONS):
            lines.append(f"{count:7,}  {printable(column.reference)} -> {printable(column.heard)}")
        for number in wrong[:_MAX_RECORDINGS]:
            recording = self._rows[number].recording
            lines += ["", f"{printable(recording.name)} ({recording.place})"]
            lines += _side_by_side(alignments[number])
        if len(wrong) > _MAX_RECORDINGS:
            lines += ["", f"and {len(wrong) - _MAX_RECORDINGS:,} more recordings"]
        return "\n".join(lines)

    def _heard(self, number: int) -> str:
        windows = self._windows[number]
        return " ".join(windows[window] for window in sorted(windows) if windows[window])


def _aligned(reference: str, heard: str) -> list[_Column]:
    from rapidfuzz.distance import Levenshtein  # Only evaluation needs it.

    reference_words = reference.split()
    heard_words = heard.split()
    columns = []
    for edit in Levenshtein.opcodes(reference_words, heard_words):
        before = reference_words[edit.src_start : edit.src_end]
        after = heard_words[edit.dest_start : edit.dest_end]
        for old, new in itertools.zip_longest(before, after, fillvalue="*"):
            columns.append(_Column(old, new, _MARKS.get(edit.tag, "")))
    return columns


def _side_by_side(columns: list[_Column]) -> Iterator[str]:
    """Yields three lines for each part of an alignment that fits the width."""
    titles = ["reference ", "heard     ", "          "]
    lines = titles
    for column in columns:
        cells = [printable(cell) for cell in column]
        width = max(map(_shown_width, cells))
        if _shown_width(lines[0]) + width > _LINE_WIDTH and lines is not titles:
            yield from map(str.rstrip, lines)
            lines = titles
        padded = [cell + " " * (width - _shown_width(cell)) for cell in cells]
        lines = [f"{line} {cell}" for line, cell in zip(lines, padded, strict=True)]
    yield from map(str.rstrip, lines)


def _shown_width(text: str) -> int:
    """Counts a terminal's cells, of which an East Asian character takes two."""
    return len(text) + sum(unicodedata.east_asian_width(x) in "WF" for x in text)
