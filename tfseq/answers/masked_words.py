"""Answers with a text in which each hidden word is filled in."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from tfseq.core.errors import Place
from tfseq.formats.conll import check_count
from tfseq.serving.answerer import Answerer
from tfseq.serving.flags import Flags
from tfseq.serving.outputs import Answer
from tfseq.serving.text_input import TextInput


@dataclasses.dataclass(frozen=True, kw_only=True)
class _MaskedInput(TextInput):
    """Reads a text per line, and refuses one that has too many tokens."""

    tokenizer: Any  # A Tokenizer, or its plain form.
    finds_tables: bool = False
    takes_tokens: bool = True

    def checked(self, text: bytes, place: Place) -> bytes:
        text = super().checked(text, place)
        check_count(self.tokenizer.spaced_bytes(text).split(), place)
        return text


class MaskedWordsAnswerer(Answerer):
    """Asks the signature "serving_default"."""

    @functools.cached_property
    def text_input(self) -> TextInput:
        return _MaskedInput(self.preprocessor.input_format, tokenizer=self.preprocessor.tokenizer)

    def predict(self, flags: Flags, inputs: Iterable[bytes], batch_size: int) -> Iterator[Answer]:
        return self.default_outputs(inputs, batch_size)

    def line(self, flags: Flags, value: bytes, answer: Answer) -> bytes:
        return answer["filled"].encode()
