"""The symbols of a RETURNN language model, and its way to split a line into them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import VOCABULARIES, Vocabulary

_SPACES = r"[\s\v\p{Z}\x{85}\x{1c}-\x{1f}]+"
_NESTING = 6  # A regular expression cannot count brackets.
_BRACKETED = functools.reduce(
    lambda inner, _: rf"\[(?:[^\[\]]|{inner})*\]?", range(_NESTING), r"\[[^\]]*\]?"
)


@VOCABULARIES.register("listed")
class ListedSymbols(Vocabulary):
    """A line loses the characters (){}, and is split into words or characters.

    Args:
        names: The symbol of each id.
        start, end, unknown: Ids. Without `unknown`, a symbol that is not listed gives -1.
        others: Further symbols, with the ids that each stands for.
        brackets: Text from [ to its ] is one symbol, which `upper` puts in upper case.
    """

    kind = "listed"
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
        self._arguments = dict(names=list(names), start=start, end=end, unknown=unknown)
        self._arguments.update(others=others, words=words, brackets=brackets, upper=upper)
        self.symbols = [name.encode() for name in names]
        self.start_id, self.end_id, self.unknown_id = start, end, unknown
        self._others, self._words, self._brackets, self._upper = others, words, brackets, upper

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    @functools.cached_property
    def table(self) -> Any:
        """Number n of `others` gives len(self) + n."""
        numbers = {symbol: number for number, symbol in enumerate(self.symbols)}
        numbers |= {name.encode(): n for n, name in enumerate(self._others, len(self))}
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(list(numbers), list(numbers.values()))
            return tf.lookup.StaticHashTable(pairs, self.other_id)

    def split(self, texts: Tensor) -> Tensor:
        """Maps strings [B] to ragged symbols [B, (T)]."""
        texts = tf.strings.regex_replace(texts, "[(){}]", "")
        texts = tf.strings.strip(tf.strings.regex_replace(texts, _SPACES, " "))
        symbol = " ?([^ ]+)" if self._words else "(.)"
        if self._brackets:
            symbol = rf" ?({_BRACKETED}[^ \[]*|[^ \[]+)" if self._words else f"({_BRACKETED}|.)"
        found = tf.strings.split(tf.strings.regex_replace(texts, symbol, "\\1\n"), "\n")[:, :-1]
        if not self._brackets or not self._upper:
            return found
        places = tf.where(tf.strings.substr(found.values, 0, 1) == "[")
        chosen = tf.gather_nd(found.values, places)
        inside = tf.strings.regex_replace(chosen, f"^({_BRACKETED}).*", r"\1")
        after = tf.strings.regex_replace(chosen, f"^{_BRACKETED}", "")
        raised = tf.strings.upper(inside, "utf-8") + after
        return found.with_values(tf.tensor_scatter_nd_update(found.values, places, raised))

    def encode(self, texts: Tensor) -> Tensor:
        symbols = self.split(texts)
        ids = symbols.with_values(self.table.lookup(symbols.values))
        if not self._others:
            return ids
        rows = [*([n] for n in range(-1, len(self))), *self._others.values()]
        flat = tf.constant([n for row in rows for n in row])
        meanings = tf.RaggedTensor.from_row_lengths(flat, list(map(len, rows)), validate=False)
        return tf.gather(meanings, ids + 1).merge_dims(1, 2)

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        gap = b" " * self._words
        written = [b"\n" if n == self.end_id else gap + x for n, x in enumerate(self.symbols)]
        text = prompts + tf.strings.reduce_join(tf.gather(written, ids), axis=1)
        return tf.strings.regex_replace(text, "(?m)^ ", "") if self._words else text
