"""What the tokenizers of pretrained models share: added tokens, and the frame around a text."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.compat import traced
from tfseq.formats.labelled import PAIR_MARK
from tfseq.structs import Tensor
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.words import spelled

# Unicode's white space, for a character class. RE2's \s lacks most of it.
SPACES = r"\t-\r \x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}"
CUT = b"\xff"  # UTF-8 never holds this byte, so it can mark where a text splits.
MAX_WORD_PIECES = 256  # A tagger reads only so much of one word.


class Framed(NamedTuple):
    """Texts as an encoder reads them."""

    ids: Tensor  # Ragged [B, (T)].
    second: Tensor  # int32 [B], where the second text of a pair starts.
    cut: Tensor  # int32 [B], the pieces that did not fit.


class PieceVocabulary(Vocabulary):
    """Subclasses set `symbols`, and split the text between added tokens in `encode_plain`.

    Args:
        pieces: As the model's files spell them, by id. An id without one has "".
        added: Tokens that are found in raw text before all else. Each has its `content` and `id`,
            and may absorb white space (`lstrip`, `rstrip`) or match in `any_case`.
        frame: The ids before a text, between the two of a pair, and after it.
        max_length: The most ids that the model takes at a time.
    """

    unit = "piece"
    max_length: int

    def __init__(
        self,
        pieces: Sequence[str],
        added: Sequence[Mapping[str, Any]],
        frame: Sequence[Sequence[int]],
        max_length: int,
        **options: Any,
    ) -> None:
        given = dict(pieces=pieces, added=added, frame=frame, max_length=max_length)
        self._arguments, self._tables = given | options, dict[str, Any]()
        self._added, self._frame, self.max_length = added, frame, max_length

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def resources(self) -> list[Any]:
        return list(self._tables.values())

    def mapping(self, name: str, entries: Mapping[Any, Any], default: Any) -> Any:
        """Returns a lookup table that all graphs share. Integers are int64."""
        if name not in self._tables:
            with tf.init_scope():
                columns = (list(x) for x in (entries, entries.values()))
                pair = (tf.constant(x, tf.int64 if type(x[0]) is int else None) for x in columns)
                initializer = tf.lookup.KeyValueTensorInitializer(*pair)
                self._tables[name] = tf.lookup.StaticHashTable(initializer, default)
        return self._tables[name]

    def encode(self, texts: Tensor) -> Tensor:
        """Gives no frame."""
        return tf.RaggedTensor.from_row_splits(*self._encode(texts), validate=False)

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """A word has no single id."""
        return tf.zeros_like(tokens, tf.int32)

    def encode_plain(self, texts: Tensor) -> Tensor:
        """Maps valid UTF-8 [N] without added tokens to ragged int32 ids."""
        raise NotImplementedError

    def as_words(self, words: Tensor) -> Tensor:
        """Returns the texts whose pieces are those of words within a sentence."""
        return words

    @functools.cached_property
    def _encode(self) -> Any:
        def encode(texts: Tensor) -> tuple[Tensor, Tensor]:
            parts = self._parts(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"))
            ids = self._added_ids(parts.values)
            own = tf.RaggedTensor.from_row_lengths(ids[ids >= 0], tf.cast(ids >= 0, tf.int64))
            plain = self.encode_plain(tf.where(ids < 0, parts.values, ""))
            found = parts.with_values(tf.concat([own, plain], 1)).merge_dims(1, 2)
            return found.values, found.row_splits

        return traced(encode, tf.TensorSpec([None], tf.string))

    def _parts(self, texts: Tensor) -> Tensor:
        """Cuts around each added token."""

        def any_of(flag: str = "content") -> str:
            chosen = sorted(
                (x for x in self._added if x.get(flag)), key=lambda x: -len(x["content"])
            )
            return "|".join(f"(?{'i' * x.get('any_case', 0)}:{_literal(x)})" for x in chosen)

        for side, form in (("lstrip", f"[{SPACES}]+(%s)"), ("rstrip", f"(%s)[{SPACES}]+")):
            if any_of(side):
                texts = tf.strings.regex_replace(texts, form % any_of(side), r"\1")
        if self._added:
            texts = tf.strings.regex_replace(texts, any_of(), CUT + rb"\0" + CUT)
        return tf.strings.split(texts, CUT)

    def _added_ids(self, parts: Tensor) -> Tensor:
        ids = tf.fill(tf.shape(parts), -1)
        if exact := {x["content"]: x["id"] for x in self._added}:
            ids = tf.cast(self.mapping("added", exact, -1).lookup(parts), tf.int32)
        if loose := {x["content"].lower(): x["id"] for x in self._added if x.get("any_case")}:
            found = self.mapping("any case", loose, -1).lookup(tf.strings.lower(parts, "utf-8"))
            ids = tf.where(ids < 0, tf.cast(found, tf.int32), ids)
        return ids

    def framed(self, texts: Tensor, pairs: bool, limit: int) -> Framed:
        """Cuts the ends of texts [B] to `limit` ids. Of a pair, the longer side loses first."""
        count, (before, between, after) = tf.size(texts), self._frame
        room = limit - len(before) - len(between) * pairs - len(after)
        if pairs:
            texts = tf.strings.split(texts, f" {PAIR_MARK} ", 1).to_tensor(shape=[None, 2])
        ids = self.encode(tf.reshape(texts, [-1]))
        sizes = tf.reshape(tf.cast(ids.row_lengths(), tf.int32), [count, 1 + pairs])
        kept = tf.minimum(sizes, room)
        if pairs:
            longer = tf.stack([sizes[:, 0] > sizes[:, 1], sizes[:, 0] <= sizes[:, 1]], 1)
            half = (room + tf.cast(longer, tf.int32)) // 2
            kept = tf.minimum(sizes, tf.maximum(half, room - sizes[:, ::-1]))
        starts = tf.reshape(tf.cast(ids.row_starts(), tf.int32), tf.shape(sizes))
        sides = [_spans(ids.values, starts[:, n], kept[:, n]) for n in range(1 + pairs)]
        first, middle, last = (_repeated(x, count) for x in self._frame)
        joined = tf.concat([first, sides[0], *([middle, sides[1]] if pairs else []), last], 1)
        return Framed(joined, kept[:, 0] + len([*before, *between]), tf.reduce_sum(sizes - kept, 1))

    def windows(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """Maps ragged words [B, (W)] to ids [B, (T)], and the place of each word's first piece.

        A row holds framed windows side by side, each `max_length` long but the last. They share
        a quarter of their pieces, and a word is read in the one in which it lies further inside.
        """
        before, _, after = self._frame
        room = self.max_length - len([*before, *after])
        stride = room - room // 4
        split = self.encode(self.as_words(words.values))[:, :MAX_WORD_PIECES]
        lacking = tf.cast(split.row_lengths() == 0, tf.int64)
        filler = tf.fill([tf.reduce_sum(lacking)], self.unknown_id or 0)
        split = tf.concat([split, tf.RaggedTensor.from_row_lengths(filler, lacking)], 1)
        pieces = words.with_values(split).merge_dims(1, 2)
        starts, ends = pieces.row_starts(), pieces.row_limits()
        counts = 1 + tf.maximum(-((starts + room - ends) // stride), 0)
        numbers = tf.ragged.range(counts)
        rows = numbers.value_rowids()
        first = tf.gather(starts, rows) + numbers.values * stride
        inner = _spans(pieces.values, first, tf.minimum(tf.gather(ends, rows) - first, room))
        framed = tf.concat(
            [_repeated(before, tf.size(rows)), inner, _repeated(after, tf.size(rows))], 1
        )
        rows = words.value_rowids()
        offsets = split.row_starts() - tf.gather(starts, rows)
        window = tf.clip_by_value((offsets - room // 8) // stride, 0, tf.gather(counts, rows) - 1)
        places = window * (self.max_length - stride) + len(before) + offsets
        ids = numbers.with_values(framed).merge_dims(1, 2)
        return ids, words.with_values(tf.cast(places, tf.int32))

    def sentence_inputs(self, tokens: Tensor, lengths: Tensor) -> tuple[Any, Any]:
        """As that of WordVocabulary, with the `windows` as "data" and "positions"."""
        ids, places = self.windows(tf.RaggedTensor.from_tensor(tokens, tf.cast(lengths, tf.int64)))
        places = tf.ensure_shape(places.to_tensor(shape=tf.shape(tokens, tf.int64)), [None, None])
        values = {"data": ids.to_tensor(), "positions": places, "bytes": spelled(tokens)}
        return values, dict.fromkeys(values, lengths) | {
            "data": tf.cast(ids.row_lengths(), tf.int32)
        }


def by_distinct(split: Any, words: Tensor) -> Tensor:
    """Maps ragged words [B, (W)] to [B, (T)]. `split` maps [N] to [N, (L)], and sees each once."""
    distinct, places = tf.unique(words.values)
    return words.with_values(tf.gather(split(distinct), places)).merge_dims(1, 2)


def _spans(values: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    return tf.gather(values, tf.ragged.range(starts, starts + sizes))


def _repeated(ids: Sequence[int], count: Tensor) -> Tensor:
    values, sizes = tf.tile(np.array(ids, np.int32), [count]), tf.fill([count], np.int64(len(ids)))
    return tf.RaggedTensor.from_row_lengths(values, sizes, validate=False)


def _literal(token: Mapping[str, Any]) -> str:
    return "".join(rf"\x{{{ord(letter):X}}}" for letter in token["content"])
