"""Encodes text for a language model, as bytes, words or pieces."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfseq.core.structs import Tensor
from tfseq.preprocess.base import PREPROCESSORS, Encoded, Preprocessor
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.context import Context, context_of
from tfseq.preprocess.plain.running_text import PlainRunningText


@PREPROCESSORS.register("running_text")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class RunningText(Preprocessor):
    """Gives a text's symbols as "data". The id -1 marks one that the vocabulary lacks.

    Attributes:
        window: The most ids that a pretrained model takes at a time. It is None for other models.
        framed: Whether that model's tokenizer puts the start symbol before every text.
        chat: How the model is asked, and how it ends its answers.
    """

    kind = "running_text"
    plain_class = PlainRunningText
    default_for = ("language_model",)

    window: int | None = None
    framed: bool = False
    chat: ChatFormat = dataclasses.field(default_factory=ChatFormat)

    @property
    def max_length(self) -> int | None:
        return self.window

    @property
    def context(self) -> Context:
        return context_of(self.vocabularies["data"].start_id, self.window, self.framed)

    def __call__(self, texts: Tensor) -> Encoded:
        return Encoded({"data": self.vocabularies["data"].encode(texts)}, {})

    def encode_words(self, words: Tensor) -> dict[str, Tensor]:
        """Looks up symbols that are already split: the words of a corpus, or single bytes."""
        return {"data": self.vocabularies["data"].table.lookup(words)}

    def encode_long(self, text: np.ndarray) -> Iterator[np.ndarray]:
        """Yields in parts the pieces that a call would give for a whole corpus, uint8 [N]."""
        pieces: Any = self.vocabularies["data"]
        return pieces.encode_long(text)
