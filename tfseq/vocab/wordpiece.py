"""BERT's tokenizer (Devlin et al., 2019), in stock ops."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import VOCABULARIES
from tfseq.vocab.pieces import SPACES, PieceVocabulary, by_distinct

_DROPPED = r"[^\P{Cc}\t\n\r]|[\p{Cf}\p{Co}\x{FFFD}]"
_PUNCTUATION = r"\pP!-/:-@\[-`{-~"
_RANGES = "3400-4DBF 4E00-9FFF F900-FAFF 20000-2A6DF 2A700-2B81F 2B920-2CEAF 2F800-2FA1F"
_IDEOGRAPHS = "".join(r"\x{%s}-\x{%s}" % tuple(x.split("-")) for x in _RANGES.split())  # noqa: UP031
_MAX_WORD = 100  # Characters. A longer word is unknown.


@VOCABULARIES.register("wordpiece")
class WordPieceVocabulary(PieceVocabulary):
    """A word splits into the longest pieces from the left, with ## before all but the first."""

    kind = "wordpiece"
    unknown_id: int

    def __init__(
        self,
        pieces: Sequence[str],
        unknown_id: int,
        lowercase: bool,
        strip_accents: bool,
        ideographs: bool,
        **shared: Any,
    ) -> None:
        own = dict(lowercase=lowercase, strip_accents=strip_accents, ideographs=ideographs)
        super().__init__(pieces, unknown_id=unknown_id, **own, **shared)  # type: ignore[arg-type]
        self.symbols, self.unknown_id = [piece.encode() for piece in pieces], unknown_id
        self._lowercase, self._strip_accents = lowercase, strip_accents
        self._ideographs = ideographs
        self._alone = f"[{_PUNCTUATION}{_IDEOGRAPHS * ideographs}]"

    def encode_plain(self, texts: Tensor) -> Tensor:
        def split(chunks: Tensor) -> Tensor:
            chunks = self.folded(chunks, self._lowercase, self._strip_accents)
            spaced = tf.strings.regex_replace(chunks, self._alone, r" \0 ")
            return by_distinct(self._split, tf.strings.split(spaced))

        return by_distinct(split, tf.strings.split(_cleaned(texts)))

    def normalize(self, texts: Tensor) -> Tensor:
        texts = _cleaned(texts)
        if self._ideographs:
            texts = tf.strings.regex_replace(texts, f"[{_IDEOGRAPHS}]", r" \0 ")
        return self.folded(texts, self._lowercase, self._strip_accents)

    def _split(self, words: Tensor) -> Tensor:
        """Notes each piece's id at the place of its first byte."""
        table = self.mapping("pieces", {x: n for n, x in enumerate(self.symbols) if x}, -1)
        longest, sizes = max(map(len, self.symbols)), tf.strings.length(words)
        starts = tf.cumsum(sizes, exclusive=True)

        def step(rows: Tensor, done: Tensor, ids: Tensor, failed: Tensor) -> Any:
            left = tf.gather(sizes, rows) - done
            tried = tf.ragged.range(1, tf.minimum(left, longest) + 1)
            owners = tried.value_rowids()
            offsets = tf.gather(done, owners)
            parts = tf.strings.substr(
                tf.gather(words, tf.gather(rows, owners)), offsets, tried.values
            )
            found = tf.cast(table.lookup(tf.where(offsets > 0, "##", "") + parts), tf.int32)
            best = tf.math.segment_max(tf.where(found >= 0, tried.values, 0), owners)
            chosen = tf.gather(
                found, tf.cast(tried.row_starts(), tf.int32) + tf.maximum(best - 1, 0)
            )
            ids = tf.tensor_scatter_nd_update(
                ids, (tf.gather(starts, rows) + done)[:, None], chosen
            )
            failed = tf.tensor_scatter_nd_update(failed, rows[:, None], best == 0)
            going = (best > 0) & (best < left)
            return rows[going], (done + best)[going], ids, failed

        failed = tf.strings.length(words, unit="UTF8_CHAR") > _MAX_WORD
        rows = tf.range(tf.size(words))[~failed]
        loop = rows, tf.zeros_like(rows), tf.fill([tf.reduce_sum(sizes)], -1), failed
        shapes = (tf.TensorShape([None]),) * 4
        *_, ids, failed = tf.while_loop(lambda rows, *_: tf.size(rows) > 0, step, loop, shapes)
        ids = tf.where(tf.repeat(failed, sizes), -1, ids)
        unknown = tf.fill(tf.shape(starts[failed]), self.unknown_id)
        ids = tf.tensor_scatter_nd_update(ids, starts[failed][:, None], unknown)
        found = tf.RaggedTensor.from_row_lengths(ids, tf.cast(sizes, tf.int64), validate=False)
        return tf.ragged.boolean_mask(found, found.with_values(ids >= 0))


def _cleaned(texts: Tensor) -> Tensor:
    """Drops control characters, and turns all white space into spaces."""
    texts = tf.strings.regex_replace(texts, _DROPPED, "")
    return tf.strings.regex_replace(texts, f"[{SPACES}]", " ")
