"""Encodes text for a language model, in plain Python."""

import dataclasses
from collections.abc import Sequence

from tfseq.preprocess.plain.base import PlainEncoded, PlainPreprocessor


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainRunningText(PlainPreprocessor):
    window: int | None

    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        return PlainEncoded({"data": self.vocabularies["data"].encode(texts)}, {})
