"""Finds what is to be tagged: in columns of tokens, tables, plain text, whole files or objects."""

import dataclasses
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.answers.flags import TaggerFlags
from tfseq.core.errors import ConfigError, DataError, Line, Place, flag, show
from tfseq.core.logs import log
from tfseq.formats.conll import ColumnOptions, Layout, Sentence, check_count, read_sentences
from tfseq.formats.detect.header import TEXT, WORD
from tfseq.formats.files import STDIN
from tfseq.formats.input_rows import record_rows
from tfseq.formats.objects import plain, rows_of
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile, read_whole
from tfseq.formats.texts import sentence_column
from tfseq.formats.token_files import open_input, token_list
from tfseq.formats.unicode import UNSPACED
from tfseq.preprocess.plain.tokens import unspaced_word_lengths
from tfseq.serving.flags import column_of
from tfseq.serving.text_input import TextInput

_LONG_WORD = 8  # So many characters without spaces pass for a word, whatever the vocabulary has.


class Document(NamedTuple):
    """A text in which spans are to be found.

    Attributes:
        place: What messages call it.
        text: What the offsets of its spans refer to.
        tokens: Its tokens, if it came as tokens. They are one sentence, and are never split again.
        file: The name of the file, if it is a whole one.
    """

    place: Place
    text: bytes
    tokens: list[bytes] | None = None
    file: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceInput(TextInput):
    """Reads sentences as tokens. Texts are split by the model's `preprocessor`."""

    preprocessor: Any  # A TokenPreprocessor, or its plain form.
    column_names: str = f"{WORD}|{TEXT}"
    takes_tokens: bool = True

    def sentences(self, flags: TaggerFlags, path: Path) -> Iterator[tuple[Place, Layout, Sentence]]:
        """Yields each sentence of a file, after its place and the layout to write it back in."""
        layout, items = self._open(flags, path)
        if layout.width:
            for place, sentence in self._with_places(items, layout, flags, path):
                yield place, layout, sentence
            return
        if self.preprocessor.splitting_rules:
            hint = "--jsonl splits raw text, and --format files reads whole documents"
            log.info("tokens are taken as they stand between spaces; %s", hint)
        for place, text in items:
            line = text.encode()
            yield place, layout, Sentence([line], [], self.split(line, place), [])

    def documents(self, flags: TaggerFlags, path: Path) -> Iterator[Document]:
        """Yields each row of a file, or with `--format files` the whole of it."""
        if flags.format == "files":
            # Its line ends stay as they are, so that offsets count the characters of the file.
            text = read_whole(path, self.input_format.encoding or "utf-8", keeps_line_ends=True)
            yield Document(path, text.encode(), file=str(path))
            return
        layout, items = self._open(flags, path)
        if layout.width:
            for place, sentence in self._with_places(items, layout, flags, path):
                if sentence.words or layout.records:  # Else it has only comments.
                    joined = b" ".join(sentence.words)
                    yield Document(place, joined, sentence.words)
            return
        for place, text in items:
            line = text.encode()
            yield Document(place, line, self.split(line, place) if flags.keep_tokens else None)

    def _with_places(
        self, sentences: Iterator[Sentence], layout: Layout, flags: TaggerFlags, path: Path
    ) -> Iterator[tuple[Place, Sentence]]:
        """Yields each sentence after its place, which is its record if columns are to be kept."""
        if not layout.records or not flags.names_columns_to_keep():
            for sentence in sentences:
                yield Line(path, sentence.first), sentence
            return
        if not path.is_file():
            problem = "must be read twice to keep the fields beside its tokens"
            raise DataError(path, f"{problem}; save it, and give the file as --input")
        records = record_rows(TextFile(path, self.input_format.encoding or "utf-8"))
        for (row, _), sentence in zip(records, sentences, strict=True):
            yield row, sentence

    def document_of(self, item: Any, place: Place) -> Document:
        """Takes a raw text, a list of tokens, or a record of either."""
        cell = self.cells_of(item, place)[0]
        # A list of one string is read as raw text, since it may be the row of a table.
        if isinstance(cell, list) and len(cell) > 1:
            tokens = self.tokens_of(cell, place)
            return Document(place, b" ".join(tokens), tokens)
        return Document(place, self.checked(self.text_of(item, place), place))

    def _open(self, flags: TaggerFlags, path: Path) -> tuple[Layout, Iterator[Any]]:
        """Returns a file's layout and its items.

        A file with a token per line has a `layout.width`, and its items are Sentences. For any
        other file that width is 0, and the items are pairs of a place and a text.
        """
        kind = flags.format
        if kind is None and path == STDIN and sys.stdin.isatty():
            kind = "text"  # Detection would wait for more lines.
        file = TextFile(path, self.input_format.encoding or "utf-8", first_line=kind == "text")
        column = column_of(flags.column)

        if kind in (None, "table"):
            role = Role("--column", column, TEXT)
            texts = sentence_column(file, role, kind == "table", flags.header)
            if texts is not None:
                return Layout(), texts
        layout, lines = self._open_lines(file, None if kind == "table" else kind, column)
        _check_layout(flags, layout, path)
        hint = "" if kind else "; --format overrides it"
        log.info("%s: read as %s%s", path, layout, hint)
        if layout.width:
            return layout, read_sentences(lines, path, layout)
        return layout, ((Line(path, number), line.decode()) for number, line in enumerate(lines, 1))

    def tokens_of(self, item: Any, place: Place) -> list[bytes]:
        """Takes a string with spaces between its tokens, a list of them, or a record of either."""
        if isinstance(item, dict):
            for key, cell in item.items():
                if re.fullmatch(WORD, str(key)) and isinstance(cell, list):
                    return self.tokens_of(cell, place)  # A record's tokens win over its text.
        cell = self.cells_of(item, place)[0]
        if isinstance(cell, list):
            return check_count(token_list(cell, place, "it"), place)
        return self.split(self.checked(self.text_of(cell, place), place), place)

    def cells_of(self, item: Any, place: Place) -> list[Any]:
        """Returns what the model reads of an item, which is never its labels.

        Training also takes ("We go", "PRON VERB"), which must not pass for two tokens.
        """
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

    def split(self, text: bytes, place: Place) -> list[bytes]:
        """Returns the tokens of a text that has spaces between them."""
        if text.isascii():  # The preprocessor would find just these spaces.
            return check_count(text.split(), place)
        tokens = self.preprocessor.tokenizer.separated_bytes(text).split()
        self.check_is_split(tokens, place)
        return check_count(tokens, place)

    def _open_lines(
        self, file: TextFile, kind: Any, column: str | int | None
    ) -> tuple[Layout, Iterator[bytes]]:
        """Returns a file's layout and lines. Without `column`, words are found as in training."""
        trained = None
        if column is None:
            column = self.input_format.word_column
            trained = self.input_format.token_layout()
        options = ColumnOptions(kind, column, self.input_format.label_column)
        return open_input(file, options, trained, self.labels)

    def check_is_split(self, tokens: list[bytes], place: Place) -> None:
        """Refuses an unsplit sentence in a script without spaces, which would get just one tag."""
        if len(tokens) != 1 or tokens[0].isascii():
            return
        token = tokens[0].decode(errors="replace")
        longest = self._longest_unspaced_word
        if longest and len(re.findall(f"[{UNSPACED}]", token)) > max(longest, _LONG_WORD):
            fix = "put spaces between its words, as they are split in the training data"
            raise DataError(place, f"{show(token)} is too long for one token; {fix}")

    @functools.cached_property
    def _longest_unspaced_word(self) -> int:
        return max(unspaced_word_lengths(self.preprocessor.vocabularies["data"].names()), default=0)


def check_flags(flags: TaggerFlags) -> None:
    """Refuses a flag that the others leave without effect."""
    if flags.format in ("text", "files") and flags.column is not None:
        raise ConfigError("--column", "needs columns; remove it, or remove --format")
    if flags.format == "files" and flags.keep_tokens:
        raise ConfigError(flag("keep_tokens"), "needs a sentence per line; remove it, or --format")
    if flags.format == "files" and flags.header is not None:
        raise ConfigError(flag("header"), "is for tables; remove it, or remove --format")
    reads_raw_text = flags.format == "files" or (flags.jsonl and not flags.keep_tokens)
    if flags.keep_whole and not reads_raw_text:
        raise ConfigError(
            flag("keep_whole"), "is for raw text, and tokens are never cut; remove it"
        )


def _check_layout(flags: TaggerFlags, layout: Layout, path: Path) -> None:
    """Refuses the flags that the layout of the input leaves without effect."""
    if flags.column is not None and not layout.width:
        raise DataError(path, "is read as plain text; remove --column, or add --format columns")
    if flags.format is not None and layout.records:
        raise DataError(path, f"holds JSON records, not {flags.format}; remove --format")
