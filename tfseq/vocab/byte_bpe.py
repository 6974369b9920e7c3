"""The byte-level BPE of GPT-2 and RoBERTa (Radford et al., 2019), in stock ops."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import VOCABULARIES
from tfseq.vocab.pieces import CUT, SPACES, PieceVocabulary, by_distinct

_PLAIN = [*range(33, 127), *range(161, 173), *range(174, 256)]
# The files spell these bytes as themselves, and the others as U+0100 onwards.
SPELLING = {byte: chr(byte) for byte in _PLAIN}
SPELLING |= {x: chr(256 + n) for n, x in enumerate(sorted({*range(256)} - {*_PLAIN}))}

_WORD = rf"'(?:[stmd]|re|ve|ll)| ?\pL+| ?\pN+| ?[^{SPACES}\pL\pN]+|[{SPACES}]+"
_MAX_WORD = 1024  # No piece spans a multiple of so many bytes of a word, which bounds the time.
_BLOCK = 1 << 20
_NO_MERGE = 1 << 62


@VOCABULARIES.register("byte_bpe")
class BytePairVocabulary(PieceVocabulary):
    """A word starts as its bytes, and the adjacent pair of lowest rank merges until none can.

    Args:
        merges: Two pieces with a space between them, by rank.
        prefix_space: Whether a text that starts without a space gets one.
        lowercase: Whether texts are lowered first, which only an encoder may ask for.
    """

    kind = "byte_bpe"
    lossless = True

    def __init__(
        self,
        pieces: Sequence[str],
        merges: Sequence[str],
        prefix_space: bool,
        start_id: int,
        unknown_id: int | None,
        lowercase: bool = False,
        **shared: Any,
    ) -> None:
        own = dict(prefix_space=prefix_space, start_id=start_id, unknown_id=unknown_id)
        shared["lowercase"] = lowercase
        super().__init__(pieces, merges=merges, **own, **shared)  # type: ignore[arg-type]
        self._prefix_space, self.start_id, self.unknown_id = prefix_space, start_id, unknown_id
        self._lowercase = lowercase
        back, added = {ord(x): n for n, x in SPELLING.items()}, {x["id"] for x in shared["added"]}
        self.symbols = [
            piece.encode() if n in added else piece.translate(back).encode("latin-1")
            for n, piece in enumerate(pieces)
        ]
        ids, size = {piece: n for n, piece in enumerate(pieces)}, len(pieces)
        self._bytes = np.array([ids[SPELLING[byte]] for byte in range(256)])
        # The two ids of a pair -> its rank and the id that it gives.
        self._merges = {
            ids[first] * size + ids[second]: rank * size + ids[first + second]
            for rank, (first, second) in enumerate(merge.split(" ") for merge in merges)
        }

    def as_words(self, words: Tensor) -> Tensor:
        return " " + words

    def normalize(self, texts: Tensor) -> Tensor:
        return self.folded(texts, self._lowercase, strip_accents=False)

    def encode_plain(self, texts: Tensor) -> Tensor:
        texts = self.normalize(texts)
        if self._prefix_space:
            texts = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        # RE2 cannot look ahead, so first cut before the last white space that text follows.
        texts = tf.strings.regex_replace(texts, f"[{SPACES}][^{SPACES}]", CUT + rb"\0")
        parts = tf.strings.split(texts, CUT)
        words = tf.strings.split(tf.strings.regex_replace(parts.values, _WORD, rb"\0" + CUT), CUT)
        return by_distinct(self._split, parts.with_values(words).merge_dims(1, 2))

    def encode_long(self, text: np.ndarray) -> Iterator[np.ndarray]:
        """Yields in parts what `encode` gives for uint8 [N]."""
        rest = b""
        for first in range(0, len(text), _BLOCK):
            block = rest + text[first : first + _BLOCK].tobytes()
            # A word ends where white space follows text. Without any, cut between characters.
            found = re.match(rb"(?s).*[!-~](?=[ \n])|.*(?=[^\x80-\xbf])|.*", block)
            end = found.end() if found and first + _BLOCK < len(text) else len(block)
            rest = block[end:]
            yield self.encode(tf.constant([block[:end]])).values.numpy()

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        return prompts + tf.strings.reduce_join(tf.gather(self.symbols, ids), axis=1)

    def _split(self, words: Tensor) -> Tensor:
        """Merges in all words at once. A finished word notes each id at its first byte's place."""
        table = self.mapping("merges", self._merges or {-1: _NO_MERGE}, _NO_MERGE)
        offsets = tf.ragged.range(tf.strings.length(words))
        values = tf.cast(tf.io.decode_raw(tf.strings.reduce_join(words), tf.uint8), tf.int32)
        owners = tf.cumsum(tf.cast(offsets.values % _MAX_WORD == 0, tf.int32))

        def merge(ids: Tensor, places: Tensor, done: Tensor) -> tuple[Tensor, ...]:
            word = tf.gather(owners, places)
            joins = tf.concat([word[1:], [0]], 0) == word
            ranks = tf.where(joins, table.lookup(ids * len(self) + tf.roll(ids, -1, 0)), _NO_MERGE)
            number = tf.cumsum(tf.cast(~joins, tf.int32), exclusive=True)
            lowest = tf.gather(tf.math.segment_min(ranks, number), number)
            live, steps = lowest < _NO_MERGE, tf.range(tf.size(ids))
            done = tf.tensor_scatter_nd_update(done, places[~live][:, None], ids[~live])
            best = live & (ranks == lowest)
            # Where the pair overlaps itself, as in aaaa, every second place merges.
            run = tf.cumsum(tf.cast(~(best & tf.roll(best, 1, 0)), tf.int32))
            best &= (steps - tf.searchsorted(run, run)) % 2 == 0
            kept = live & ~tf.roll(best, 1, 0)
            return tf.where(best, ranks % len(self), ids)[kept], places[kept], done

        ids = tf.gather(self._bytes, values)
        loop = ids, tf.range(tf.size(ids)), -tf.ones_like(ids)
        shapes = (tf.TensorShape([None]),) * 3
        done = tf.while_loop(lambda ids, *_: tf.size(ids) > 0, merge, loop, shapes)[2]
        found = offsets.with_values(tf.cast(done, tf.int32))
        return tf.ragged.boolean_mask(found, offsets.with_values(done >= 0))
