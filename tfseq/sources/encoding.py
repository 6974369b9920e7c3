"""Runs a preprocessor over a whole corpus, and keeps the result in the cache.

A corpus is cached with each word as a number. So the preprocessor's `encode_words` runs once for
each distinct word, and gives a table that batches look those numbers up in. Its `encode_examples`
runs on blocks of examples. Together they give what calling the preprocessor gives.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Batch, Tensor
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import words_of
from tfseq.preprocess.base import Preprocessor
from tfseq.sources.split import Part

_WORDS_PER_BLOCK = 1 << 16


@dataclasses.dataclass(frozen=True)
class Examples:
    """The examples of a corpus, in the form that a preprocessor's `encode_examples` takes.

    The files may have to be read again for them, so both attributes are functions.

    Attributes:
        blocks: Yields all examples in order, many at a time.
        digest: Returns a hash of their content.
    """

    blocks: Callable[[], Iterator[Tensor]]
    digest: Callable[[], str]


@dataclasses.dataclass(frozen=True)
class EncodedCorpus:
    """The inputs of all N examples of a corpus, of which a data set yields one `part`.

    Attributes:
        words: The word numbers of each example.
        tables: For each data key that depends on the word alone, its values by word number.
        sequences: The values of each other data key.
        notes: What the preprocessor has noted of each example, [N] each.
        part: Which of the examples belong to the data set.
        digest: Stands for the data set's content, and for the lengths of its examples.
        unknown: How many ids of "data" are the unknown word.
        total: How many ids there are in all.
    """

    words: Sequences
    tables: dict[str, np.ndarray]
    sequences: dict[str, Sequences]
    notes: dict[str, np.ndarray]
    part: Part
    digest: str
    unknown: int
    total: int

    def lengths(self) -> np.ndarray:
        """Returns the length [N] of each example's "data", or -1 for one outside the part."""
        data = self.words if "data" in self.tables else self.sequences["data"]
        return self.part.lengths(np.diff(data.starts))

    def padded(self, chosen: np.ndarray) -> Batch:
        """Returns the inputs of the examples with the numbers `chosen`."""
        batch = Batch({}, {})
        if self.tables:
            word_numbers, lengths = self.words.padded(chosen)
            for key, table in self.tables.items():
                batch.values[key] = table[word_numbers]
                batch.lengths[key] = lengths
        for key, sequences in self.sequences.items():
            batch.values[key], batch.lengths[key] = sequences.padded(chosen)
        return batch

    @property
    def unknown_rate(self) -> float:
        return self.unknown / max(1, self.total)


def encode_corpus(
    preprocessor: Preprocessor, words: Entry, examples: Examples, part: Part, cache: Cache
) -> EncodedCorpus:
    """Encodes a corpus, or finds that in the cache.

    `words` has the examples' word numbers as "ids", and where each example begins as "starts".
    """
    word_numbers = Sequences(words.arrays["ids"], words.arrays["starts"])
    tables = word_tables(preprocessor, words, cache)

    sequences = {}
    notes = {}
    digest = words.digest
    if preprocessor.encodes_examples:
        recipe = ["encoded examples", examples.digest(), preprocessor.digest()]
        entry = cache.get([], recipe, functools.partial(_write_examples, preprocessor, examples))
        for key in entry.facts["sequences"]:
            sequences[key] = Sequences(entry.arrays[key], entry.arrays[f"{key} starts"])
        notes = {name: entry.arrays[name] for name in entry.facts["notes"]}

    if "data" in tables:  # Each word has one id.
        counts = part.word_counts(words, cache)
        # Row 0 of a table is for padding, and has no count.
        is_unknown = tables["data"][1:] == preprocessor.vocabularies["data"].unknown_id
        unknown = int(counts[is_unknown].sum())
        total = int(counts.sum())
    else:  # "data" is in the `entry` of encoded examples, as a pretrained model's pieces are.
        digest += f":{entry.digest}"  # The words alone do not fix the lengths.
        unknown = entry.facts["unknown"]
        total = len(sequences["data"].values)
    digest += part.suffix
    return EncodedCorpus(word_numbers, tables, sequences, notes, part, digest, unknown, total)


def word_tables(preprocessor: Preprocessor, words: Entry, cache: Cache) -> dict[str, np.ndarray]:
    """Returns the values [1 + W, ...] of the W distinct words, by data key.

    Row 0 is all zeros, so that padded word numbers give padded values.
    """

    def write(writer: Writer) -> dict[str, Any]:
        distinct = [b"", *words_of(words)]
        shapes = {}
        for first in range(0, len(distinct), _WORDS_PER_BLOCK):
            block = tf.constant(distinct[first : first + _WORDS_PER_BLOCK])
            for key, tensor in preprocessor.encode_words(block).items():
                values = tensor.numpy()
                if first == 0:
                    values[0] = 0
                writer.append(key, values)
                shapes[key] = values.shape[1:]
            if not shapes:  # This preprocessor encodes only whole examples.
                break
        return shapes

    entry = cache.get([], ["word tables", words.digest, preprocessor.digest()], write)
    return {key: entry.arrays[key].reshape(-1, *shape) for key, shape in entry.facts.items()}


def _write_examples(
    preprocessor: Preprocessor, examples: Examples, writer: Writer
) -> dict[str, Any]:
    """Stores each data key's values under its name, and where each example starts beside them."""
    unknown_id = preprocessor.vocabularies["data"].unknown_id
    sizes: dict[str, int] = {}
    unknown = 0
    for block in examples.blocks():
        encoded = preprocessor.encode_examples(block)
        for key, ragged in encoded.sequences.items():
            if key not in sizes:
                sizes[key] = 0
                writer.append(f"{key} starts", np.zeros(1, np.int64))
            values = ragged.values.numpy()
            writer.append(key, values)
            writer.append(f"{key} starts", sizes[key] + ragged.row_splits.numpy()[1:])
            sizes[key] += len(values)
            if key == "data":
                unknown += int(np.sum(values == unknown_id))
        for name, note in encoded.notes.items():
            writer.append(name, note.numpy())
    return {"sequences": list(sizes), "notes": list(encoded.notes), "unknown": unknown}
