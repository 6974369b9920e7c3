"""The vocabulary of hashed n-grams, with NumPy. tfseq/vocab/ngrams.py gives the equations."""

import itertools
from collections.abc import Sequence

import numpy as np

from tfseq.formats.labelled import PAIR_MARK
from tfseq.vocab.plain.base import PlainVocabulary
from tfseq.vocab.plain.ngram_hashes import HASH_BITS, HASHES, Bag, NgramCounter, distinct_in_order
from tfseq.vocab.plain.tables import Tables
from tfseq.vocab.plain.unicode import Unicode

# For pairs, an n-gram has three ids in a row, which say where it occurs.
IDS_PER_NGRAM = 3
IN_FIRST = 0
IN_SECOND = 1
IN_BOTH = 2
NUM_COSINES = 2  # One is by words, and one by characters.
COSINE_SCALE = 3.0  # A cosine is scaled up, since it is one feature beside hundreds of n-grams.


class PlainNgrams(PlainVocabulary):
    """Its table "hashes" is sorted, and "numbers" has the number of each hash's n-gram."""

    def __init__(self, tables: Tables, unicode: Unicode) -> None:
        super().__init__(tables, unicode)
        self.pairs: bool = tables["pairs"]
        self._count = NgramCounter(tables["words"], tables["characters"], unicode)
        self._weighting = tables["weighting"]
        self._hashes = tables["hashes"]
        self._numbers = tables["numbers"]
        self._idf = tables["idf"]

    def features(self, texts: Sequence[bytes]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Returns the int32 ids [N] and the float32 values [N] of each text."""
        batch_size = len(texts)
        parts = []  # Each has rows, ids and values.
        if self.pairs:
            texts = [side for pair in texts for side in pair.partition(PAIR_MARK.encode())[::2]]
        for number, bag in enumerate(self._count(texts)):
            ids = self._numbers_of(bag.hashes)
            bag = self._weighted(bag, ids)
            if self.pairs:
                bag, ids, cosines = self._compared(bag, batch_size)
                cosine_ids = np.full(batch_size, len(self) - NUM_COSINES + number, np.int32)
                parts.append((np.arange(batch_size), cosine_ids, COSINE_SCALE * cosines))
            known = ids >= 0
            parts.append((bag.rows[known], ids[known], bag.values[known]))

        rows, ids, values = map(np.concatenate, zip(*parts, strict=True))
        if batch_size == 1:
            return [ids], [values]
        order = rows.argsort(kind="stable")
        ends = np.bincount(rows, minlength=batch_size).cumsum().tolist()
        places = [order[start:end] for start, end in itertools.pairwise([0, *ends])]
        return [ids[x] for x in places], [values[x] for x in places]

    def _numbers_of(self, hashes: np.ndarray) -> np.ndarray:
        """Returns int32 [N], with -1 for an n-gram that no training text has."""
        wanted = hashes.astype(self._hashes.dtype)  # Otherwise NumPy would convert the table.
        order = wanted.argsort()  # A search for ascending keys takes half the time.
        places = np.empty(len(wanted), np.intp)
        places[order] = self._hashes.searchsorted(wanted[order])
        numbers = self._numbers.take(places, mode="clip")
        numbers[self._hashes.take(places, mode="clip") != wanted] = -1
        return numbers

    def _weighted(self, bag: Bag, ids: np.ndarray) -> Bag:
        """Turns the counts into weights, whose norm is 1 in each text."""
        if self._weighting == "tfidf":
            weights = (1 + np.log(bag.values)) * self._idf[ids + 1]
        else:
            weights = np.ones_like(bag.values)
        norms = np.sqrt(np.bincount(bag.rows, np.square(weights))).astype(np.float32)
        return Bag(bag.rows, bag.hashes, weights / norms[bag.rows])

    def _compared(self, bag: Bag, batch_size: int) -> tuple[Bag, np.ndarray, np.ndarray]:
        """Joins rows 2 b and 2 b + 1. Returns that bag, its ids, and the cosine of each pair."""
        keys, indices = distinct_in_order(bag.rows // 2 * HASHES + bag.hashes)
        rows = keys >> HASH_BITS
        hashes = keys & (HASHES - 1)
        weights_by_side = np.zeros((2, len(keys)), np.float32)
        weights_by_side[bag.rows % 2, indices] = bag.values
        first, second = weights_by_side
        products = first * second

        in_both = products > 0
        occurrence = np.where(in_both, IN_BOTH, np.where(second > 0, IN_SECOND, IN_FIRST))
        ids = IDS_PER_NGRAM * self._numbers_of(hashes) + occurrence.astype(np.int32)
        values = np.where(in_both, np.sqrt(products), first + second)
        cosines = np.bincount(rows, products, batch_size).astype(np.float32)
        return Bag(rows, hashes, values), ids, cosines
