"""A vocabulary of whole words, and the options that limit it."""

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
from tfseq.vocab.plain.words import AROUND_LINE_END, PlainWords
from tfseq.vocab.tokenizer import Tokenizer

# Returns the distinct words of a corpus, and how often each occurs.
CountWords = Callable[[], tuple[Sequence[bytes], np.ndarray]]


def _check_word(word: str) -> None:
    if word.encode().split() != [word.encode()]:
        raise ValueError(f"must be one word without spaces, got {show(word)}")


@dataclasses.dataclass(frozen=True)
class WordLimits:
    """The `vocabulary` option of a corpus."""

    max_size: Annotated[int, Range(3)] | None = None  # It includes the two special symbols.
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
    """Whole words, as its tokenizer splits and spells them.

    The symbol that ends a sentence is also the context of the first word.
    """

    kind = "words"
    plain_class = PlainWords
    unit = "word"
    follows_data = True
    separator = b" "
    tokenizer: Tokenizer
    unknown_id: int
    end_id: int

    def __init__(
        self, words: Sequence[str], unknown: str, end: str, tokenizer: dict[str, Any]
    ) -> None:
        self.tokenizer = Tokenizer(**tokenizer)
        self.symbols = [word.encode() for word in words]
        self.unknown_id = self.symbols.index(unknown.encode())
        self.end_id = self.symbols.index(end.encode())
        self.start_id = self.end_id

    @classmethod
    def build(
        cls, limits: WordLimits, count: CountWords, tokenizer: Tokenizer, encoding: str = "utf-8"
    ) -> "WordVocabulary":
        """Takes the words of `limits.file`, which has this `encoding`, or else the counted ones."""
        if limits.file:
            words = _listed_words(Path(limits.file), encoding, limits, tokenizer)
        else:
            distinct_words, counts = count()
            words = _commonest_words(distinct_words, counts, limits)
        return cls(words, limits.unknown, limits.end, dataclasses.asdict(tokenizer))

    def arguments(self) -> dict[str, Any]:
        words = [symbol.decode() for symbol in self.symbols]
        return {
            "words": words,
            "unknown": words[self.unknown_id],
            "end": words[self.end_id],
            "tokenizer": dataclasses.asdict(self.tokenizer),
        }

    def extended(self, new: "WordVocabulary") -> "WordVocabulary":
        """Appends the words that it lacks, as its own tokenizer splits and spells them."""
        special = (new.unknown_id, new.end_id)
        words = [word for number, word in enumerate(new.symbols) if number not in special]
        if words and self.tokenizer != new.tokenizer:
            respelled = self.tokenizer.spaced(tf.constant(words)).numpy()
            words = b" ".join(respelled).split()
        symbols = list(dict.fromkeys([*self.symbols, *words]))
        if len(symbols) == len(self):
            return self
        arguments = self.arguments()
        arguments["words"] = [symbol.decode() for symbol in symbols]
        return WordVocabulary(**arguments)

    def encode(self, texts: Tensor) -> Tensor:
        words = tf.strings.split(self.tokenizer.spaced(texts))
        return words.with_values(self.table.lookup(words.values))

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        return self.table.lookup(self.tokenizer.folded(tokens))

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        """Puts spaces between the words, and writes the end of a sentence as a line feed."""
        written = list(self.symbols)
        written[self.end_id] = b"\n"
        words = tf.concat([tf.strings.split(prompts), tf.gather(written, ids)], axis=1)
        text = tf.strings.reduce_join(words, axis=1, separator=" ")
        return tf.strings.regex_replace(text, AROUND_LINE_END, "\n")


def _listed_words(path: Path, encoding: str, limits: WordLimits, tokenizer: Tokenizer) -> list[str]:
    """Returns the words of a file in its order. The special symbols that it lacks go last."""
    cleaned = tokenizer.cleaned(tf.constant(read_word_list(path, encoding))).numpy()
    listed = [word.decode() for word in cleaned if word]
    words = list(dict.fromkeys([*listed, limits.end, limits.unknown]))
    if limits.max_size and len(words) > limits.max_size:
        problem = f"is {limits.max_size:,}, but the file gives {len(words):,}; raise it"
        raise ConfigError("train.vocabulary.max_size", problem)
    return words


def _commonest_words(words: Sequence[bytes], counts: np.ndarray, limits: WordLimits) -> list[str]:
    """Returns the special symbols, and then the words by falling count and in byte order."""
    by_bytes = np.array(sorted(range(len(words)), key=words.__getitem__), np.int64)
    by_count = by_bytes[np.argsort(-counts[by_bytes], kind="stable")]
    frequent = by_count[counts[by_count] >= limits.min_count]
    kept = [words[number].decode() for number in frequent[: limits.max_size].tolist()]
    distinct = list(dict.fromkeys([limits.end, limits.unknown, *kept]))
    return distinct[: limits.max_size]
