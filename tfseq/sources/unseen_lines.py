"""Keeps a part of running text that is held out by its position free of what training has seen."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfseq.data.cache import Cache, Writer
from tfseq.data.fingerprints import Fingerprinted, fingerprint_texts
from tfseq.data.holdout import WAY_OUT, is_among, without_trained
from tfseq.formats.checks import Checks
from tfseq.formats.files import BLOCK
from tfseq.sources.split import Part

# Text repeats some of its lines by nature, as headings and markup do. Up to this share of its
# bytes they belong to what a model is scored on.
_NATURAL_REPEATS = 0.1
# So few lines over and over are a trial of the commands, and there is no new text to score on.
_TRIAL_LINES = 20


class TextLines(NamedTuple):
    """N lines of a text. Line n is text[starts[n]:starts[n + 1]]."""

    hashed: Fingerprinted
    starts: np.ndarray

    @classmethod
    def of_bytes(cls, text: np.ndarray, digest: str, cache: Cache) -> "TextLines":
        """`digest` stands for the bytes `text`."""

        def encode(writer: Writer) -> dict[str, Any]:
            writer.append("starts", np.zeros(1, np.int64))
            for first, lines in _split_lines(text):
                hashed = fingerprint_texts(lines)
                writer.append("fingerprints", hashed.fingerprints)
                writer.append("lengths", hashed.lengths)
                writer.append("starts", first + np.cumsum([len(line) for line in lines]))
            return {}

        arrays = cache.get([], ["line fingerprints", digest], encode).arrays
        return cls(Fingerprinted(arrays["fingerprints"], arrays["lengths"]), arrays["starts"])

    def telling_fingerprints(self) -> np.ndarray:
        return self.hashed.fingerprints[self.hashed.telling()]


def _split_lines(text: np.ndarray) -> Iterator[tuple[int, list[bytes]]]:
    """Yields where a block starts, and its lines. A line that is longer than a block is cut."""
    first = 0
    while first < len(text):
        block = text[first : first + BLOCK].tobytes()
        lines = block.splitlines(keepends=True)
        if len(lines) > 1 and first + len(block) < len(text):
            lines.pop()  # It may go on in the next block.
        yield first, lines
        first += sum(map(len, lines))


def unseen_lines(
    lines: TextLines, training: np.ndarray, trained_on: np.ndarray | None, checks: Checks
) -> Part:
    """Returns the lines of a held-out part that are to be scored.

    Args:
        lines: All its lines.
        training: The fingerprints of the telling lines of the training part.
        trained_on: See Batching.
        checks: Those of the held-out part.
    """
    fingerprints = lines.hashed.fingerprints
    telling = lines.hashed.telling()
    telling[[0, -1]] = False  # The part may begin and end within a line.
    distinct = np.unique(training)
    copies = telling & is_among(fingerprints, distinct)
    new = telling & ~copies
    trained = new & ~without_trained(new, fingerprints, trained_on, checks.path)

    left_out = trained
    are_many = np.diff(lines.starts)[copies].sum() > _NATURAL_REPEATS * lines.starts[-1]
    if are_many and checks.strict and not checks.allows("copies"):
        if new.any():
            left_out = trained | copies
        elif len(distinct) > _TRIAL_LINES:
            problem = "the lines that would be held out are copies of lines of the training part"
            checks.report("copies", f"{problem}; remove the copies, {WAY_OUT}")
    if not left_out.any():
        return Part.whole(len(fingerprints))
    left_out = with_short_lines(left_out, telling)
    return Part.of(~left_out, f"; without {left_out.sum():,} lines that training has seen")


def with_short_lines(marked: np.ndarray, telling: np.ndarray) -> np.ndarray:
    """Takes bool [N] twice. Gives each short line the mark of the telling line before it."""
    if not telling.any():
        return marked
    return marked[telling][np.maximum(np.cumsum(telling) - 1, 0)]
