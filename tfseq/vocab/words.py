"""Words as symbols, and their spellings."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Positive, Range, check_options
from tfseq.core.structs import Tensor
from tfseq.formats.word_list import read_word_list
from tfseq.vocab.base import VOCABULARIES, Vocabulary
from tfseq.vocab.tokenizer import Tokenizer

SPELLING = 24  # Of a longer token, the first and the last half of this many bytes are kept.

Counting = Callable[[], tuple[Sequence[bytes], np.ndarray]]


def _check_word(word: str) -> None:
    if word.encode().split() != [word.encode()]:
        raise ValueError(f"must be one word without spaces, got {show(word)}")


@dataclasses.dataclass(frozen=True)
class WordLimits:
    """The `vocabulary` option of a corpus."""

    max_size: Annotated[int, Range(3)] | None = None  # With the two special symbols.
    min_count: Positive = 1  # Rarer words become the unknown word.
    file: str | None = None  # Words to use in place of the corpus's own, one per line.
    unknown: Annotated[str, _check_word] = "<unk>"
    end: Annotated[str, _check_word] = "<eos>"

    @classmethod
    def from_options(cls, options: dict[str, Any] | None) -> "WordLimits":
        """Checks `train.vocabulary`."""
        limits = cls(**check_options(cls, options or {}, "train.vocabulary"))
        if limits.file and limits.min_count > 1:
            raise ConfigError("train.vocabulary.min_count", "cannot apply to a file; remove it")
        if limits.end == limits.unknown:
            raise ConfigError("train.vocabulary.end", "equals `unknown`; make them differ")
        return limits


@VOCABULARIES.register("words")
class WordVocabulary(Vocabulary):
    """Without a tokenizer, text is split at ASCII white space.

    The sentence end is also the first word's context.
    """

    kind = "words"
    unit = "word"
    follows_data = True
    unknown_id: int
    end_id: int

    def __init__(
        self, words: Sequence[str], unknown: str, end: str, tokenizer: dict[str, Any] | None = None
    ) -> None:
        self.tokenizer = Tokenizer(**tokenizer) if tokenizer else None
        self.symbols = [word.encode() for word in words]
        self.unknown_id = self.symbols.index(unknown.encode())
        self.start_id = self.end_id = self.symbols.index(end.encode())

    @classmethod
    def build(
        cls, limits: WordLimits, count: Counting, encoding: str, tokenizer: Tokenizer | None = None
    ) -> "WordVocabulary":
        """Takes the words of `limits.file`, or else those that `count` returns.

        Counted words follow the special symbols, by falling count and then in byte order.
        Special symbols that a file lacks go last.
        """
        special = [limits.end, limits.unknown]
        if limits.file:
            listed = tf.constant(read_word_list(Path(limits.file), encoding))
            listed = (tokenizer.cleaned(listed) if tokenizer else listed).numpy()
            symbols = list(dict.fromkeys([*(word.decode() for word in listed if word), *special]))
            if len(symbols) > (limits.max_size or len(symbols)):
                problem = f"is {limits.max_size:,}, but the file gives {len(symbols):,}; raise it"
                raise ConfigError("train.vocabulary.max_size", problem)
        else:
            words, counts = count()
            ranked = np.array(sorted(range(len(words)), key=words.__getitem__), np.int64)
            ranked = ranked[np.argsort(-counts[ranked], kind="stable")]
            kept = ranked[counts[ranked] >= limits.min_count][: limits.max_size].tolist()
            symbols = list(dict.fromkeys(special + [words[n].decode() for n in kept]))
        arguments = tokenizer.arguments() if tokenizer else None
        return cls(symbols[: limits.max_size], limits.unknown, limits.end, arguments)

    def arguments(self) -> dict[str, Any]:
        words = [symbol.decode() for symbol in self.symbols]
        special = {"unknown": words[self.unknown_id], "end": words[self.end_id]}
        tokenizer = self.tokenizer and self.tokenizer.arguments()
        return {"words": words, **special, "tokenizer": tokenizer}

    def extended(self, new: "WordVocabulary") -> "WordVocabulary":
        """Appends the words that it lacks, as its own tokenizer splits and spells them."""
        special = (new.unknown_id, new.end_id)
        words = [word for number, word in enumerate(new.symbols) if number not in special]
        if words and self.tokenizer and self.tokenizer != new.tokenizer:
            words = b" ".join(self.tokenizer.spaced(tf.constant(words)).numpy()).split()
        symbols = list(dict.fromkeys([*self.symbols, *words]))
        if len(symbols) == len(self):
            return self
        arguments = self.arguments()
        arguments["words"] = [symbol.decode() for symbol in symbols]
        return WordVocabulary(**arguments)

    def encode(self, texts: Tensor) -> Tensor:
        words = tf.strings.split(self.tokenizer.spaced(texts) if self.tokenizer else texts)
        return words.with_values(self.table.lookup(words.values))

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        written = [b"\n" if i == self.end_id else word for i, word in enumerate(self.symbols)]
        words = tf.concat([tf.strings.split(prompts), tf.gather(written, ids)], axis=1)
        text = tf.strings.reduce_join(words, axis=1, separator=" ")
        return tf.strings.regex_replace(text, " ?\n ?", "\n")

    def sentence_inputs(self, tokens: Tensor, lengths: Tensor) -> tuple[Any, Any]:
        """Returns the values and the lengths of a tagger's batch, for strings [B, T]."""
        values = encode_tokens(self, tokens)
        return values, dict.fromkeys(values, lengths)


def encode_tokens(vocabulary: Vocabulary, tokens: Tensor) -> dict[str, Tensor]:
    """Maps strings [...] to int32 "data" [...] and "bytes" [..., SPELLING], padded with zeros."""
    ids = vocabulary.encode_tokens(tokens)
    tokens = vocabulary.tokenizer.cleaned(tokens) if vocabulary.tokenizer else tokens
    return {"data": ids, "bytes": spelled(tokens)}


def spelled(tokens: Tensor) -> Tensor:
    half, sizes = SPELLING // 2, tf.strings.length(tokens)
    tail = tf.maximum(tf.minimum(sizes, half), sizes - half)
    ends = tf.strings.substr(tokens, 0, half) + tf.strings.substr(tokens, tail, sizes - tail)
    values = tf.io.decode_raw(ends, tf.uint8, fixed_length=SPELLING)
    values.set_shape([*tokens.shape, SPELLING])
    return tf.cast(values, tf.int32)
