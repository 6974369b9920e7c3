"""Subwords of running text that lose no byte, so that scores compare with a byte model's."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import VOCABULARIES
from tfseq.vocab.unigram import MAX_WORD, MAX_WORDS, UnigramVocabulary, learn_pieces

_BLOCK = 1 << 20
_LEARNED_BLOCKS = 32  # Spread over the text.
_PRIVATE = 0xE000  # SentencePiece reads byte b as the character _PRIVATE + b, and changes none.


@VOCABULARIES.register("byte_pieces")
class BytePieceVocabulary(UnigramVocabulary):
    """Pieces are any bytes, stored as Latin-1. A text starts as if after a line feed."""

    kind = "byte_pieces"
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
            counts.update(_words([text[first : first + _BLOCK].tobytes()]).values.numpy().tolist())
        common = counts.most_common(MAX_WORDS)
        hidden = {"".join(chr(_PRIVATE + byte) for byte in word): n for word, n in common}
        pieces, scores = learn_pieces(hidden, size, after_space=False)
        return cls(["".join(chr(ord(x) - _PRIVATE) for x in piece) for piece in pieces], scores)

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def encode(self, texts: Tensor) -> Tensor:
        return self.encode_words(_words(texts))

    def encode_long(self, text: np.ndarray) -> Iterator[np.ndarray]:
        """Yields in parts what `encode` gives for uint8 [N]."""
        rest = b""
        for first in range(0, len(text), _BLOCK):
            words = _words([rest + text[first : first + _BLOCK].tobytes()])
            rest = words.values[-1].numpy()  # It may go on in the next block.
            yield self.encode_words(words[:, :-1]).values.numpy()
        yield self.encode([rest]).values.numpy()

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        return prompts + tf.strings.reduce_join(tf.gather(self.symbols, ids), axis=1)


def _words(texts: Iterable[bytes] | Tensor) -> Tensor:
    """Cuts texts [B] around line feeds, before each run of spaces, and every MAX_WORD bytes."""
    joined, ends = tf.strings.reduce_join(texts), tf.cumsum(tf.strings.length(texts))
    now = tf.cast(tf.io.decode_raw(joined, tf.uint8), tf.int32)
    before, places = tf.concat([[10], now], 0)[:-1], tf.range(tf.size(now))
    after_text = tf.scatter_nd(ends[:, None], tf.ones_like(ends), [tf.size(now) + 1])[:-1] > 0
    cut = tf.equal(now, 10) | tf.equal(before, 10) | after_text
    cut |= tf.equal(now, 32) & tf.not_equal(before, 32)
    offsets = places - tf.gather(places[cut], tf.cumsum(tf.cast(cut, tf.int32)) - 1)
    starts = places[tf.equal(offsets % MAX_WORD, 0)]
    sizes = tf.concat([starts, [tf.size(now)]], 0)[1:] - starts
    limits = tf.searchsorted(starts, ends, out_type=tf.int64)
    words = tf.strings.substr(joined, starts, sizes)
    return tf.RaggedTensor.from_row_limits(words, limits, validate=False)
