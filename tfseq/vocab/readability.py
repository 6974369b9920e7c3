"""Tells whether a pretrained vocabulary can read some text, by how it splits the words.

A tokenizer has pieces for the frequent words of the languages that its model knows. Words of other
languages become the unknown piece, or are *shattered* into pieces of a letter or two.
"""

import collections
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Vocabulary = Any  # One in TensorFlow ops, or its plain form.

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SAMPLE_WORDS = 5000  # No more words are needed for a verdict.

_MIN_WORDS = 30  # Fewer words could be rare ones by chance.
_MIN_WORDS_CERTAIN = 100
_SHARE_DOUBTFUL = 0.15
_SHARE_CERTAIN = 0.2
_MIN_LETTERS_PER_PIECE = 3  # A word whose pieces are shorter on average is shattered.
_MAX_WORD_LENGTH = 100
# A smaller vocabulary is meant to spell words out. A larger one is shared by so many languages that
# it has short pieces for those that it knows. So with either, only unknown pieces count.
_SIZES_WITH_WHOLE_WORDS = range(5000, 100_000)

_IDEOGRAPH = re.compile("([\u3400-\u4dbf\u4e00-\u9fff])")
_KANA = re.compile("[\u3040-\u30ff]")  # Even English vocabularies have these, so they say nothing.
_HANGUL = re.compile("[\uac00-\ud7a3]")


class Unreadable(NamedTuple):
    """The verdict on text that a vocabulary reads badly.

    Attributes:
        problem: Says so, with the share of such words and an example.
        is_certain: False if the text may only be rich in rare words, or partly in another language.
    """

    problem: str
    is_certain: bool


def judge_readability(vocabulary: Vocabulary, texts: Iterable[str]) -> Unreadable | None:
    """Returns None if the vocabulary reads the texts well, or if they are too few to tell."""
    counts = collections.Counter(word for text in texts for word in _words(text))
    total = counts.total()
    if total < _MIN_WORDS:
        return None
    misread = misread_words(vocabulary, list(counts))
    share = sum(counts[word] for word in misread) / total
    if share < _SHARE_DOUBTFUL:
        return None

    example = max(misread, key=lambda word: (counts[word], len(word)))
    [pieces] = _pieces(vocabulary, [example])
    spelled = " ".join(vocabulary.symbols[n].decode(errors="replace").strip() for n in pieces[:12])
    problem = f"the pretrained model cannot read {share:.0%} of the words, which it does not know"
    problem += f" or cuts into shreds, as {example[:24]!r} into {spelled.strip()!r}"
    if len(vocabulary) < _SIZES_WITH_WHOLE_WORDS.stop:
        problem += f"; set `pretrained` to a model for this language, such as {MULTILINGUAL_MODEL}"
    else:
        problem += "; check `encoding`, or set `pretrained` to a model for this script"
    return Unreadable(problem, share >= _SHARE_CERTAIN and total >= _MIN_WORDS_CERTAIN)


def misread_words(vocabulary: Vocabulary, words: list[str]) -> list[str]:
    """Returns those of the words that have an unknown piece, or are shattered."""
    has_whole_words = len(vocabulary) in _SIZES_WITH_WHOLE_WORDS
    misread = []
    for word, pieces in zip(words, _pieces(vocabulary, words), strict=True):
        is_unknown = vocabulary.unknown_id in pieces
        if is_unknown or (has_whole_words and _is_shattered(vocabulary, word, pieces)):
            misread.append(word)
    return misread


def _pieces(vocabulary: Vocabulary, words: list[str]) -> list[list[int]]:
    return vocabulary.id_lists([f" {word}".encode(errors="replace") for word in words])


def _is_shattered(vocabulary: Vocabulary, word: str, pieces: list[int]) -> bool:
    # Some tokenizers give the space before a word a piece of its own.
    num_pieces = sum(vocabulary.symbols[n] not in (b" ", "▁".encode()) for n in pieces)
    if _HANGUL.match(word):  # Each of its characters is a syllable of two or three letters.
        word = unicodedata.normalize("NFD", word)
    return num_pieces > 1 and len(word) < _MIN_LETTERS_PER_PIECE * num_pieces


def _words(text: str) -> Iterator[str]:
    """Yields the ordinary words, and each ideograph. Numbers, addresses and codes are left out."""
    spaced = _IDEOGRAPH.sub(r" \1 ", _KANA.sub(" ", text))
    for token in spaced.split():
        marks = "".join(x for x in token if unicodedata.category(x).startswith("P"))
        word = token.strip(marks.replace("@", "").replace("#", ""))[:_MAX_WORD_LENGTH]
        if word and all(unicodedata.category(x)[0] in "LM" for x in word):
            yield word.lower() if word.isupper() else word
