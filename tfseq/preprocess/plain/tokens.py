"""Encodes sentences in which every token gets an answer, in plain Python."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tfseq.formats.unicode import UNSPACED
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.plain.base import PlainEncoded, PlainPreprocessor, int_rows
from tfseq.preprocess.plain.sentences import PlainSentenceSplitter, SentenceRules
from tfseq.vocab.plain.tokenizer import PlainTokenizer, TokenizerRules
from tfseq.vocab.plain.word_cache import WordCache

SPELLING = 24  # Of a longer token, the first and the last half of this many bytes are kept.
MAX_WORD_PIECES = 256  # Only so much of one word is read.
MASK = "<mask>"  # Marks a word that is to be guessed.
MASK_MARK = "\ue000"  # Stands for MASK while a text is split: one character, for private use.

Sentences = Sequence[Sequence[bytes]]  # The tokens of each.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainTokenPreprocessor(PlainPreprocessor):
    """The base of the plain preprocessors of tokens.

    Attributes:
        tokenizer_rules: Those of the `tokenizer`, which splits a text that has spaces already.
        splitting_rules: Split raw text in the way that the training data was split.
        sentence_rules: Those of the `sentence_splitter`.
    """

    tokenizer_rules: TokenizerRules
    splitting_rules: Sequence[Sequence[str]]
    sentence_rules: SentenceRules

    @functools.cached_property
    def tokenizer(self) -> PlainTokenizer:
        return PlainTokenizer(self.tokenizer_rules, self.unicode)

    @functools.cached_property
    def sentence_splitter(self) -> PlainSentenceSplitter:
        return PlainSentenceSplitter(self.sentence_rules, self.unicode)

    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        return self.encode_sentences(self.split(texts))

    def encode_sentences(self, tokens: Sentences) -> PlainEncoded:
        raise NotImplementedError

    def split(self, texts: Sequence[bytes]) -> list[list[bytes]]:
        return [self.tokenizer.separated(text).split() for text in texts]

    def split_raw(self, texts: Sequence[bytes]) -> list[list[bytes]]:
        """Returns the tokens of each raw text, in which punctuation stands apart."""
        spaces = PlainTokenizer(TokenizerRules.of("whitespace"), self.unicode)
        patterns = self.unicode.patterns
        spaced = map(spaces.separated, texts)
        return [patterns.replace_each(text, self.splitting_rules).split() for text in spaced]

    def split_documents(self, texts: Sequence[bytes]) -> list[list[list[bytes]]]:
        """Returns the tokens of each sentence of each raw text."""
        return [self.split_raw(sentences) for sentences in self.sentence_splitter(texts)]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainTokenWords(PlainTokenPreprocessor):
    def encode_sentences(self, tokens: Sentences) -> PlainEncoded:
        vocabulary = self.vocabularies["data"]
        tokenizer = vocabulary.tokenizer
        ids = int_rows(vocabulary.look_up(map(tokenizer.folded, words)) for words in tokens)
        spelled = [spellings(map(tokenizer.cleaned, words)) for words in tokens]
        return PlainEncoded({"data": ids, "bytes": spelled}, {})


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainMaskedTokens(PlainTokenWords):
    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        return self.encode_masked(self.split(texts))

    def split(self, texts: Sequence[bytes]) -> list[list[bytes]]:
        """Returns the tokens of each text, in which each hidden token is the empty string."""
        mark = MASK_MARK.encode()
        sentences = []
        for text in texts:
            marked = text.replace(MASK.encode(), b" %s " % mark)
            tokens = self.tokenizer.spaced(marked).split()
            sentences.append([b"" if token == mark else token for token in tokens])
        return sentences

    def encode_masked(self, tokens: Sentences) -> PlainEncoded:
        """Adds the "positions" of the hidden tokens."""
        positions = int_rows([n for n, word in enumerate(words) if not word] for words in tokens)
        return PlainEncoded(self.encode_sentences(tokens).sequences | {"positions": positions}, {})


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainTokenPieces(PlainTokenPreprocessor):
    max_length: int
    framing: Framing

    def encode_sentences(self, tokens: Sentences) -> PlainEncoded:
        rows = [self._in_windows(words) for words in tokens]
        sequences = {
            "bytes": [spellings(words) for words in tokens],
            "data": int_rows(ids for ids, _ in rows),
            "positions": int_rows(positions for _, positions in rows),
        }
        return PlainEncoded(sequences, {})

    def _in_windows(self, words: Sequence[bytes]) -> tuple[list[int], list[int]]:
        """Returns the ids of one sentence, and the place of each token's first piece."""
        framing = self.framing
        room, overlap, stride = window_sizes(framing)
        pieces: list[int] = []
        offsets = []
        for word in words:
            offsets.append(len(pieces))
            pieces += self._token_pieces[word]

        count = 1 + max((len(pieces) - room + stride - 1) // stride, 0)
        ids = []
        for start in range(0, count * stride, stride):
            ids += [*framing.before, *pieces[start : start + room], *framing.after]
        positions = []
        for offset in offsets:
            window = min(max((offset - overlap // 2) // stride, 0), count - 1)
            place_in_window = len(framing.before) + offset - window * stride
            positions.append(window * self.max_length + place_in_window)
        return ids, positions

    @functools.cached_property
    def _token_pieces(self) -> WordCache[list[int]]:
        """A token without any piece gets the unknown one."""
        vocabulary: Any = self.vocabularies["data"]

        def pieces_of(token: bytes) -> list[int]:
            pieces = vocabulary.ids_of(vocabulary.as_word(token))
            return pieces[:MAX_WORD_PIECES] or [vocabulary.unknown_id or 0]

        return WordCache(pieces_of)


def window_sizes(framing: Framing) -> tuple[int, int, int]:
    """Returns the pieces in a window, those that it shares with the next, and the difference."""
    room = framing.max_length - len(framing.before) - len(framing.after)
    overlap = room // 4
    return room, overlap, room - overlap


def spellings(tokens: Iterable[bytes]) -> np.ndarray:
    """Returns the bytes of N tokens, as int32 [N, SPELLING] that is padded with zeros."""
    half = SPELLING // 2
    rows = []
    for token in tokens:
        if len(token) > SPELLING:
            token = token[:half] + token[-half:]
        rows.append(token.ljust(SPELLING, b"\0"))
    return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, SPELLING).astype(np.int32)


def unspaced_word_lengths(words: Iterable[str]) -> list[int]:
    """Returns the length of each word that is in a script without spaces, such as Chinese."""
    return [len(word) for word in words if re.match(f"[{UNSPACED}]", word)]
