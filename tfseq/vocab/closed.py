"""Small closed sets of symbols: bytes, labels and tags."""

import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import DataError, Place, show
from tfseq.core.structs import Tensor
from tfseq.formats.unicode import label_key
from tfseq.vocab.base import VOCABULARIES, Vocabulary, byte_values
from tfseq.vocab.plain.base import PlainVocabulary
from tfseq.vocab.plain.closed import PlainBytes

# Two sets of labels belong to the same task if they share so much of the smaller one.
_SAME_TASK_SHARE = 0.5


@VOCABULARIES.register("bytes")
class ByteVocabulary(Vocabulary):
    """A set of byte values; a byte's id is its rank. A text starts as if after a line feed."""

    kind = "bytes"
    plain_class = PlainBytes
    unit = "byte"
    lossless = True

    def __init__(self, values: Iterable[int] = range(256)) -> None:
        self.values = sorted(map(int, values))
        self.symbols = [bytes([value]) for value in self.values]
        self.ids = np.full(256, -1, np.int32)  # The id of each byte value, or -1.
        self.ids[self.values] = np.arange(len(self.values))
        self.start_id = max(0, int(self.ids[ord("\n")]))  # It is 0 if the set has no line feed.

    def arguments(self) -> dict[str, Any]:
        return {"values": self.values}

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {"ids": self.ids}

    def encode(self, texts: Tensor) -> Tensor:
        ids = tf.gather(self.ids, byte_values(texts))
        return tf.RaggedTensor.from_row_lengths(ids, tf.strings.length(texts), validate=False)

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        return prompts + self.joined_symbols(ids)


@VOCABULARIES.register("labels")
class LabelVocabulary(Vocabulary):
    """A closed set of labels. Spellings that have the same `label_key` are the same label."""

    kind = "labels"
    plain_class = PlainVocabulary
    unit = "label"

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        self.symbols = [label.encode() for label in labels]

    @classmethod
    def build(
        cls, labels: Collection[str], known: Vocabulary | None, path: Place
    ) -> "LabelVocabulary":
        """Returns `known` if it has all the `labels` of the file `path`, or else those labels.

        Of the spellings that have one `label_key`, the shortest stands for all.
        """
        if isinstance(known, cls) and np.all(known.lookup(map(str.encode, labels)) >= 0):
            return known
        longest_first = sorted(sorted(labels), key=len, reverse=True)
        shortest = {label_key(label): label for label in longest_first}  # The last one stays.
        names = sorted(unicodedata.normalize("NFC", label) for label in shortest.values())
        if len(names) < 2:
            problem = f"has only the label {show(names[0])}; check `label_column`"
            raise DataError(path, problem, setting="label_column")
        return cls(names)

    def arguments(self) -> dict[str, Any]:
        return {"labels": self.labels}

    def extended(self, new: "LabelVocabulary") -> "LabelVocabulary":
        """Appends the labels that it lacks, unless `new` is for the most part another set."""
        is_known = self.lookup(new.symbols) >= 0
        if is_known.all():
            return self
        if is_known.sum() < _SAME_TASK_SHARE * min(len(self), len(new)):
            return new
        added = [label for label, known in zip(new.labels, is_known, strict=True) if not known]
        return LabelVocabulary([*self.labels, *added])

    def ids_in(self, old: Vocabulary) -> np.ndarray:
        if not isinstance(old, LabelVocabulary):
            return super().ids_in(old)
        return old.lookup(self.symbols)

    def shown(self, values: np.ndarray) -> str:
        """Takes ids, or floats that say for each label whether it applies."""
        if values.dtype.kind == "f":
            return ", ".join(self.labels[number] for number in np.flatnonzero(values))
        return super().shown(values)

    def lookup(self, tokens: Iterable[bytes]) -> np.ndarray:
        """Finds a label by its exact spelling, or else by its `label_key`."""
        by_spelling = {label: number for number, label in enumerate(self.labels)}
        by_key = {label_key(label): number for number, label in enumerate(self.labels)}
        ids = []
        for label in map(bytes.decode, tokens):
            if label in by_spelling:
                ids.append(by_spelling[label])
            else:
                ids.append(by_key.get(label_key(label), -1))
        return np.array(ids, np.int32)
