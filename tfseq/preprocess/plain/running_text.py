"""Encodes text for a language model, in plain Python."""

import dataclasses
from collections.abc import Sequence

from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.context import Context, context_of
from tfseq.preprocess.plain.base import PlainEncoded, PlainPreprocessor


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainRunningText(PlainPreprocessor):
    window: int | None
    framed: bool
    chat: ChatFormat

    @property
    def context(self) -> Context:
        return context_of(self.vocabularies["data"].start_id, self.window, self.framed)

    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        return PlainEncoded({"data": self.vocabularies["data"].encode(texts)}, {})
