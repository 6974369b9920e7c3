"""What tagged and masked text share: a word vocabulary over tokens that are cached once."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.data.base import Batching, Source
from tfseq.data.buckets import check_buckets
from tfseq.data.byte_vocab import ByteVocabulary
from tfseq.data.cache import Cache, Entry
from tfseq.data.text import Encoding
from tfseq.data.tokenizer import Tokenizer
from tfseq.data.vocab import Vocabulary
from tfseq.data.word_count import words_of
from tfseq.data.word_vocab import WordLimits, WordVocabulary


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenSource(Source):
    """Gives each token as a word in "data", and as its spelling in "bytes".

    Attributes:
        path: A file, folder or glob.
        encoding: Of files without a byte-order mark.
        lowercase: Looks words up in lower case; their bytes keep it. In the training data only.
        vocabulary: The options of WordLimits, in the training data only.
    """

    spelled_keys: ClassVar[tuple[str, ...]] = ("bytes",)
    path_options: ClassVar[tuple[str, ...]] = ("path", "vocabulary.file")

    path: str
    encoding: Encoding = "utf-8"
    lowercase: bool | None = None
    vocabulary: dict[str, Any] | None = None

    def check(self, batching: Batching, carries_state: bool) -> None:
        check_buckets(batching, carries_state)
        self.refuse_outside_training(batching, "lowercase", "vocabulary")
        WordLimits.from_options(self.vocabulary)

    def entry(self, cache: Cache) -> Entry:
        """Returns what `write_sentences` stored of the files."""
        raise NotImplementedError

    def vocabularies(self, cache: Cache, given: Mapping[str, Vocabulary]) -> dict[str, Vocabulary]:
        words = given.get("data")
        words = words if isinstance(words, WordVocabulary) else self._own_words(cache)
        return {"data": words, "bytes": ByteVocabulary()}

    def _own_words(self, cache: Cache) -> WordVocabulary:
        entry, limits = self.entry(cache), WordLimits.from_options(self.vocabulary)
        tokenizer = Tokenizer("whitespace", bool(self.lowercase))

        def count() -> tuple[list[bytes], np.ndarray]:
            folded = tokenizer.folded(tf.constant(words_of(entry))).numpy()
            totals = collections.Counter[bytes]()
            for word, number in zip(folded, entry.arrays["counts"].tolist(), strict=True):
                totals[word] += number
            return list(totals), np.array(list(totals.values()))

        def build() -> WordVocabulary:
            return WordVocabulary.build(limits, count, self.encoding, tokenizer)

        if limits.file:
            return build()
        recipe = ["token vocabulary", entry.digest, repr(limits), repr(tokenizer)]
        return WordVocabulary(**cache.get([], recipe, lambda _: build().arguments()).facts)
