"""A vocabulary of hashed n-grams, which turns a text into a weighted bag of ids."""

import base64
import dataclasses
import functools
from typing import Annotated, Any, Literal

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Positive, Range, Size, from_options
from tfseq.core.structs import Pair, Tensor
from tfseq.vocab.base import VOCABULARIES, Vocabulary, lookup_table
from tfseq.vocab.ngram_hashes import counted_ngrams, joined_keys, sides, split_keys
from tfseq.vocab.plain.ngram_hashes import Bag
from tfseq.vocab.plain.ngrams import (
    COSINE_SCALE,
    IDS_PER_NGRAM,
    IN_BOTH,
    IN_FIRST,
    IN_SECOND,
    NUM_COSINES,
    PlainNgrams,
)

Lengths = list[Annotated[int, Range(1, 17)]]


@dataclasses.dataclass(frozen=True)
class NgramOptions:
    """The `ngrams` option of a source."""

    words: Lengths = dataclasses.field(default_factory=lambda: [1, 2, 3])
    characters: Lengths = dataclasses.field(default_factory=lambda: [2, 3, 4, 5])
    weighting: Literal["tfidf", "equal"] = "tfidf"
    min_count: Positive = 1  # N-grams that fewer texts have are left out.
    max_size: Size | None = None  # The rarest are left out.

    @classmethod
    def of(cls, setting: bool | dict[str, Any]) -> "NgramOptions | None":
        """Checks `train.ngrams`, and returns None if it is False."""
        options = from_options(cls, setting, "train.ngrams")
        if options and not options.words and not options.characters:
            raise ConfigError("train.ngrams", "has no `words` and no `characters`; list a length")
        return options


@VOCABULARIES.register("ngrams")
class NgramVocabulary(Vocabulary):
    """Numbers the hashes that the training data has.

    An n-gram that occurs c times in a text, and in d of n training texts, has the value
    (1 + ln c) (1 + ln((1 + n) / (1 + d))), whose second factor is its idf. The values of a text's
    word n-grams are scaled to a norm of 1, as are those of its character n-grams. Only then are
    those without an id left out, so that an unfamiliar text gets a less confident answer.

    For pairs, an n-gram has three ids: in the first text only, in the second only, and in both.
    The last two ids hold the cosine of the two texts, by words and by characters.

    Args:
        options: The fields of NgramOptions.
        pairs: Whether each example is a pair of texts.
        texts: The number of training texts.
        hashes: The hash of each n-gram, packed as text.
        counts: The number of training texts that have each n-gram, packed as text.
    """

    kind = "ngrams"
    plain_class = PlainNgrams
    unit = "n-gram"
    follows_data = True
    symbols = []

    def __init__(
        self, options: dict[str, Any], pairs: bool, texts: int, hashes: str, counts: str
    ) -> None:
        self._arguments = {
            "options": options,
            "pairs": pairs,
            "texts": texts,
            "hashes": hashes,
            "counts": counts,
        }
        self.options = NgramOptions(**options)
        self.pairs = pairs
        self._num_texts = texts
        self._hashes = _unpacked(hashes)
        self._counts = _unpacked(counts)
        # The idf of id i stands at i + 1. The first is for an n-gram that no training text has.
        padded_counts = np.pad(self._counts, (1, 0))
        self._idf = 1 + np.log((1 + texts) / (1 + padded_counts)).astype(np.float32)

    @classmethod
    def build(
        cls, options: NgramOptions, pairs: bool, texts: int, counted: Pair, max_ids: int
    ) -> "NgramVocabulary":
        """Keeps the commonest of the `counted` hashes, which come with their counts.

        `max_ids` limits the size, unless the options have a `max_size`.
        """
        hashes, counts = counted
        if options.max_size:
            max_ngrams = options.max_size
        elif pairs:
            max_ngrams = max_ids // IDS_PER_NGRAM
        else:
            max_ngrams = max_ids
        num_frequent = np.sum(counts >= options.min_count)
        kept = np.argsort(-counts, kind="stable")[: min(max_ngrams, num_frequent)]
        if not len(kept):
            problem = f"{options.min_count} leaves none; lower it"
            raise ConfigError("train.ngrams.min_count", problem)
        return cls(vars(options), pairs, texts, _packed(hashes[kept]), _packed(counts[kept]))

    def __len__(self) -> int:
        if self.pairs:
            return IDS_PER_NGRAM * len(self._hashes) + NUM_COSINES
        return len(self._hashes)

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def plain_tables(self) -> dict[str, Any]:
        order = np.argsort(self._hashes).astype(np.int32)
        return super().plain_tables() | {
            "words": self.options.words,
            "characters": self.options.characters,
            "weighting": self.options.weighting,
            "pairs": self.pairs,
            "hashes": self._hashes[order],
            "numbers": order,
            "idf": self._idf,
        }

    def shown(self, values: np.ndarray) -> str:
        return f"{len(values):,} n-grams"

    def extended(self, new: "NgramVocabulary") -> "NgramVocabulary":
        """Appends the n-grams that it lacks. Those that it has keep their ids and their idf."""
        if new.pairs != self.pairs:
            return new
        is_added = ~np.isin(new._hashes, self._hashes)
        if not is_added.any() and new.options == self.options:
            return self
        # The new counts are scaled to this vocabulary's number of texts.
        added_counts = np.ceil(new._counts[is_added] * (self._num_texts / new._num_texts))
        hashes = _packed(np.concatenate([self._hashes, new._hashes[is_added]]))
        counts = _packed(np.concatenate([self._counts, added_counts]))
        return NgramVocabulary(vars(new.options), self.pairs, self._num_texts, hashes, counts)

    def ids_in(self, old: Vocabulary) -> np.ndarray:
        if not isinstance(old, NgramVocabulary) or old.pairs != self.pairs:
            return np.full(len(self), -1)
        ids = np.full(len(self._hashes), -1)
        _, new_ids, old_ids = np.intersect1d(self._hashes, old._hashes, return_indices=True)
        ids[new_ids] = old_ids
        if not self.pairs:
            return ids
        pair_ids = IDS_PER_NGRAM * ids[:, None] + np.arange(IDS_PER_NGRAM)
        pair_ids[ids < 0] = -1
        cosine_ids = np.arange(len(old) - NUM_COSINES, len(old))
        return np.concatenate([pair_ids.ravel(), cosine_ids])

    @functools.cached_property
    def table(self) -> Any:
        """The lookup table from a hash to the number of its n-gram, or to -1."""
        numbers = np.arange(len(self._hashes), dtype=np.int32)
        return lookup_table(self._hashes.astype(np.int64), numbers, -1)

    def features(self, texts: Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Maps strings [B] to ragged int32 ids and float32 values, [B, (N)]."""
        batch_size = tf.size(texts, tf.int64)
        all_ids = []
        all_values = []

        def add(rows: Tensor, ids: Tensor, values: Tensor) -> None:
            ragged = tf.RaggedTensor.from_value_rowids(ids, rows, batch_size, validate=False)
            all_ids.append(ragged)
            all_values.append(ragged.with_values(values))

        if self.pairs:
            texts = sides(texts)
        bags = counted_ngrams(texts, self.options.words, self.options.characters)
        for number, bag in enumerate(bags):
            ids = self.table.lookup(bag.hashes)
            bag = self._weighted(bag, ids)
            if self.pairs:
                bag, ids, cosines = self._compared(bag, batch_size)
                cosine_ids = tf.fill([batch_size], len(self) - NUM_COSINES + number)
                add(tf.range(batch_size), cosine_ids, COSINE_SCALE * cosines)
            known = tf.where(ids >= 0)[:, 0]
            add(tf.gather(bag.rows, known), tf.gather(ids, known), tf.gather(bag.values, known))
        return tf.concat(all_ids, axis=1), tf.concat(all_values, axis=1)

    def _weighted(self, bag: Bag, ids: Tensor) -> Bag:
        """Turns the counts into weights, whose norm is 1 in each text."""
        if self.options.weighting == "tfidf":
            weights = (1 + tf.math.log(bag.values)) * tf.gather(self._idf, ids + 1)
        else:
            weights = tf.ones_like(bag.values)
        norms = tf.sqrt(tf.math.segment_sum(tf.square(weights), bag.rows))
        return bag._replace(values=weights / tf.gather(norms, bag.rows))

    def _compared(self, bag: Bag, batch_size: Tensor) -> tuple[Bag, Tensor, Tensor]:
        """Joins rows 2 b and 2 b + 1, which are the two texts of pair b.

        Returns the joined bag, its ids, and the cosine of each pair, [B]. An id is negative if its
        n-gram is unknown. An n-gram in both texts gets the geometric mean of its two weights.
        """
        keys, indices = tf.unique(joined_keys(bag.rows // 2, bag.hashes))
        rows, hashes = split_keys(keys)
        weights_by_side = bag.values[:, None] * tf.one_hot(bag.rows % 2, 2)
        weights_by_side = tf.math.unsorted_segment_sum(weights_by_side, indices, tf.size(keys))
        first, second = tf.unstack(weights_by_side, num=2, axis=1)
        products = first * second

        in_both = products > 0
        occurrence = tf.where(in_both, IN_BOTH, tf.where(second > 0, IN_SECOND, IN_FIRST))
        ids = IDS_PER_NGRAM * self.table.lookup(hashes) + occurrence
        values = tf.where(in_both, tf.sqrt(products), first + second)
        cosines = tf.math.unsorted_segment_sum(products, rows, batch_size)
        return Bag(rows, hashes, values), ids, cosines


def _packed(numbers: np.ndarray) -> str:
    """Returns integers as Base64. A JSON list of millions would be large and slow to read."""
    return base64.b64encode(numbers.astype("<i4").tobytes()).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<i4")
