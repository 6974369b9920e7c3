"""The symbols of a RETURNN language model, and its way to split a line into them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.internals import HashTable
from tfseq.core.structs import Tensor
from tfseq.returnn.datasets.plain.symbols import (
    BRACKETED,
    DROPPED,
    SPACE_AT_LINE_START,
    SPACES,
    PlainListedSymbols,
)
from tfseq.vocab.base import VOCABULARIES, Vocabulary


@VOCABULARIES.register("listed")
class ListedSymbols(Vocabulary):
    """A vocabulary that a file lists, with RETURNN's way to split a line.

    The line loses the characters (){}, and is split into words or characters.

    Args:
        names: The symbol of each id.
        start: The id that a model reads before a line's first symbol.
        end: The id that follows each line, if there is one.
        unknown: The id of a symbol that is not listed. With None, such a symbol gives -1.
        others: Further symbols, with the ids that each stands for.
        words: Whether a symbol is a word. If not, it is a character.
        brackets: Whether the text from a [ to its ] is one symbol.
        upper: Whether such a symbol is put in upper case.
    """

    kind = "listed"
    plain_class = PlainListedSymbols
    unit = "word"

    def __init__(
        self,
        names: Sequence[str],
        start: int,
        end: int | None,
        unknown: int | None,
        others: Mapping[str, list[int]],
        words: bool,
        brackets: bool,
        upper: bool,
    ) -> None:
        self.symbols = [name.encode() for name in names]
        self.start_id = start
        self.end_id = end
        self.unknown_id = unknown
        self.separator = b" " if words else b""
        self._others = others
        self._words = words
        self._brackets = brackets
        self._upper = upper

    def arguments(self) -> dict[str, Any]:
        return {
            "names": [symbol.decode() for symbol in self.symbols],
            "start": self.start_id,
            "end": self.end_id,
            "unknown": self.unknown_id,
            "others": self._others,
            "words": self._words,
            "brackets": self._brackets,
            "upper": self._upper,
        }

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {
            "others": self._others,
            "words": self._words,
            "symbol_pattern": self._symbol_pattern(),
            "upper_in_brackets": self._brackets and self._upper,
        }

    @functools.cached_property
    def table(self) -> Any:
        """Maps a symbol to its id, and the n-th of `others` to len(self) + n."""
        numbers = {symbol: number for number, symbol in enumerate(self.symbols)}
        for number, name in enumerate(self._others, len(self)):
            numbers[name.encode()] = number
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(list(numbers), list(numbers.values()))
            return HashTable(pairs, self.other_id)

    def split(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps strings [B] to symbols [B, (T)]."""
        texts = tf.strings.regex_replace(texts, DROPPED, "")
        texts = tf.strings.strip(tf.strings.regex_replace(texts, SPACES, " "))
        # No line feed is left in the text, so one can mark the end of each symbol.
        marked = tf.strings.regex_replace(texts, self._symbol_pattern(), "\\1\n")
        symbols = tf.strings.split(marked, "\n")[:, :-1]
        if self._brackets and self._upper:
            return symbols.with_values(_upper_in_brackets(symbols.values))
        return symbols

    def encode(self, texts: Tensor) -> tf.RaggedTensor:
        symbols = self.split(texts)
        numbers = symbols.with_values(self.table.lookup(symbols.values))
        if not self._others:
            return numbers
        # Row n + 1 has the ids that the table's number n stands for. Row 0 is for the number -1,
        # which a symbol without an id gets.
        rows = [[number] for number in range(-1, len(self))]
        rows += self._others.values()
        values = tf.constant([symbol_id for row in rows for symbol_id in row])
        lengths = [len(row) for row in rows]
        ids_of_numbers = tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)
        return tf.gather(ids_of_numbers, numbers + 1).merge_dims(1, 2)

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        spellings = [self.separator + symbol for symbol in self.symbols]
        if self.end_id is not None:
            spellings[self.end_id] = b"\n"
        texts = prompts + tf.strings.reduce_join(tf.gather(spellings, ids), axis=1)
        if not self._words:
            return texts
        return tf.strings.regex_replace(texts, SPACE_AT_LINE_START, "")

    def _symbol_pattern(self) -> str:
        """Returns a pattern whose group is one symbol. It also consumes the space before a word."""
        if self._words and self._brackets:
            return rf" ?({BRACKETED}[^ \[]*|[^ \[]+)"
        if self._words:
            return " ?([^ ]+)"
        if self._brackets:
            return f"({BRACKETED}|.)"
        return "(.)"


def _upper_in_brackets(symbols: Tensor) -> Tensor:
    """Takes strings [N], and puts the bracketed text that any starts with in upper case."""
    indices = tf.where(tf.strings.substr(symbols, 0, 1) == "[")
    specials = tf.gather_nd(symbols, indices)
    bracketed = tf.strings.regex_replace(specials, f"^({BRACKETED}).*", r"\1")
    rest = tf.strings.regex_replace(specials, f"^{BRACKETED}", "")
    return tf.tensor_scatter_nd_update(
        symbols, indices, tf.strings.upper(bracketed, "utf-8") + rest
    )
