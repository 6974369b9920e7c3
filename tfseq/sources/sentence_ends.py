"""Learns from a model's training examples how to cut the texts that it will be given."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import words_of
from tfseq.formats.conll import MAX_TOKENS
from tfseq.preprocess.plain.sentences import MAX_SENTENCE_LENGTH
from tfseq.preprocess.sentences import SentenceSplitter

_STUDIED_WORDS = 200_000  # About this many show what the examples are like.
# Where this share of the examples has several sentences, a model learns to read such passages.
# Corpora of single sentences have a few percent.
_PASSAGE_SHARE = 0.2
_USUAL_PERCENTILE = 99  # Longer examples are too few to learn from.
# A cut within a sentence does harm too, so a sentence may be so many times the readable length.
_SENTENCE_MARGIN = 2
_MIN_SENTENCE_LIMIT = 200  # Ordinary sentences stay whole, however short the examples were.

# Its groups are a word of 2 to 6 letters, any period after it, and the start of any next word.
_SHORT_WORD = r"(?<![\w'\u2019])([^\W\d_]{2,6})(?!\w)( ?\.)?(?=(\s+\w)?)"
_MIN_ABBREVIATION_COUNT = 3
_ABBREVIATION_SHARE = 0.9  # So many of an abbreviation's uses have a period and a next word.
_MAX_ABBREVIATIONS = 500  # RE2 limits a pattern's size.


def learn_splitter(entry: Entry, examples: Sequences, reach: int, cache: Cache) -> SentenceSplitter:
    """Returns the result of `splitter_for` on a sample of the corpus, and caches it.

    `entry` is the cached corpus with its distinct words, and `examples` hold those words' numbers.
    """

    def learn(writer: Writer) -> dict[str, Any]:
        texts = _studied_texts(words_of(entry), examples)
        return dataclasses.asdict(splitter_for(texts, reach))

    facts = cache.get([], ["sentence ends", entry.digest, reach], learn).facts
    return SentenceSplitter(facts["abbreviations"], facts["max_length"], facts["passage_length"])


def _studied_texts(words: Sequence[bytes], examples: Sequences) -> list[str]:
    """Returns texts that are spread over a corpus. Word number n is `words[n - 1]`."""
    starts = examples.starts
    texts = []
    for index in range(0, len(starts) - 1, 1 + len(examples.values) // _STUDIED_WORDS):
        numbers = examples.values[starts[index] : starts[index + 1]].tolist()
        if numbers:
            texts.append(b" ".join(words[number - 1] for number in numbers).decode())
    return texts


def splitter_for(examples: Sequence[str], reach: int) -> SentenceSplitter:
    """Returns a splitter whose parts are like `examples`.

    `reach` says how many times the usual length of its examples the model can read.
    """
    if not examples:
        return SentenceSplitter()
    abbreviations = _abbreviations(examples)
    usual_length = np.percentile([len(text) for text in examples], _USUAL_PERCENTILE)
    readable_length = int(np.ceil(reach * usual_length))
    max_length = max(_SENTENCE_MARGIN * readable_length, _MIN_SENTENCE_LIMIT)
    max_length = min(max_length, MAX_SENTENCE_LENGTH)

    sentence_counts = SentenceSplitter(abbreviations)(tf.constant(examples)).row_lengths()
    if np.mean(sentence_counts.numpy() > 1) < _PASSAGE_SHARE:
        return SentenceSplitter(abbreviations, max_length)
    # Within that many characters, a passage cannot have too many tokens.
    return SentenceSplitter(abbreviations, max_length, min(readable_length, MAX_TOKENS))


def _abbreviations(examples: Sequence[str]) -> list[str]:
    """Returns the short words that nearly always have a period in the middle of an example."""
    uses: collections.Counter[str] = collections.Counter()
    inner_periods: collections.Counter[str] = collections.Counter()
    for text in examples:
        for word, period, next_word in re.findall(_SHORT_WORD, text):
            uses[word] += 1
            if period and next_word:
                inner_periods[word] += 1
    abbreviations = []
    for word, count in inner_periods.most_common():
        if count >= max(_MIN_ABBREVIATION_COUNT, _ABBREVIATION_SHARE * uses[word]):
            abbreviations.append(word)
    return abbreviations[:_MAX_ABBREVIATIONS]
