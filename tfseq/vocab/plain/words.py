"""The vocabulary of whole words, in plain Python."""

import numpy as np

from tfseq.vocab.plain.base import Ids, PlainVocabulary

AROUND_LINE_END = " ?\n ?"


class PlainWords(PlainVocabulary):
    def ids_of(self, text: bytes) -> list[int]:
        return self.look_up(self.tokenizer.spaced(text).split())

    def encode_tokens(self, tokens: np.ndarray) -> np.ndarray:
        ids = self.look_up(map(self.tokenizer.folded, tokens.flat))
        return np.array(ids, np.int32).reshape(tokens.shape)

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        written = [b"\n" if number == self.end_id else self.symbols[number] for number in ids]
        text = b" ".join([*prompt.split(), *written])
        return self.unicode.patterns.replace(text, AROUND_LINE_END, "\n")
