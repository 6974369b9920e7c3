"""Bytes as symbols."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.structs import Tensor
from tfseq.vocab.base import VOCABULARIES, Vocabulary


@VOCABULARIES.register("bytes")
class ByteVocabulary(Vocabulary):
    """A set of byte values; a byte's id is its rank. A text starts as if after a line feed."""

    kind = "bytes"
    unit = "byte"

    def __init__(self, values: Iterable[int] = range(256)) -> None:
        self.values = sorted(map(int, values))
        self.symbols = [bytes([value]) for value in self.values]
        self.ids = np.full(256, -1, np.int32)
        self.ids[self.values] = np.arange(len(self.values))
        self.start_id = max(0, int(self.ids[ord("\n")]))

    def arguments(self) -> dict[str, Any]:
        return {"values": self.values}

    def encode(self, texts: Tensor) -> Tensor:
        values = tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8)
        ids = tf.gather(self.ids, tf.cast(values, tf.int32))
        return tf.RaggedTensor.from_row_lengths(ids, tf.strings.length(texts), validate=False)

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        return prompts + tf.strings.reduce_join(tf.gather(self.symbols, ids), axis=1)
