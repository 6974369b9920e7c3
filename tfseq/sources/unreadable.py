"""Checks that a pretrained encoder can read the text of a data set."""

import numpy as np

from tfseq.data.cache import Entry
from tfseq.data.cached_words import words_of
from tfseq.formats.checks import Checks
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.readability import SAMPLE_WORDS, judge_readability


def check_readable(vocabulary: Vocabulary, corpus: Entry, checks: Checks, training: bool) -> None:
    """Judges words from all over a corpus. Only training data is refused, since any may be scored.

    `corpus` has the numbers of its words as "ids".
    """
    if checks.allows("unreadable"):
        return
    numbers = corpus.arrays["ids"]
    if len(numbers) > SAMPLE_WORDS:  # A fixed stride could fall in step with rows of one length.
        numbers = numbers[np.random.default_rng(0).integers(len(numbers), size=SAMPLE_WORDS)]
    words = words_of(corpus)
    sample = [words[number - 1].decode(errors="replace") for number in numbers.tolist()]
    verdict = judge_readability(vocabulary, sample)
    if verdict:
        checks.report("unreadable", verdict.problem, refuse=training and verdict.is_certain)
