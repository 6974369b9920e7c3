"""Hashed n-grams of words and of characters. Training and exports run the same stock ops."""

import base64
import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Positive, Range, Size, from_options
from tfseq.core.structs import Pair, Tensor
from tfseq.formats.labelled import PAIR_MARK
from tfseq.vocab.base import VOCABULARIES, Vocabulary
from tfseq.vocab.tokenizer import Tokenizer

HASHES = 1 << 24  # Words have the even ones, and characters the odd ones.
Lengths = list[Annotated[int, Range(1, 17)]]

_SPACES = Tokenizer.of("whitespace", lowercase=True)
_WORDS = Tokenizer.of("words", lowercase=True)
_CASELESS = {"ß": "ss", "ς": "σ", "ı": "i"}  # noqa: RUF001  Their capitals lead elsewhere.
_COSINE_SCALE = 3.0  # One feature has to keep up with hundreds.


@dataclasses.dataclass(frozen=True)
class NgramOptions:
    """The `ngrams` option of a source."""

    words: Lengths = dataclasses.field(default_factory=lambda: [1, 2, 3])
    characters: Lengths = dataclasses.field(default_factory=lambda: [2, 3, 4, 5])
    weighting: Literal["tfidf", "equal"] = "tfidf"
    min_count: Positive = 1  # N-grams that fewer texts have are left out.
    max_size: Size | None = None  # The rarest are left out.

    @classmethod
    def of(cls, given: bool | dict[str, Any]) -> "NgramOptions | None":
        found = from_options(cls, given, "train.ngrams")
        if found and not found.words + found.characters:
            raise ConfigError("train.ngrams", "has no `words` and no `characters`; list a length")
        return found


class Bag(NamedTuple):
    """The distinct n-grams of some texts, ordered by text. Each part is [N]."""

    rows: Tensor
    hashes: Tensor
    values: Tensor


def counted_ngrams(texts: Tensor, words: Lengths, characters: Lengths) -> Iterator[Bag]:
    """Yields those of words and those of characters, with their counts as the values.

    Case and runs of spaces are ignored. Marks for the start and the end take part in n-grams.
    """
    texts = _SPACES.spaced(texts)
    for letter, replacement in _CASELESS.items():
        texts = tf.strings.regex_replace(texts, letter, replacement)
    texts = tf.strings.regex_replace("\x02 " + texts + " \x03", r"[\s\v]{2,}|[\t-\r]", " ")
    if words:
        tokens = tf.strings.split(_WORDS.separated(texts))
        numbers = tf.strings.to_hash_bucket_fast(tokens.values, 1 << 62)
        yield _counted(numbers, tokens.row_splits, words, 0)
    if characters:
        splits, points = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
        yield _counted(points, splits, characters, 1)


def _counted(symbols: Tensor, splits: Tensor, lengths: Lengths, parity: int) -> Bag:
    rows, size = tf.ragged.row_splits_to_segment_ids(splits), tf.size(symbols)
    left = tf.gather(splits[1:], rows) - tf.range(tf.size(rows, tf.int64))
    symbols = tf.cast(tf.pad(symbols, [[0, max(lengths)]]), tf.uint64)
    state, keys = tf.constant(1, tf.uint64), []
    for n in range(1, max(lengths) + 1):
        state = (state + symbols[n - 1 : n - 1 + size]) * tf.constant(0x9E3779B97F4A7C15, tf.uint64)
        state = tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, 32))
        if n in lengths:
            top = tf.bitwise.right_shift(state * tf.constant(0xBF58476D1CE4E5B9, tf.uint64), 41)
            key = rows * HASHES + 2 * tf.cast(top, tf.int64) + parity
            keys.append(tf.where(left >= n, key, tf.constant(-1, tf.int64)))
    # With -1 in front, the places that run past the end of their text are counted there.
    flat = tf.concat([tf.constant([-1], tf.int64), tf.reshape(tf.stack(keys, 1), [-1])], 0)
    distinct, _, counts = tf.unique_with_counts(flat)
    return Bag(*_split_keys(distinct[1:]), tf.cast(counts[1:], tf.float32))


def _split_keys(keys: Tensor) -> Pair:
    return tf.bitwise.right_shift(keys, 24), tf.bitwise.bitwise_and(keys, HASHES - 1)


def sides(pairs: Tensor) -> Tensor:
    """Turns [B] joined pairs into [2 B] texts."""
    return tf.strings.split(pairs, PAIR_MARK, 1).values


def _packed(numbers: np.ndarray) -> str:
    return base64.b64encode(numbers.astype("<i4").tobytes()).decode()


@VOCABULARIES.register("ngrams")
class NgramVocabulary(Vocabulary):
    """Numbers the hashes that the training data has. `counts` are the texts that have each.

    An n-gram that occurs c times in a text, and in d of n training texts, has the value
    (1 + ln c) (1 + ln((1 + n) / (1 + d))). The values of a text's word n-grams are scaled to a
    norm of 1, as are those of its character n-grams. Only then are those without an id left out,
    so that an unfamiliar text gets a less confident answer.

    For pairs, an n-gram has three ids: in the first text only, in the second only, and in both.
    The last two ids hold the cosine of the two texts, by words and by characters.
    """

    kind = "ngrams"
    unit = "n-gram"
    follows_data = True
    symbols = []

    def __init__(
        self, options: dict[str, Any], pairs: bool, texts: int, hashes: str, counts: str
    ) -> None:
        self._arguments: dict[str, Any] = dict(
            options=options, pairs=pairs, texts=texts, hashes=hashes, counts=counts
        )
        self.options, self.pairs = NgramOptions(**options), pairs
        self._hashes, known = (np.frombuffer(base64.b64decode(x), "<i4") for x in (hashes, counts))
        self._counts = known
        self._rarity = 1 + np.log((1 + texts) / (1 + np.pad(known, (1, 0)))).astype(np.float32)

    @classmethod
    def build(
        cls, options: NgramOptions, pairs: bool, texts: int, counted: Pair, most: int
    ) -> "NgramVocabulary":
        """Takes hashes with their counts. It has at most `most` ids, unless `max_size` is set."""
        hashes, counts = counted
        size = options.max_size or most // (3 if pairs else 1)
        kept = np.argsort(-counts, kind="stable")[: min(size, np.sum(counts >= options.min_count))]
        if not len(kept):
            raise ConfigError(
                "train.ngrams.min_count", f"{options.min_count} leaves none; lower it"
            )
        return cls(vars(options), pairs, texts, _packed(hashes[kept]), _packed(counts[kept]))

    def extended(self, new: "NgramVocabulary") -> "NgramVocabulary":
        """Appends the n-grams that it lacks. Those that it has keep their ids and their rarity."""
        if new.pairs != self.pairs:
            return new
        is_added = ~np.isin(new._hashes, self._hashes)
        if not is_added.any() and new.options == self.options:
            return self
        texts = self._arguments["texts"]
        added_counts = np.ceil(new._counts[is_added] * (texts / new._arguments["texts"]))
        hashes = np.concatenate([self._hashes, new._hashes[is_added]])
        counts = np.concatenate([self._counts, added_counts])
        options = vars(new.options)
        return NgramVocabulary(options, self.pairs, texts, _packed(hashes), _packed(counts))

    def ids_in(self, old: Vocabulary) -> np.ndarray:
        if not isinstance(old, NgramVocabulary) or old.pairs != self.pairs:
            return np.full(len(self), -1)
        ids = np.full(len(self._hashes), -1)
        _, here, there = np.intersect1d(self._hashes, old._hashes, return_indices=True)
        ids[here] = there
        if not self.pairs:
            return ids
        by_side = np.where(ids[:, None] >= 0, 3 * ids[:, None] + np.arange(3), -1)
        cosines = [len(old) - 2, len(old) - 1]
        return np.concatenate([by_side.ravel(), cosines])

    def __len__(self) -> int:
        return 3 * len(self._hashes) + 2 if self.pairs else len(self._hashes)

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def shown(self, values: np.ndarray) -> str:
        return f"{len(values):,} n-grams"

    @functools.cached_property
    def table(self) -> Any:
        with tf.init_scope():
            hashes, ids = self._hashes.astype(np.int64), tf.range(len(self._hashes))
            return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(hashes, ids), -1)

    def features(self, texts: Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Maps strings [B] to ragged int32 ids and float32 values, [B, (N)]."""
        count, parts = tf.size(texts, tf.int64), list[tuple[Tensor, ...]]()
        lengths = self.options.words, self.options.characters
        for kind, bag in enumerate(counted_ngrams(sides(texts) if self.pairs else texts, *lengths)):
            bag = self._weighted(bag, ids := self.table.lookup(bag.hashes))
            if self.pairs:
                bag, ids, cosines = self._compared(bag, count)
                own = tf.fill([count], len(self) - 2 + kind)
                parts.append((tf.range(count), own, _COSINE_SCALE * cosines))
            known = tf.where(ids >= 0)[:, 0]
            parts.append(tuple(tf.gather(x, known) for x in (bag.rows, ids, bag.values)))
        ragged = functools.partial(tf.RaggedTensor.from_value_rowids, nrows=count, validate=False)
        ids, values = (tf.concat([ragged(x[n], x[0]) for x in parts], 1) for n in (1, 2))
        return ids, values

    def _weighted(self, bag: Bag, ids: Tensor) -> Bag:
        values = tf.ones_like(bag.values)
        if self.options.weighting == "tfidf":
            values = (1 + tf.math.log(bag.values)) * tf.gather(self._rarity, ids + 1)
        norms = tf.sqrt(tf.math.segment_sum(tf.square(values), bag.rows))
        return bag._replace(values=values / tf.gather(norms, bag.rows))

    def _compared(self, bag: Bag, count: Tensor) -> tuple[Bag, Tensor, Tensor]:
        """Joins rows 2 b and 2 b + 1. Returns the result, its ids, and the cosines [B]."""
        keys, places = tf.unique(bag.rows // 2 * HASHES + bag.hashes)
        by_side = bag.values[:, None] * tf.one_hot(bag.rows % 2, 2)
        first, second = tf.unstack(
            tf.math.unsorted_segment_sum(by_side, places, tf.size(keys)), 2, 1
        )
        (rows, hashes), both = _split_keys(keys), first * second
        ids = 3 * self.table.lookup(hashes) + tf.where(both > 0, 2, tf.where(second > 0, 1, 0))
        values = tf.where(both > 0, tf.sqrt(both), first + second)
        return Bag(rows, hashes, values), ids, tf.math.unsorted_segment_sum(both, rows, count)
