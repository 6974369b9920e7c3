"""Finds the texts to answer, in the file of `tfseq-predict` or in the objects of `Run.predict`."""

import dataclasses
import datetime
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import ConfigError, DataError, Place, flag, show
from tfseq.formats.detect.columns import is_note_name, text_keys
from tfseq.formats.detect.header import LABEL, NUMBER, TEXT
from tfseq.formats.files import STDIN
from tfseq.formats.labelled import joined_pair
from tfseq.formats.objects import rows_of
from tfseq.formats.records import cell_of, fields_of
from tfseq.formats.table import Role
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.formats.texts import TextOptions, input_files, read_pairs, read_texts
from tfseq.preprocess.input_format import InputFormat
from tfseq.serving.flags import Flags, column_of

Inputs = Iterable[tuple[Place, Any]]  # Pairs of what messages call an input, and the input.

# The indices of the training options `text_column` and `pair_column` in
# `InputFormat.column_options`.
_TEXT_COLUMN = 0
_PAIR_COLUMN = 2

_NUMBER_OR_BLANK = re.compile(r"[-+\d.,\s]*")


@dataclasses.dataclass(frozen=True)
class TextInput:
    """Reads one text per input, in the way that the training data was read.

    Attributes:
        input_format: That of the training data.
        labels: The model's labels, by which a column of answers is told from the texts.
        column_names: A pattern for the usual names of the column to read.
        finds_tables: If it is False, a file is a table only where a flag says so.
        takes_tokens: Whether a list is one text's tokens. If not, it is a row of a table.
        object_keys: The names of the columns that training takes as a tuple.
    """

    input_format: InputFormat
    labels: Collection[str] = ()
    column_names: str = TEXT
    finds_tables: bool = True
    takes_tokens: bool = False
    object_keys: tuple[str, ...] = ("text", "label")

    def from_file(self, flags: Flags, path: Path) -> Inputs:
        """Yields the text of each input as bytes, after its place."""
        texts = read_texts(path, self._options(self.kind_of_input(flags, path), flags))
        return ((place, self.checked(text.encode(), place)) for place, text in texts)

    def rows(self, objects: Any) -> Iterator[Any]:
        """Yields the rows of a table, or the items of a list, as Python's own types."""
        return rows_of(objects, () if self.takes_tokens else self.object_keys, "texts")

    def from_objects(self, inputs: Inputs) -> Iterator[bytes]:
        for place, item in inputs:
            yield self.checked(self.text_of(item, place), place)

    def checked(self, text: bytes, place: Place) -> bytes:
        """Returns the text, or raises DataError if it is past a limit."""
        if len(text) > MAX_LINE_BYTES:
            raise DataError(place, f"is longer than {MAX_LINE_BYTES >> 20} MiB; split it")
        return text

    def text_of(self, item: Any, place: Place) -> bytes:
        """Takes a string, a record or row with one, or a list of tokens if it `takes_tokens`."""
        is_row_without_names = isinstance(item, dict) and list(item) == list(range(len(item)))
        if is_row_without_names:
            item = list(item.values())
        elif self.takes_tokens:
            return self._joined(item, place)
        if isinstance(item, list) and len(item) > 1:
            item = [_as_cell(cell) for cell in self.texts_in_row(item, place)]
        return self._joined(item, place)

    def texts_in_row(self, row: list[Any], place: Place) -> list[Any]:
        """Returns the cells that training has read by their numbers, or else the only text."""
        columns = self._trained_numbers(_TEXT_COLUMN, len(row))
        if columns:
            return [row[column] for column in columns]
        texts = [cell for cell in row if isinstance(cell, str) and not self._is_label(cell)]
        if len(texts) > 1:
            texts = [text for text in texts if not _NUMBER_OR_BLANK.fullmatch(text)]
        if not texts and None in row:
            return [""]
        if len(texts) != 1:
            problem = f"{show(row)} has {len(row)} parts, and one may be the answer"
            raise DataError(place, f"{problem}; give the text alone, or its number as `column`")
        return texts

    def _trained_numbers(self, option: int, width: int) -> list[int]:
        """Returns the columns that training chose by number, or [] unless the row has them all.

        `option` is _TEXT_COLUMN or _PAIR_COLUMN, and `width` is the row's number of cells.
        """
        options = self.input_format.column_options or []
        if option >= len(options):
            return []
        columns = options[option] if isinstance(options[option], list) else [options[option]]
        if all(isinstance(column, int) and -width <= column < width for column in columns):
            return columns
        return []

    def _is_label(self, cell: str) -> bool:
        """Returns whether a cell holds only labels of the model."""
        separator = self.input_format.label_separator
        parts = cell.split(separator) if separator else [cell]
        return all(part.strip() in self.labels for part in parts)

    def _joined(self, item: Any, place: Place) -> bytes:
        """Returns an item's cells or tokens as one text, with spaces between them."""
        parts = []
        for cell in self.cells_of(item, place):
            parts += cell if isinstance(cell, list) else [cell]
        if not all(isinstance(part, str) for part in parts):
            raise DataError(place, f"expected a string, got {show(item)}")
        return " ".join(parts).encode(errors="replace")

    def cells_of(self, item: Any, place: Place) -> list[Any]:
        """Returns what the model reads of a record. Anything else stands for itself."""
        if not isinstance(item, dict):
            return [_as_cell(item) if item is None or isinstance(item, bytes) else item]
        record = fields_of(item)
        names = [str(name) for name in record]
        if len(names) == 1 and not re.fullmatch(LABEL, names[0]):
            columns = [0]
        else:
            columns = text_keys(names, self._role(None))
        if not columns:
            problem = f"cannot tell which of {show(names)} is the text; name it as `column`"
            raise DataError(place, problem)
        cells = list(record.values())
        return [_as_cell(cells[column]) for column in columns]

    def kind_of_input(self, flags: Flags, path: Path) -> Any:
        """Returns "text", "table" or "files", or None if the reader is to find that out."""
        table_flags = [name for name in ("column", "header") if getattr(flags, name) is not None]
        if table_flags and flags.format not in (None, "table"):
            raise ConfigError(flag(table_flags[0]), "needs a table; remove it, or remove --format")
        if flags.format or table_flags:
            return flags.format
        if self.input_format.folders and _names_several_files(path):
            return "files"
        if flags.names_columns_to_keep():
            return "table"
        return None if self.finds_tables else "text"

    def _options(self, kind: Any, flags: Flags) -> TextOptions:
        encoding = self.input_format.encoding or "utf-8"
        separator = self.input_format.separator
        role = self._role(flags.column)
        return TextOptions(kind, role, encoding, separator, self.labels, flags.header)

    def _role(self, column: str | int | None) -> Role:
        """Describes the column to read, given the value of --column."""
        trained = self.input_format.names_of("text") if column is None else []
        return Role("--column", column_of(column), self.column_names, trained)


class PairInput(TextInput):
    """Reads two texts per input, and joins them as `joined_pair` does."""

    def rows(self, objects: Any) -> Iterator[Any]:
        return rows_of(objects, (), "texts")

    def from_file(self, flags: Any, path: Path) -> Inputs:
        if flags.format not in (None, "table"):
            raise ConfigError("--format", "must be 'table' for a model of pairs; remove it")
        trained = self.input_format.names_of("pair") if flags.pair_column is None else []
        second = Role("--pair_column", column_of(flags.pair_column), "text_pair", trained)
        pairs = read_pairs(path, self._options("table", flags), second)
        return ((place, self.checked(text.encode(), place)) for place, text in pairs)

    def text_of(self, item: Any, place: Place) -> bytes:
        """Takes a list of two texts, or a record that has both."""
        second_names = [*self.input_format.names_of("pair"), "text_pair"]
        pair = item
        if isinstance(item, dict):
            pair = _sides_of_record(item, second_names)
        if isinstance(pair, list) and len(pair) > 2:
            pair = self._sides_of_row(pair, place)
        if not isinstance(pair, list) or len(pair) != 2:
            fix = f"give two texts, or a record with {second_names[0]!r}"
            raise DataError(place, f"{show(item)} is no pair; {fix}")
        texts = []
        for side in pair:
            if isinstance(side, list) and len(side) > 1:
                raise DataError(place, f"{show(side)} is no text; give two texts, or a record")
            texts.append(self._joined(_as_cell(side), place).decode())
        return joined_pair(*texts).encode()

    def _sides_of_row(self, row: list[Any], place: Place) -> list[Any] | None:
        """Returns the two texts of a row with further cells, if training numbered the second."""
        second = self._trained_numbers(_PAIR_COLUMN, len(row))
        if not second:
            return None
        rest: list[Any] = list(row)
        rest[second[0]] = None
        first = " ".join(str(_as_cell(cell)) for cell in self.texts_in_row(rest, place))
        return [first, row[second[0]]]


def _as_cell(value: Any) -> Any:
    """Returns a number, bytes or a missing value as the text that training reads for it."""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int | float):
        return cell_of({0: value}, 0)  # It takes a record and a key, so one is made up.
    if isinstance(value, datetime.date):
        return str(value)
    return value


def _sides_of_record(record: dict[Any, Any], second_names: list[str]) -> list[Any] | None:
    """Returns the two sides of a pair, or None if one of the values may be a label.

    If a key names the second text, the first side is the rest of the record, in which the caller
    finds the text. Otherwise it returns all values but notes such as an id, and the caller checks
    that there are two.
    """
    keys = {str(key).lower(): key for key in record}
    for name in second_names:
        if name.lower() in keys:
            rest = dict(record)
            second = rest.pop(keys[name.lower()])
            return [rest, second]
    has_label_key = any(re.fullmatch(NUMBER, str(key)) for key in record)  # As "label" or "score".
    if has_label_key:
        return None
    return [value for key, value in record.items() if not is_note_name(str(key))]


def _names_several_files(path: Path) -> bool:
    """Whether it is a folder or a glob."""
    return path != STDIN and not path.is_file() and input_files(path) != [path]
