"""Words as symbols, and their spellings."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from tfseq.errors import ConfigError, DataError, show
from tfseq.formats.delimited import read_rows
from tfseq.formats.text import read_lines
from tfseq.options import Positive, Range, check_options
from tfseq.structs import Tensor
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
            listed = tf.constant(_read_words(Path(limits.file), encoding))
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

    def encode(self, texts: Tensor) -> Tensor:
        words = tf.strings.split(self.tokenizer.spaced(texts) if self.tokenizer else texts)
        return words.with_values(self.table.lookup(words.values))

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        written = [b"\n" if i == self.end_id else word for i, word in enumerate(self.symbols)]
        words = tf.concat([tf.strings.split(prompts), tf.gather(written, ids)], axis=1)
        text = tf.strings.reduce_join(words, axis=1, separator=" ")
        return tf.strings.regex_replace(text, " ?\n ?", "\n")


def _read_words(path: Path, encoding: str) -> list[str]:
    """Reads lines of a word and, optionally, a number. A header may name the two."""
    lines = list(read_lines(path, encoding))
    rows, filled = [line.split() for line in lines], list(filter(bytes.strip, lines))
    for mark in ",;":
        counted = re.compile(rb"\S*%s *\d+\s*" % mark.encode())
        if filled[1:] and all(map(counted.fullmatch, filled[1:])) and mark.encode() in filled[0]:
            table = read_rows(map(bytes.decode, lines), mark, path)
            rows = [[cell.strip().encode() for cell in cells] for _, cells in table]
    words: dict[str, int] = {}
    columns = None
    for number, (line, fields) in enumerate(zip(lines, rows, strict=False), 1):
        is_header = fields[1:] and re.fullmatch(rb"(?i)counts?|freq(uency)?", fields[1])
        if not any(fields) or (is_header and not words):
            continue
        columns, word = columns or len(fields), fields[0].decode()
        if len(fields) != columns or columns > 2 or (columns == 2 and not fields[1].isdigit()):
            problem = f"got {show(line.decode())}; give every line as 'word' or as 'word count'"
            raise DataError(f"{path}:{number}", problem)
        if words.setdefault(word, number) != number:
            problem = f"{show(word)} is on line {words[word]} too; remove one"
            raise DataError(f"{path}:{number}", problem)
    if not words:
        raise DataError(path, "holds no words; give one per line")
    return list(words)


def encode_tokens(vocabulary: Vocabulary, tokens: Tensor) -> dict[str, Tensor]:
    """Maps strings [...] to int32 "data" [...] and "bytes" [..., SPELLING], padded with zeros."""
    ids = vocabulary.encode_tokens(tokens)
    tokens = vocabulary.tokenizer.cleaned(tokens) if vocabulary.tokenizer else tokens
    half, sizes = SPELLING // 2, tf.strings.length(tokens)
    tail = tf.maximum(tf.minimum(sizes, half), sizes - half)
    ends = tf.strings.substr(tokens, 0, half) + tf.strings.substr(tokens, tail, sizes - tail)
    spelled = tf.io.decode_raw(ends, tf.uint8, fixed_length=SPELLING)
    spelled.set_shape([*tokens.shape, SPELLING])
    return {"data": ids, "bytes": tf.cast(spelled, tf.int32)}
