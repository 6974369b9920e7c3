"""The vocabulary of bytes, in plain Python."""

from collections.abc import Iterable

import numpy as np

from tfseq.vocab.plain.base import Ids, PlainVocabulary


class PlainBytes(PlainVocabulary):
    """Its table "ids" has the id of each byte value, or -1."""

    def encode(self, texts: Iterable[bytes]) -> list[np.ndarray]:
        ids = self.tables["ids"]
        return [ids[np.frombuffer(text, np.uint8)] for text in texts]

    def ids_of(self, text: bytes) -> list[int]:
        return self.encode([text])[0].tolist()

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        return prompt + self.joined_symbols(ids)
