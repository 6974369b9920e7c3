"""The base class of the vocabularies in plain Python."""

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from tfseq.vocab.plain.tables import Tables
from tfseq.vocab.plain.tokenizer import PlainTokenizer, TokenizerRules
from tfseq.vocab.plain.unicode import Unicode

Ids = Sequence[int] | np.ndarray


class PlainVocabulary:
    """Has the attributes of a `Vocabulary`, and its methods on Python values. It suits labels.

    A subclass for text implements `ids_of` and `continued`, which handle one text.

    Args:
        tables: What the vocabulary's `plain_tables` gave.
        unicode: The string operations of the export.
    """

    def __init__(self, tables: Tables, unicode: Unicode) -> None:
        self.tables = tables
        self.unicode = unicode
        self.kind: str = tables["kind"]
        self.unit: str = tables["unit"]
        self.lossless: bool = tables["lossless"]
        self.unknown_id: int | None = tables["unknown_id"]
        self.start_id: int = tables["start_id"]
        self.end_id: int | None = tables["end_id"]
        self.separator: bytes = tables["separator"].encode()
        self.other_id = -1 if self.unknown_id is None else self.unknown_id
        self.tokenizer = PlainTokenizer(TokenizerRules(**tables["tokenizer"]), unicode)

    def __len__(self) -> int:
        return self.tables["size"]

    @functools.cached_property
    def symbols(self) -> list[bytes]:
        return self.tables["symbols"]

    def names(self) -> list[str]:
        """Returns the symbols as text."""
        return [symbol.decode(errors="replace") for symbol in self.symbols]

    @functools.cached_property
    def table(self) -> dict[bytes, int]:
        """The id of each symbol."""
        return dict(zip(self.symbols, itertools.count()))

    def look_up(self, tokens: Iterable[bytes]) -> list[int]:
        """Returns the id of each token as it is spelled, or else `other_id`."""
        return list(map(self.table.get, tokens, itertools.repeat(self.other_id)))

    def encode_tokens(self, tokens: np.ndarray) -> np.ndarray:
        """Maps an array of bytes objects, of any shape, to int32 ids, without splitting them."""
        return np.array(self.look_up(tokens.flat), np.int32).reshape(tokens.shape)

    def ids_of(self, text: bytes) -> list[int]:
        """Returns the ids of one text; -1 marks a symbol that has no id."""
        raise NotImplementedError

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        """Returns one prompt, continued by the symbols of `ids`."""
        raise NotImplementedError

    def encode(self, texts: Iterable[bytes]) -> list[np.ndarray]:
        """Returns int32 [T] for each text."""
        return [np.array(self.ids_of(text), np.int32) for text in texts]

    def id_lists(self, texts: Sequence[bytes]) -> list[list[int]]:
        return [self.ids_of(text) for text in texts]

    def decode(self, prompts: Iterable[bytes], ids: Iterable[Ids]) -> list[bytes]:
        """Returns each prompt, continued by its row of ids."""
        return [self.continued(prompt, row) for prompt, row in zip(prompts, ids, strict=True)]

    def joined_symbols(self, ids: Ids) -> bytes:
        """Returns the symbols of one row of ids, with nothing between them."""
        return b"".join(map(self.symbols.__getitem__, ids))
