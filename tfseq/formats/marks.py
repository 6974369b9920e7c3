"""Finds what other tools leave in data: cuts in words, sentence markers, padding, names of splits.

`Checks` reports what is found here.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np


class _Mark(NamedTuple):
    pattern: re.Pattern[str]
    min_share: float  # Fewer sentences could have it as a part of their text.
    meaning: str


_CUT = "which cuts words into pieces, so the scores would be those of the pieces; join the words"
_MARKER = "which marks a sentence's border and would be scored as a word; remove the markers"
_MARKUP = "which is markup and would be learned as a sentence; remove those lines"
_BORDER_NAMES = "bos|eos|sos|start|end|cls|sep"
PRINTED_BYTES = _Mark(
    re.compile(r"""(?s)^\s*b['"](?=.*['"]\s*$)"""),
    0.9,
    "which is how Python prints bytes, with escapes for other letters; decode them before saving",
)
_MARKS = (
    PRINTED_BYTES,
    _Mark(re.compile(r"(?<=[^\s@])@@(?= \S)"), 0.05, _CUT),  # subword-nmt and fastBPE
    _Mark(re.compile(r"(?<=\w )##(?=[^\W\d])"), 0.1, _CUT),  # WordPiece
    _Mark(re.compile(r"(?<!\S)\u2581(?=\w)"), 0.5, _CUT),  # SentencePiece
    _Mark(re.compile(r"(?<!\S)\u0120(?=\w)"), 0.5, _CUT),  # GPT-2's pieces
    _Mark(re.compile(r"(?<=\S)</w>"), 0.5, _CUT),  # The first BPE, and CLIP's
    _Mark(re.compile(r"\uffed"), 0.1, _CUT),  # OpenNMT's joiner
    _Mark(re.compile(rf"(?i)</?s>|<({_BORDER_NAMES})>|\[({_BORDER_NAMES})\]"), 0.5, _MARKER),
    _Mark(re.compile(r"<\|(start|end)oftext\|>"), 0.5, _MARKER),
    # IWSLT's training files have a few such lines before each talk.
    _Mark(re.compile(r"^<(url|talkid|keywords|speaker)>(?=.*</\1>\s*$)"), 0, _MARKUP),
)
_MIN_MARKED = 3  # In a longer text, fewer sentences could quote a mark.

_MIN_PADDED_ROWS = 3  # Fewer rows could end alike by chance.
# An id that is also a label is padding if so many rows end in a run of it, and far fewer start so.
_MIN_ROWS_WITH_RUN = 8
_MIN_SHARE_WITH_RUN = 0.25
_MIN_RATIO_OF_ENDS_TO_STARTS = 4
_MIN_PADDED_LENGTHS = 3  # With fewer different lengths, one last number may just be 0 at times.

_SPLITS = {
    "train": "train(?:ing)?|trn",
    "dev": "dev(?:el|elopment)?|val(?:id|idation)?|eval(?:uation)?|holdout|heldout",
    "test": "test(?:ing|a|b)?|tst",
}
SPLIT_NAME = re.compile("(?i)" + "|".join(_SPLITS.values()))


def marked_sentence(
    sentences: Sequence[str], marks: Sequence[_Mark] = _MARKS
) -> tuple[int, str] | None:
    """Returns the index of the first sentence with a mark that many have, and its problem."""
    num_filled = sum(bool(sentence.strip()) for sentence in sentences)
    for mark in marks:
        matches = enumerate(map(mark.pattern.search, sentences))
        marked = [(index, match[0]) for index, match in matches if match]
        if marked and len(marked) >= max(mark.min_share * num_filled, min(_MIN_MARKED, num_filled)):
            index, text = marked[0]
            return (
                index,
                f"{len(marked) / num_filled:.0%} of the lines have {text!r}, {mark.meaning}",
            )
    return None


def padding_id(rows: np.ndarray) -> int | None:
    """Returns the id that fills up rows of ids [N, T], at their ends or at their starts.

    It stands nowhere else, and takes more steps in some rows than in others.
    """
    for ids in (rows, rows[:, ::-1]):
        last_ids, counts = np.unique(ids[:, -1], return_counts=True)
        candidate = last_ids[counts.argmax()]
        is_candidate = ids == candidate
        # Once the candidate appears in a row, every later step must hold it too.
        is_only_at_ends = np.all(is_candidate[:, :-1] <= is_candidate[:, 1:])
        run_lengths = is_candidate.sum(axis=1)
        fills_some_rows = (run_lengths > 0) & (run_lengths < ids.shape[1])
        # Padding is 0, a negative number, or an id before or past those of the labels.
        is_outermost = candidate <= 0 or candidate in (ids.min(), ids.max())
        is_padding = is_only_at_ends and is_outermost and np.ptp(run_lengths) > 0
        if is_padding and fills_some_rows.sum() >= _MIN_PADDED_ROWS:
            return int(candidate)
    return None


def trailing_id(rows: np.ndarray) -> int | None:
    """Returns the id that fills up the ends of rows [N, T], though it may be a label too.

    Labels of single frames may well end in a run of silence, so this is not for them.
    """
    last_ids, counts = np.unique(rows[:, -1], return_counts=True)
    candidate = last_ids[counts.argmax()]
    is_candidate = rows == candidate
    run_lengths = np.cumprod(is_candidate[:, ::-1], axis=1).sum(axis=1)
    num_ending = np.count_nonzero(run_lengths > 1)
    num_starting = np.count_nonzero(is_candidate[:, :2].all(axis=1))
    are_many = num_ending >= max(_MIN_ROWS_WITH_RUN, _MIN_SHARE_WITH_RUN * len(rows))
    is_lopsided = num_ending >= _MIN_RATIO_OF_ENDS_TO_STARTS * num_starting
    if are_many and is_lopsided and np.ptp(run_lengths) > 0:
        return int(candidate)
    return None


def is_zero_padded(rows: np.ndarray) -> bool:
    """Returns whether frames of zeros fill up rows [N, T, F], at their ends or at their starts.

    Such frames stand nowhere else. A single feature of whole numbers never counts, since a flag
    or a countdown may well stay at 0.
    """
    if rows.shape[2] == 1 and np.all(rows == np.floor(rows)):
        return False
    is_filled = np.any(rows != 0, axis=2)
    lengths = is_filled.sum(axis=1)
    is_partly_filled = (lengths > 0) & (lengths < rows.shape[1])
    if is_partly_filled.sum() < _MIN_PADDED_ROWS or len(set(lengths) - {0}) < _MIN_PADDED_LENGTHS:
        return False
    mask = np.arange(rows.shape[1]) < lengths[:, None]
    return np.array_equal(is_filled, mask) or np.array_equal(is_filled, mask[:, ::-1])


def files_of_several_splits(files: Sequence[Path]) -> list[str]:
    """Returns a file of each split, if the names say that `files` hold more than one split.

    Only the part of a path below the folder that all share counts.
    """
    if len(files) < 2:
        return []
    root = os.path.commonpath(files)
    names = [os.path.relpath(file, root) for file in files]
    splits = {name: _split_in(name) for name in names}
    first_of_split: dict[str | None, str] = {}
    for name, split in splits.items():
        first_of_split.setdefault(split, name)
    other_file = first_of_split.pop(None, None)

    # Among many documents, a few may be about trains and tests.
    bare_names = [name for name in names if SPLIT_NAME.fullmatch(name.partition(".")[0])]
    num_named = sum(split is not None for split in splits.values())
    if 2 * num_named < len(names) and len(bare_names) < 2:
        return []
    if len(first_of_split) > 1:
        return list(first_of_split.values())
    # Beside a file such as test.csv, one that names no split may be the training data.
    if other_file and bare_names and "train" not in first_of_split:
        return [other_file, bare_names[0]]
    return []


def _split_in(name: str) -> str | None:
    """Returns "train", "dev" or "test" if a word of a file's name stands for that split."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+", name)
    for split, pattern in _SPLITS.items():
        if any(re.fullmatch(f"(?:{pattern})(?:set|data)?", word.lower()) for word in words):
            return split
    return None
