"""Finds the texts to answer, in the file of `tfseq-predict` or in the objects of `Run.predict`."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import ConfigError, DataError, Place, show
from tfseq.formats.detect.columns import text_keys
from tfseq.formats.detect.header import LABEL, NUMBER, TEXT
from tfseq.formats.files import STDIN
from tfseq.formats.labelled import joined_pair
from tfseq.formats.records import fields_of
from tfseq.formats.table import Role
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.formats.texts import TextOptions, input_files, read_pairs, read_texts
from tfseq.preprocess.input_format import InputFormat
from tfseq.serving.flags import Flags, column_of

Inputs = Iterable[tuple[Place, Any]]  # Python objects, each after what messages call it.


@dataclasses.dataclass(frozen=True)
class TextInput:
    """Reads one text per input, in the way that the training data was read.

    Attributes:
        input_format: That of the training data.
        labels: The model's labels, by which a column of answers is told from the texts.
        column_names: A pattern for the usual names of the column to read.
        finds_tables: If it is False, a file is a table only where a flag says so.
        takes_tokens: Whether a list is one text's tokens. If not, it is a row of a table.
    """

    input_format: InputFormat
    labels: Collection[str] = ()
    column_names: str = TEXT
    finds_tables: bool = True
    takes_tokens: bool = False

    def from_file(self, flags: Flags, path: Path) -> Iterator[bytes]:
        options = self._options(self._kind_of_input(flags, path), flags.column)
        texts = read_texts(path, options)
        return (self.checked(text.encode(), place) for place, text in texts)

    def from_objects(self, inputs: Inputs) -> Iterator[bytes]:
        for place, item in inputs:
            yield self.checked(self.text_of(item, place), place)

    def checked(self, text: bytes, place: Place) -> bytes:
        """Returns the text, or raises DataError if it is past a limit."""
        if len(text) > MAX_LINE_BYTES:
            raise DataError(place, f"is longer than {MAX_LINE_BYTES >> 20} MiB; split it")
        return text

    def text_of(self, item: Any, place: Place) -> bytes:
        """Takes a string, a record that has one, or a list of tokens if it `takes_tokens`."""
        if isinstance(item, list) and len(item) > 1 and not self.takes_tokens:
            problem = f"{show(item)} has {len(item)} parts, and one may be the answer"
            raise DataError(place, f"{problem}; give the text alone as a string, or a record")
        parts = []
        for cell in self.cells_of(item, place):
            parts += cell if isinstance(cell, list) else [cell]
        if not all(isinstance(part, str) for part in parts):
            raise DataError(place, f"expected a string, got {show(item)}")
        return " ".join(parts).encode(errors="replace")

    def cells_of(self, item: Any, place: Place) -> list[Any]:
        """Returns what the model reads of a record. Anything else stands for itself."""
        if not isinstance(item, dict):
            return [item]
        record = fields_of(item)
        names = [str(name) for name in record]
        if len(names) == 1 and not re.fullmatch(LABEL, names[0]):
            columns = [0]
        else:
            columns = text_keys(names, self._role(None))
        if not columns:
            problem = f"cannot tell which of {show(names)} is the text; pass that column"
            raise DataError(place, problem)
        cells = list(record.values())
        return ["" if cells[column] is None else cells[column] for column in columns]

    def _kind_of_input(self, flags: Flags, path: Path) -> Any:
        """Returns "text", "table" or "files", or None if the reader is to find that out."""
        if flags.column is not None and flags.format not in (None, "table"):
            raise ConfigError("--column", "needs a table; remove it, or remove --format")
        if flags.format or flags.column is not None:
            return flags.format
        if self.input_format.folders and _names_several_files(path):
            return "files"
        if not self.finds_tables:
            return "text"
        return None

    def _options(self, kind: Any, column: str | None) -> TextOptions:
        encoding = self.input_format.encoding or "utf-8"
        separator = self.input_format.separator
        return TextOptions(kind, self._role(column), encoding, separator, self.labels)

    def _role(self, column: str | None) -> Role:
        """Describes the column to read, given the value of --column."""
        trained = self.input_format.names_of("text") if column is None else []
        return Role("--column", column_of(column), self.column_names, trained)


class PairInput(TextInput):
    """Reads two texts per input, and joins them as `joined_pair` does."""

    def from_file(self, flags: Any, path: Path) -> Iterator[bytes]:
        if flags.format not in (None, "table"):
            raise ConfigError("--format", "must be 'table' for a model of pairs; remove it")
        trained = self.input_format.names_of("pair") if flags.pair_column is None else []
        second = Role("--pair_column", column_of(flags.pair_column), "text_pair", trained)
        pairs = read_pairs(path, self._options("table", flags.column), second)
        return (self.checked(text.encode(), place) for place, text in pairs)

    def text_of(self, item: Any, place: Place) -> bytes:
        """Takes a list of two texts, or a record that has both."""
        second_names = [*self.input_format.names_of("pair"), "text_pair"]
        pair = _sides_of_record(item, second_names) if isinstance(item, dict) else item
        if not isinstance(pair, list) or len(pair) != 2:
            fix = f"give two texts, or a record with {second_names[0]!r}"
            raise DataError(place, f"{show(item)} is no pair; {fix}")
        texts = []
        for side in pair:
            texts.append(super().text_of("" if side is None else side, place).decode())
        return joined_pair(*texts).encode()


def _sides_of_record(record: dict[Any, Any], second_names: list[str]) -> list[Any] | None:
    keys = {str(key).lower(): key for key in record}
    for name in second_names:
        if name.lower() in keys:
            rest = dict(record)
            second = rest.pop(keys[name.lower()])
            return [rest, second]
    if any(re.fullmatch(NUMBER, str(key)) for key in record):  # That one is a label, and no text.
        return None
    return list(record.values())


def _names_several_files(path: Path) -> bool:
    """Whether it is a folder or a glob."""
    return path != STDIN and not path.is_file() and input_files(path) != [path]
