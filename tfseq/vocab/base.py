"""Vocabularies map between raw text and ids, in the graph, so that exports can do it too."""

import hashlib
import json
from typing import Any, ClassVar

import tensorflow as tf

from tfseq.registry import Registry
from tfseq.structs import Tensor

VOCABULARIES: Registry["Vocabulary"] = Registry("vocabulary", "tfseq.vocab")


class Vocabulary:
    """An ordered set of symbols. A run stores it as JSON.

    Attributes:
        kind: The registered name.
        symbols: The bytes that each id stands for.
    """

    kind: ClassVar[str]
    symbols: list[bytes]

    def __len__(self) -> int:
        return len(self.symbols)

    def arguments(self) -> dict[str, Any]:
        """Returns the constructor's arguments as JSON data."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.arguments()}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Vocabulary":
        arguments = dict(data)
        return VOCABULARIES.get(arguments.pop("kind"), "vocabulary")(**arguments)

    def digest(self) -> str:
        """Returns a hash that differs if any id means something else."""
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()[:16]

    def resources(self) -> list[Any]:
        """Returns the lookup tables that it uses in a graph, which an export must hold."""
        return []


class TextVocabulary(Vocabulary):
    """A vocabulary of running text.

    Attributes:
        unit: What one symbol is called.
        start_id: The context of a text's first symbol.
        end_id: The symbol that ends every text, if there is one.
    """

    unit: str
    start_id: int
    end_id: int | None

    def encode(self, texts: Tensor) -> Tensor:
        """Maps strings [B] to ragged int32 ids [B, (T)]; -1 marks a symbol that has no id."""
        raise NotImplementedError

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        """Returns strings [B]: each prompt, continued by its ragged ids [B, (T)]."""
        raise NotImplementedError


def lookup_table(symbols: list[bytes], default: int) -> Any:
    """Returns a table from symbol to id, made outside any graph so that all can share it."""
    with tf.init_scope():
        pairs = tf.lookup.KeyValueTensorInitializer(symbols, tf.range(len(symbols)))
        return tf.lookup.StaticHashTable(pairs, default)
