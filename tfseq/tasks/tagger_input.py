"""Finds the sentences to tag: in columns of tokens, in tables, in plain text or in objects."""

import dataclasses
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.core.errors import DataError, Line, Place, show
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.formats.conll import ColumnOptions, Layout, Sentence, check_count, read_sentences
from tfseq.formats.detect.header import TEXT, WORD
from tfseq.formats.files import STDIN
from tfseq.formats.objects import plain, rows_of
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile
from tfseq.formats.texts import sentence_column
from tfseq.formats.token_files import open_input, token_list
from tfseq.formats.unicode import UNSPACED
from tfseq.preprocess.tokens import TokenPreprocessor, unspaced_word_lengths
from tfseq.serving.flags import column_of
from tfseq.serving.text_input import TextInput
from tfseq.tasks.flags import TaggerFlags

_LONG_WORD = 8  # So many characters of a script without spaces can be one word, in any case.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceInput(TextInput):
    """Reads sentences as tokens. Texts are split by the model's `preprocessor`."""

    preprocessor: TokenPreprocessor
    column_names: str = f"{WORD}|{TEXT}"
    takes_tokens: bool = True

    def sentences(self, flags: TaggerFlags, path: Path) -> Iterator[tuple[Place, Layout, Sentence]]:
        """Yields each sentence of a file, after its place and the layout to write it back in."""
        kind = flags.format
        if kind is None and path == STDIN and sys.stdin.isatty():
            kind = "text"  # Detection would wait for more lines.
        file = TextFile(path, self.input_format.encoding or "utf-8", first_line=kind == "text")
        column = column_of(flags.column)

        texts: Any = None
        if kind in (None, "table"):
            texts = sentence_column(
                file, Role("--column", column, TEXT), kind == "table", flags.header
            )
        if texts is None:
            layout, lines = self._open_lines(file, None if kind == "table" else kind, column)
            _check_flags(flags, layout, path)
            hint = "" if kind else "; --format overrides it"
            log.info("%s: read as %s%s", path, layout, hint)
            if layout.width:
                for sentence in read_sentences(lines, path, layout):
                    yield Line(path, sentence.first), layout, sentence
                return
            texts = ((Line(path, number), line.decode()) for number, line in enumerate(lines, 1))

        if not flags.jsonl and self.preprocessor.splitting_rules:
            log.info("tokens are taken as they stand between spaces; --jsonl splits raw text")
        is_raw = flags.jsonl and not flags.keep_tokens
        for place, text in texts:
            line = text.encode()
            yield place, Layout(), Sentence([line], [], self.split(line, place, is_raw), [])

    def tokens_of(self, item: Any, place: Place) -> list[bytes]:
        """Takes a string with spaces between its tokens, a list of them, or a record of either."""
        if isinstance(item, dict):
            for key, cell in item.items():
                if re.fullmatch(WORD, str(key)) and isinstance(cell, list):
                    return self.tokens_of(cell, place)  # A record's tokens win over its text.
        cell = self.cells_of(item, place)[0]
        if isinstance(cell, list):
            return check_count(token_list(cell, place, "it"), place)
        return self.split(self.checked(self.text_of(cell, place), place), place, is_raw=False)

    def cells_of(self, item: Any, place: Place) -> list[Any]:
        """Training also takes ("We go", "PRON VERB"), which must not pass for two tokens."""
        if isinstance(item, list) and len(item) == 2 and self._are_labels(item[1], item[0]):
            return item[:1]
        if isinstance(item, list):
            for token in item:
                parts = token.split() if isinstance(token, str) else []
                if len(parts) > 1 and all(part in self.labels for part in parts):
                    problem = f"holds the labels {show(token)}; give the sentence alone"
                    raise DataError(place, problem)
        return super().cells_of(item, place)

    def rows(self, objects: Any) -> Iterator[Any]:
        """A tuple of two lists is two sentences, unless the second has the labels of the first."""
        if isinstance(objects, tuple) and len(objects) == 2:
            sentences, labels = plain(objects)
            are_columns = isinstance(sentences, list) and isinstance(labels, list)
            if are_columns and any(map(self._are_labels, labels, sentences)):
                return rows_of(objects, ("tokens", "labels"), "texts")
        return super().rows(objects)

    def _are_labels(self, labels: Any, sentence: Any) -> bool:
        """Whether a cell has a known label for each token. One bare label may well be a word."""
        if isinstance(labels, str) and len(labels.split()) > 1:
            labels = labels.split()
        tokens = sentence.split() if isinstance(sentence, str) else sentence
        if not isinstance(labels, list) or not isinstance(tokens, list):
            return False
        return len(labels) == len(tokens) and all(str(label) in self.labels for label in labels)

    def split(self, text: bytes, place: Place, is_raw: bool) -> list[bytes]:
        """Returns the tokens of a text. Unless it `is_raw`, it already has spaces between them."""
        if is_raw:
            tokens = self._split_raw(tf.constant([text])).numpy().tolist()
        elif text.isascii():  # The preprocessor would find just these spaces.
            tokens = text.split()
        else:
            tokens = self.preprocessor.tokenizer.separated(tf.constant(text)).numpy().split()
        if len(tokens) == 1 and not text.isascii():
            self._check_is_one_word(tokens[0].decode(errors="replace"), place)
        return check_count(tokens, place)

    @functools.cached_property
    def _split_raw(self) -> Any:
        spec = tf.TensorSpec([None], tf.string)
        return traced(lambda texts: self.preprocessor.split_raw(texts).values, spec)

    def _open_lines(
        self, file: TextFile, kind: Any, column: str | int | None
    ) -> tuple[Layout, Iterator[bytes]]:
        """Without a `column` of the words, the training data's options and names find it."""
        trained = None
        if column is None:
            column = self.input_format.word_column
            trained = self.input_format.token_layout()
        options = ColumnOptions(kind, column, self.input_format.label_column)
        return open_input(file, options, trained, self.labels)

    def _check_is_one_word(self, token: str, place: Place) -> None:
        """A sentence in a script without spaces must not get one tag, as if it were a word."""
        longest = self._longest_unspaced_word
        if longest and len(re.findall(f"[{UNSPACED}]", token)) > max(longest, _LONG_WORD):
            fix = "put spaces between its words, as they are split in the training data"
            raise DataError(place, f"{show(token)} is too long for one token; {fix}")

    @functools.cached_property
    def _longest_unspaced_word(self) -> int:
        return max(unspaced_word_lengths(self.preprocessor.vocabularies["data"]), default=0)


def _check_flags(flags: TaggerFlags, layout: Layout, path: Path) -> None:
    """Refuses those that the layout of the input leaves without effect."""
    if flags.column is not None and not layout.width:
        raise DataError(path, "is read as plain text; remove --column, or add --format columns")
    if flags.format is not None and layout.records:
        raise DataError(path, f"holds JSON records, not {flags.format}; remove --format")
