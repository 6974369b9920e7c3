"""The base class of the preprocessors in plain Python."""

import dataclasses
from collections.abc import Iterable, Sequence, Sized
from typing import NamedTuple

import numpy as np

from tfseq.preprocess.input_format import InputFormat
from tfseq.vocab.plain.base import PlainVocabulary
from tfseq.vocab.plain.unicode import Unicode


class PlainEncoded(NamedTuple):
    """B examples as the network reads them, before any padding.

    Attributes:
        sequences: For each data key of the input, an array [T, ...] for each example.
        notes: Facts [B] that go to the user with each answer, such as how many pieces were "cut".
    """

    sequences: dict[str, list[np.ndarray]]
    notes: dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainPreprocessor:
    """Has the methods of a `Preprocessor` that prediction needs. Lists stand for its batch axes.

    Its fields are `vocabularies`, `unicode`, and what the preprocessor's `plain_config` gave.
    """

    vocabularies: dict[str, PlainVocabulary]
    unicode: Unicode
    kind: str
    input_format: InputFormat
    max_length: int | None

    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        """Encodes raw strings."""
        raise NotImplementedError(f"the preprocessor {self.kind!r} does not read text")

    def encode_field(self, key: str, values: np.ndarray) -> np.ndarray:
        """Looks up the strings of one data key, or scales its numbers. Others pass unchanged."""
        if key not in self.vocabularies:
            return values
        return self.vocabularies[key].encode_tokens(values)

    def costs(self, encoded: PlainEncoded) -> np.ndarray:
        """Returns roughly how many steps [B] each example takes, to group those of equal size."""
        return row_lengths(encoded.sequences["data"])


def int_rows(rows: Iterable[Sequence[int]]) -> list[np.ndarray]:
    return [np.array(row, np.int32) for row in rows]


def row_lengths(rows: Iterable[Sized]) -> np.ndarray:
    return np.fromiter(map(len, rows), np.int64)
