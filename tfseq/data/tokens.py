"""Sentences of tokens, each as a word of the vocabulary and as its bytes."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.word_count import SequenceWriter, WordCounter, words_of
from tfseq.data.word_vocab import WordVocabulary
from tfseq.structs import Tensor

SPELLING = 24  # Of a longer token, the first and the last half of this many bytes are kept.

_BLOCK = 1 << 16  # Tokens, or distinct words, that are encoded at a time.


def encode_tokens(vocabulary: WordVocabulary, tokens: Tensor) -> dict[str, Tensor]:
    """Maps strings [...] to int32 "data" [...] and "bytes" [..., SPELLING], padded with zeros."""
    half, sizes = SPELLING // 2, tf.strings.length(tokens)
    tail = tf.maximum(tf.minimum(sizes, half), sizes - half)
    ends = tf.strings.substr(tokens, 0, half) + tf.strings.substr(tokens, tail, sizes - tail)
    spelled = tf.io.decode_raw(ends, tf.uint8, fixed_length=SPELLING)
    spelled.set_shape([*tokens.shape, SPELLING])
    return {"data": vocabulary.encode_tokens(tokens), "bytes": tf.cast(spelled, tf.int32)}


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

    def __init__(self, entry: Entry, vocabulary: WordVocabulary, cache: Cache) -> None:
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
