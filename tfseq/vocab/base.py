"""Vocabularies map between raw text and ids, in the graph, so that exports can do it too."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.core.internals import HashTable
from tfseq.core.registry import Registry
from tfseq.core.structs import Tensor
from tfseq.vocab.plain.base import PlainVocabulary
from tfseq.vocab.tokenizer import Tokenizer

Vocabularies = dict[str, "Vocabulary"]  # By data key. Floats and ids with `classes` have none.

VOCABULARIES: Registry["Vocabulary"] = Registry(
    "vocabulary", "tfseq.vocab", "tfseq.pretrained.tokenizers", "tfseq.returnn.datasets"
)

MAX_SHOWN = 100  # A preview of the data shows so many values of a row.


class Vocabulary:
    """An ordered set of symbols. A run stores it as JSON.

    Attributes:
        kind: The registered name.
        unit: What one symbol is called: "byte", "piece", "word", "subword", "label", and so on.
        lossless: Whether a text's symbols, joined, are exactly its bytes.
        follows_data: Whether it lists what the training data has, so other data may extend it.
        plain_class: Its form in plain Python. Each class names its own, and inherits none.
        symbols: The bytes that each id stands for, unless ids are hashes.
        tokenizer: Splits and spells the words, if its symbols are words or parts of them.
        unknown_id: Stands for every token that has no id of its own.
        start_id: The context of a text's first symbol.
        end_id: The symbol that ends every text.
        separator: What `decode` puts between the symbols of a line.
    """

    kind: ClassVar[str]
    unit: ClassVar[str]
    lossless: ClassVar[bool] = False
    follows_data: ClassVar[bool] = False
    plain_class: ClassVar[type[PlainVocabulary]]
    symbols: list[bytes]
    tokenizer = Tokenizer()
    unknown_id: int | None = None
    start_id = 0
    end_id: int | None = None
    separator = b""

    def __len__(self) -> int:
        return len(self.symbols)

    def names(self) -> list[str]:
        """Returns the symbols as text."""
        return [symbol.decode(errors="replace") for symbol in self.symbols]

    def shown(self, values: np.ndarray) -> str:
        """Returns the start of one row of a batch as text, for a preview of the data."""
        symbols = [self.symbols[number] for number in values[:MAX_SHOWN].tolist()]
        separator = b"" if self.lossless else b" "
        return separator.join(symbols).decode(errors="backslashreplace")

    def arguments(self) -> dict[str, Any]:
        """Returns the constructor's arguments as JSON data."""
        raise NotImplementedError

    def plain_tables(self) -> dict[str, Any]:
        """Returns what its `plain_class` reads: JSON data, lists of bytes and flat arrays."""
        return {
            "kind": self.kind,
            "unit": self.unit,
            "lossless": self.lossless,
            "size": len(self),
            "symbols": self.symbols,
            "tokenizer": dataclasses.asdict(self.tokenizer),
            "unknown_id": self.unknown_id,
            "start_id": self.start_id,
            "end_id": self.end_id,
            "separator": self.separator.decode(),
        }

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **self.arguments()}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Vocabulary":
        arguments = dict(data)
        cls = VOCABULARIES.get(arguments.pop("kind"), "vocabulary")
        return cls(**arguments)

    def digest(self) -> str:
        """Returns a hash that differs if any id means something else."""
        return self._digest

    @functools.cached_property
    def _digest(self) -> str:
        return json_digest(self.to_json())

    def extended(self, new: Any) -> "Vocabulary":
        """Returns the vocabulary for training on more data. `new` was built from that data alone.

        By default a vocabulary stays as it is.
        """
        return self

    def ids_in(self, old: "Vocabulary") -> np.ndarray:
        """Returns the id [len(self)] that each of its symbols has in `old`, or else -1."""
        if old.unit != self.unit:
            return np.full(len(self), -1)
        old_ids = dict(zip(old.symbols, itertools.count()))
        return np.array([old_ids.get(symbol, -1) for symbol in self.symbols], int)

    @property
    def other_id(self) -> int:
        """The id of a token that is no symbol: `unknown_id`, or -1 if there is none."""
        return -1 if self.unknown_id is None else self.unknown_id

    @functools.cached_property
    def table(self) -> Any:
        """The lookup table from symbols to int32 ids."""
        return lookup_table(self.symbols, np.arange(len(self), dtype=np.int32), self.other_id)

    def resources(self) -> list[Any]:
        """Returns the lookup tables that it has made so far, which an export must hold."""
        if "table" in vars(self):  # A cached property is there only once it has been used.
            return [self.table]
        return []

    def lookup(self, tokens: Iterable[bytes]) -> np.ndarray:
        """Returns int32 ids, outside the graph. A token that is no symbol gets `other_id`."""
        ids = dict(zip(self.symbols, itertools.count()))
        # With `map`, no Python code runs for each token.
        return np.fromiter(map(ids.get, tokens, itertools.repeat(self.other_id)), np.int32)

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """Maps strings of any shape to ids, without splitting them."""
        return self.table.lookup(tokens)

    def encode(self, texts: Tensor) -> Tensor:
        """Maps strings [B] to ragged int32 ids [B, (T)]; -1 marks a symbol that has no id."""
        raise NotImplementedError

    def id_lists(self, texts: list[bytes]) -> list[list[int]]:
        """Is `encode` for Python values."""
        return self.encode(tf.constant(texts, tf.string)).to_list()

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        """Returns strings [B]: each prompt, continued by its ragged ids [B, (T)]."""
        raise NotImplementedError

    def joined_symbols(self, ids: Tensor) -> Tensor:
        """Maps ragged ids [B, (T)] to strings [B], with nothing between the symbols."""
        return tf.strings.reduce_join(tf.gather(self.symbols, ids), axis=1)


def json_digest(data: dict[str, Any]) -> str:
    """Returns a short hash of JSON data. The order of the keys counts."""
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16]


def lookup_table(keys: Any, values: Any, default: Any) -> Any:
    """Returns a hash table. It is made outside any graph, so that all graphs can share it."""
    with tf.init_scope():
        initializer = tf.lookup.KeyValueTensorInitializer(keys, values)
        return HashTable(initializer, default)


def byte_values(texts: Tensor) -> Tensor:
    """Returns the bytes of all strings [B], one after the other, as int32 [N]."""
    return tf.cast(tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8), tf.int32)


def split_distinct(split: Callable[[Tensor], Tensor], words: Tensor) -> Tensor:
    """Maps ragged words [B, (W)] to the ids of their pieces, [B, (T)].

    `split` maps words [N] to ragged ids [N, (L)]. It is the slow part, so it gets each distinct
    word only once.
    """
    distinct, indices = tf.unique(words.values)
    ids_by_word = tf.gather(split(distinct), indices)
    return words.with_values(ids_by_word).merge_dims(1, 2)
