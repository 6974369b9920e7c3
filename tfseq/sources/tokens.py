"""Sentences of tokens, each as a word of the vocabulary and as its bytes."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.counting import SequenceWriter, WordCounter, words_of
from tfseq.data.dataset import Batching
from tfseq.formats.text import Encoding
from tfseq.sources.base import Source, Vocabularies
from tfseq.structs import Field
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.bytes import ByteVocabulary
from tfseq.vocab.spelling import SPELLING, encode_tokens
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_BLOCK = 1 << 16  # Tokens, or distinct words, that are encoded at a time.


def write_sentences(
    sentences: Iterable[tuple[list[bytes], list[bytes]]], writer: Writer
) -> dict[str, Any]:
    """Stores (words, labels) as numbers, and returns the labels with their counts."""
    words, labels, stored = WordCounter(), WordCounter(), SequenceWriter(writer)
    block, size = list[tuple[list[bytes], list[bytes]]](), 0

    def flush() -> None:
        ids = words.add_words([word for pair in block for word in pair[0]])
        stored.append(ids, np.array([len(pair[0]) for pair in block], np.int64))
        writer.append("labels", labels.add_words([label for pair in block for label in pair[1]]))
        block.clear()

    for pair in sentences:
        if pair[0]:
            block.append(pair)
        if (size := size + len(pair[0])) > _BLOCK:
            size = 0
            flush()
    flush()
    words.write(writer)
    names, counts = labels.tally()
    writer.append("names", np.frombuffer(b"\n".join(names), np.uint8))  # For the digest.
    return {"labels": dict(zip(map(bytes.decode, names), counts.tolist(), strict=True))}


class Tokens:
    """What `write_sentences` stored, in a vocabulary's ids. All of it is mapped from the cache."""

    def __init__(self, entry: Entry, vocabulary: Vocabulary, cache: Cache) -> None:
        def encode(writer: Writer) -> dict[str, Any]:
            words, outside = itertools.chain([b""], words_of(entry)), 0  # Number 0 is padding.
            counts = np.concatenate([[0], entry.arrays["counts"]])
            for first in range(0, len(counts), _BLOCK):
                block = tf.constant(list(itertools.islice(words, _BLOCK)))
                found = {key: x.numpy() for key, x in encode_tokens(vocabulary, block).items()}
                writer.append("data", found["data"])
                writer.append("bytes", found["bytes"].astype(np.uint8))
                is_unknown = found["data"] == vocabulary.unknown_id
                outside += int(counts[first : first + _BLOCK][is_unknown].sum())
            return {"outside": outside}

        known = cache.get([], ["tokens", entry.digest, vocabulary.digest()], encode)
        self._ids, self._bytes = known.arrays["data"], known.arrays["bytes"].reshape(-1, SPELLING)
        self._numbers = Sequences(entry.arrays["ids"], entry.arrays["starts"])
        self.starts, size = entry.arrays["starts"], len(entry.arrays["ids"])
        self.description = f"{size:,} tokens; unknown-word rate {known.facts['outside'] / size:.2%}"

    def lengths(self) -> np.ndarray:
        return np.diff(self.starts)

    def padded(self, chosen: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns "data" [B, T] and "bytes" [B, T, SPELLING] of some sentences, and lengths."""
        numbers, lengths = self._numbers.padded(chosen)
        ids = np.where(numbers > 0, self._ids[numbers], 0)
        return {"data": ids, "bytes": self._bytes[numbers].astype(np.int32)}, lengths


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenSource(Source):
    """Gives each token as a word in "data", and as its spelling in "bytes".

    Attributes:
        path: A file, folder or glob.
        encoding: Of files without a byte-order mark.
        lowercase: Looks words up in lower case; their bytes keep it. In the training data only.
        vocabulary: The options of WordLimits, in the training data only.
    """

    units = {"data": ("word",)}
    path_options = ("path", "vocabulary.file")
    training_options = ("lowercase", "vocabulary")

    path: str
    encoding: Encoding = "utf-8"
    lowercase: bool | None = None
    vocabulary: dict[str, Any] | None = None

    def fields(self) -> dict[str, Field]:
        return {"data": Field("int32", "data"), "bytes": Field("int32", "data", (None,))}

    def check(self, batching: Batching, carries_state: bool) -> None:
        super().check(batching, carries_state)
        WordLimits.from_options(self.vocabulary)

    def entry(self, cache: Cache) -> Entry:
        """Returns what `write_sentences` stored of the files."""
        raise NotImplementedError

    def vocabularies(self, cache: Cache, given: Mapping[str, Vocabulary]) -> Vocabularies:
        return {"data": given.get("data") or self._own_words(cache), "bytes": ByteVocabulary()}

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
