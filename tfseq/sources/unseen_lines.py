"""Holds out a passage of running text, and keeps it free of the lines that training has seen.

Lines are compared by their fingerprints. A line is "telling" if it is so long that finding it twice
shows a copy. A short one, such as "Yes.", repeats by chance, so it shares the fate of the telling
line before it.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfseq.core.errors import DataError, Place
from tfseq.data.cache import Cache, Writer
from tfseq.data.fingerprints import Fingerprinted, fingerprint_texts
from tfseq.data.holdout import WAY_OUT, is_among, without_trained
from tfseq.formats.checks import Checks
from tfseq.formats.files import BLOCK
from tfseq.sources.split import HELD_OUT_NOTE, Part, Split, held_out_size

# Text repeats some of its lines by nature, as headings and markup do. Up to this share of the
# held-out bytes, such copies are scored like any other line.
_NATURAL_REPEATS = 0.1
# A text of so few distinct lines, repeated over and over, only tries the commands out. It is not
# refused for having nothing new to score.
_TRIAL_LINES = 20

_ONLY_COPIES = (
    "the lines that would be held out are copies of lines of the training part; "
    f"remove the copies, {WAY_OUT}"
)


class TextLines(NamedTuple):
    """The N lines of a text. Line n is text[starts[n]:starts[n + 1]]."""

    hashed: Fingerprinted
    starts: np.ndarray

    @classmethod
    def of_bytes(cls, text: np.ndarray, digest: str, cache: Cache) -> "TextLines":
        """Finds the lines of the uint8 array `text`. The cache keeps them under its `digest`."""

        def write(writer: Writer) -> dict[str, Any]:
            writer.append("starts", np.zeros(1, np.int64))
            for offset, lines in _split_lines(text):
                hashed = fingerprint_texts(lines)
                writer.append("fingerprints", hashed.fingerprints)
                writer.append("lengths", hashed.lengths)
                writer.append("starts", offset + np.cumsum([len(line) for line in lines]))
            return {}

        arrays = cache.get([], ["line fingerprints", digest], write).arrays
        return cls(Fingerprinted(arrays["fingerprints"], arrays["lengths"]), arrays["starts"])

    def telling_fingerprints(self) -> np.ndarray:
        return self.hashed.fingerprints[self.hashed.telling()]


def _split_lines(text: np.ndarray) -> Iterator[tuple[int, list[bytes]]]:
    """Yields where a block starts, and its lines. A line that is longer than a block is cut."""
    offset = 0
    while offset < len(text):
        block = text[offset : offset + BLOCK].tobytes()
        lines = block.splitlines(keepends=True)
        if len(lines) > 1 and offset + len(block) < len(text):
            lines.pop()  # It may go on in the next block.
        yield offset, lines
        offset += sum(map(len, lines))


def unseen_lines(
    lines: TextLines,
    training: np.ndarray,
    trained_on: np.ndarray | None,
    checks: Checks,
    remark: str = "",
) -> Part:
    """Returns the lines that are to be scored, of a passage that was cut from a stream of bytes.

    The lines that loaded weights were trained on are left out. So are copies of training lines, but
    only if there are many. If no telling line would then be left, the passage is refused.

    Args:
        lines: All lines of the passage.
        training: The fingerprints of the telling lines of the training part.
        trained_on: The sorted fingerprints of what loaded weights were trained on, if any.
        checks: Those of the held-out data set.
        remark: Precedes a refusal, where the lines are not those that the user sees in the file.
    """
    fingerprints = lines.hashed.fingerprints
    is_telling = lines.hashed.telling()
    is_telling[[0, -1]] = False  # The passage may begin and end within a line.
    distinct_training = np.unique(training)
    is_copy = is_telling & is_among(fingerprints, distinct_training)
    is_new = is_telling & ~is_copy
    is_left_out = is_new & ~without_trained(is_new, fingerprints, trained_on, checks.path)

    copied_bytes = np.diff(lines.starts)[is_copy].sum()
    has_many_copies = copied_bytes > _NATURAL_REPEATS * lines.starts[-1]
    if has_many_copies and checks.strict and not checks.allows("copies"):
        if is_new.any():
            is_left_out |= is_copy
        elif len(distinct_training) > _TRIAL_LINES:
            checks.report("copies", remark + _ONLY_COPIES)

    if not is_left_out.any():
        return Part.whole(len(fingerprints))
    is_left_out = _with_short_lines(is_left_out, is_telling)
    return Part.of(~is_left_out, f"; without {is_left_out.sum():,} lines that training has seen")


def split_by_passage(
    lines: Fingerprinted, split: Split, trained_on: np.ndarray | None, place: Place
) -> Part:
    """Returns the `split.subset` of a stream of words, of which one passage of lines is held out.

    Single lines would lack their context. The seed counts such passages from the end of the text.
    Dev omits the lines that the training part has too, and those in `trained_on`.
    """
    fingerprints = lines.fingerprints
    num_lines = len(fingerprints)
    if num_lines < 2:
        raise DataError(place, f"has one line, so none can be held out; {WAY_OUT}")
    size = held_out_size(num_lines, split.held_out_share(num_lines))
    num_passages = num_lines // size
    end = num_lines - size * (split.split_seed % num_passages)
    passage = slice(end - size, end)
    is_held = np.zeros(num_lines, bool)
    is_held[passage] = True
    if split.subset == "training":
        return Part.of(~is_held)

    training = np.sort(fingerprints[~is_held])
    is_held[passage] = ~is_among(fingerprints[passage], training)
    if not is_held.any():
        raise DataError(place, _ONLY_COPIES)

    is_unseen = without_trained(is_held, fingerprints, trained_on, place)
    # If the loaded weights were trained on a stream, `trained_on` has only its telling lines, so
    # `is_unseen` keeps all short ones. Those that follow a line in `trained_on` must go too.
    is_telling = is_held & lines.telling()
    was_trained_on = is_telling & ~without_trained(is_telling, fingerprints, trained_on, place)
    is_scored = is_unseen & ~_with_short_lines(was_trained_on, is_telling)

    note = HELD_OUT_NOTE
    num_left_out = size - np.count_nonzero(is_scored)
    if num_left_out:
        note += f", without {num_left_out:,} lines that training has seen"
    return Part.of(is_scored, note)


def _with_short_lines(is_marked: np.ndarray, is_telling: np.ndarray) -> np.ndarray:
    """Gives each short line the mark of the telling line before it. All arrays are bool [N].

    The short lines at the very start get the mark of the first telling line.
    """
    if not is_telling.any():
        return is_marked
    marks_of_telling = is_marked[is_telling]
    last_telling = np.maximum(np.cumsum(is_telling) - 1, 0)
    return marks_of_telling[last_telling]
