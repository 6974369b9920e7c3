"""Keeps the examples of a user's source in the cache, with one array for each field.

A field of ids without `classes` is given as strings, and is called a string field here. Its
strings are numbered from 1 as they appear, so the cache does not depend on any vocabulary.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfseq.core.errors import DataError
from tfseq.core.structs import Field
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import WordCounter
from tfseq.data.fingerprints import combine, fingerprint_arrays, fingerprint_sentences
from tfseq.data.holdout import Labels
from tfseq.formats.examples import Example
from tfseq.sources.split import Part


def string_keys(fields: Mapping[str, Field]) -> list[str]:
    """Returns the keys of the string fields."""
    return [key for key, field in fields.items() if field.is_ids and not field.classes]


def write_examples(
    examples: Iterable[Example], fields: Mapping[str, Field], place: str, writer: Writer
) -> dict[str, Any]:
    """Stores the n-th field as "n" and "n starts". Returns how often each string occurs, by key."""
    counters = {key: WordCounter() for key in string_keys(fields)}
    num_steps: dict[str, int] = {}
    for example in examples:
        for number, (key, values) in enumerate(example.items()):
            if key not in num_steps:
                num_steps[key] = 0
                writer.append(f"{number} starts", np.zeros(1, np.int64))
            num_steps[key] += len(values)
            writer.append(f"{number} starts", np.array([num_steps[key]]))
            if key in counters:
                values = counters[key].add_words(values)
            writer.append(str(number), values)
    if not num_steps:
        raise DataError(place, "has no examples; check its options")

    string_counts = {}
    for key, counter in counters.items():
        strings, counts = counter.tally()
        string_counts[key] = dict(zip(map(bytes.decode, strings), counts.tolist(), strict=True))
    # The digest covers only arrays, so the strings are stored as one too.
    writer.append("names", np.frombuffer(repr(string_counts).encode(), np.uint8))
    return string_counts


@dataclasses.dataclass(frozen=True)
class ExampleCorpus:
    """The N examples that `write_examples` has stored in `entry`."""

    entry: Entry
    fields: dict[str, Field]
    cache: Cache

    @property
    def num_examples(self) -> int:
        return len(self.entry.arrays["0 starts"]) - 1

    def sequences(self, key: str) -> Sequences:
        """Returns one field. Without a time axis, each of its sequences has one step."""
        number = list(self.fields).index(key)
        step_shape = [size for size in self.fields[key].shape if size]
        values = self.entry.arrays[str(number)].reshape(-1, *step_shape)
        return Sequences(values, self.entry.arrays[f"{number} starts"])

    def lengths(self) -> np.ndarray:
        """Returns the length [N] of each example's longest field."""
        return np.max([np.diff(self.sequences(key).starts) for key in self.fields], axis=0)

    def string_counts(self, key: str, part: Part | None = None) -> dict[str, int]:
        """Returns all strings of a field in order, with their counts in `part` or in the whole."""
        corpus_counts = self.entry.facts[key]
        if part is None or not part.suffix:  # Only the whole corpus has no suffix.
            return corpus_counts
        sequences = self.sequences(key)
        counts = part.count(sequences.values, sequences.starts, len(corpus_counts))
        return dict(zip(corpus_counts, counts.tolist(), strict=True))

    def labels(self) -> Labels | None:
        """Returns the ids of "classes" in each example, which a split must keep in training."""
        if "classes" not in self.fields or not self.fields["classes"].is_ids:
            return None
        classes = self.sequences("classes")
        return Labels.of_sequences(classes.values, classes.starts, np.bincount(classes.values))

    def fingerprints(self) -> np.ndarray:
        """Returns a uint64 [N] that examples with the same inputs share."""

        def write(writer: Writer) -> dict[str, Any]:
            by_field = map(self._field_fingerprints, self._input_keys())
            writer.append("fingerprints", combine(by_field))
            return {}

        recipe = ["example fingerprints", self.entry.digest, repr(self.fields)]
        return self.cache.get([], recipe, write).arrays["fingerprints"]

    def _input_keys(self) -> list[str]:
        """Returns the keys of the inputs, guessed by name, as a source cannot see the network."""
        if "classes" not in self.fields and "data" in self.fields:
            return ["data"]  # Any other key may be the target.
        weight_keys = {field.weights for field in self.fields.values()}
        input_keys = self.fields.keys() - weight_keys - {"classes"}
        return sorted(input_keys or self.fields)

    def _field_fingerprints(self, key: str) -> np.ndarray:
        sequences = self.sequences(key)
        if key in string_keys(self.fields):
            words = [word.encode() for word in self.string_counts(key)]
            return fingerprint_sentences(words, sequences.values, sequences.starts).fingerprints
        spans = itertools.pairwise(sequences.starts)
        return fingerprint_arrays(sequences.values[start:end] for start, end in spans)
