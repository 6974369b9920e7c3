"""Subwords of running text that lose no byte, so that scores compare with a byte model's."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import VOCABULARIES, byte_values, split_distinct
from tfseq.vocab.plain.unigram import MAX_WORD_LENGTH, PlainBytePieces
from tfseq.vocab.unigram import UnigramVocabulary
from tfseq.vocab.unigram_learning import MAX_WORDS, learn_pieces

_BLOCK = 1 << 20  # The bytes of a long text that are handled at a time.
_LEARNED_BLOCKS = 32  # Pieces are learned from about so many blocks, spread over the text.
# SentencePiece needs characters, and treats some specially. So it gets byte b as the character
# _PRIVATE_USE + b, which it leaves alone.
_PRIVATE_USE = 0xE000
_LINE_FEED = ord("\n")
_SPACE = ord(" ")


@VOCABULARIES.register("byte_pieces")
class BytePieceVocabulary(UnigramVocabulary):
    """Pieces are any bytes, stored as Latin-1. A text starts as if after a line feed."""

    kind = "byte_pieces"
    plain_class = PlainBytePieces
    unit = "piece"
    lossless = True

    def __init__(self, pieces: Sequence[str], scores: Sequence[float]) -> None:
        super().__init__([piece.encode("latin-1") for piece in pieces], scores)
        self._arguments = {"pieces": list(pieces), "scores": list(scores)}
        self.start_id = self.symbols.index(b"\n")

    @classmethod
    def learn(cls, text: np.ndarray, size: int) -> "BytePieceVocabulary":
        """Learns up to `size` pieces from uint8 [N]. The bytes that they leave out are added."""
        counts: collections.Counter[bytes] = collections.Counter()
        stride = max(_BLOCK, len(text) // _LEARNED_BLOCKS)
        for first in range(0, len(text), stride):
            words = _words([text[first : first + _BLOCK].tobytes()])
            counts.update(words.values.numpy().tolist())
        commonest = {_as_private_use(word): count for word, count in counts.most_common(MAX_WORDS)}
        pieces, scores = learn_pieces(commonest, size, after_space=False)
        return cls([_as_latin_1(piece) for piece in pieces], scores)

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def encode(self, texts: Tensor) -> Tensor:
        return split_distinct(self.split, _words(texts))

    def encode_long(self, text: np.ndarray) -> Iterator[np.ndarray]:
        """Yields in parts what `encode` gives for one text, which is uint8 [N]."""
        last_word = b""
        for first in range(0, len(text), _BLOCK):
            words = _words([last_word + text[first : first + _BLOCK].tobytes()])
            last_word = words.values[-1].numpy()  # It may go on in the next block.
            yield split_distinct(self.split, words[:, :-1]).values.numpy()
        yield self.encode([last_word]).values.numpy()

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        return prompts + self.joined_symbols(ids)


def _as_private_use(word: bytes) -> str:
    return "".join(chr(_PRIVATE_USE + byte) for byte in word)


def _as_latin_1(piece: str) -> str:
    return "".join(chr(ord(character) - _PRIVATE_USE) for character in piece)


def _words(texts: Iterable[bytes] | Tensor) -> Tensor:
    """Cuts texts [B] into ragged words [B, (W)], and drops no byte.

    A line feed is a word of its own, and a run of spaces begins a word. A word that is longer than
    MAX_WORD_LENGTH bytes is cut into parts. The texts are handled as one row of bytes, since a
    regular expression would need valid UTF-8.
    """
    joined = tf.strings.reduce_join(texts)
    current = byte_values(joined)
    previous = tf.concat([[_LINE_FEED], current], 0)[:-1]
    size = tf.size(current)
    text_ends = tf.cumsum(tf.strings.length(texts))

    begins_text = tf.scatter_nd(text_ends[:, None], tf.ones_like(text_ends), [size + 1])[:-1] > 0
    at_line_feed = (current == _LINE_FEED) | (previous == _LINE_FEED)
    begins_spaces = (current == _SPACE) & (previous != _SPACE)
    begins_word = begins_text | at_line_feed | begins_spaces

    places = tf.range(size)
    word_numbers = tf.cumsum(tf.cast(begins_word, tf.int32)) - 1
    offsets_in_word = places - tf.gather(places[begins_word], word_numbers)
    starts = places[offsets_in_word % MAX_WORD_LENGTH == 0]
    ends = tf.concat([starts, [size]], 0)[1:]

    words = tf.strings.substr(joined, starts, ends - starts)
    row_limits = tf.searchsorted(starts, text_ends, out_type=tf.int64)
    return tf.RaggedTensor.from_row_limits(words, row_limits, validate=False)
