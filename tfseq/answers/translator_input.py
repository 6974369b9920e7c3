"""Reads what a translator is asked about: sources to translate, or pairs to score."""

import dataclasses
import re
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.answers.flags import TranslatorFlags
from tfseq.core.errors import ConfigError, DataError, Place, flag, show
from tfseq.formats.detect.header import SOURCE, TARGET
from tfseq.formats.files import STDIN
from tfseq.formats.pairs import MAX_SENTENCE_BYTES, input_pairs, pair_role
from tfseq.formats.text import TextFile
from tfseq.formats.texts import input_files
from tfseq.serving.flags import column_of
from tfseq.serving.text_input import Inputs, TextInput

MAX_TEXT_BYTES = 1 << 20  # So long a text takes minutes.

# The indices of the two sides in the training option `columns`.
_SOURCE_COLUMN = 0
_TARGET_COLUMN = 1


class Pair(NamedTuple):
    source: bytes
    translation: bytes


@dataclasses.dataclass(frozen=True)
class SourceInput(TextInput):
    """Reads the texts to translate, whose limit is lower than that of other texts."""

    column_names: str = f"{SOURCE}|(?i:text)"
    object_keys: tuple[str, ...] = ("source", "target")

    def checked(self, text: bytes, place: Place) -> bytes:
        if len(text) > MAX_TEXT_BYTES:
            raise DataError(place, f"is longer than {MAX_TEXT_BYTES >> 20} MiB; split it")
        return text

    def texts_in_row(self, row: list[Any], place: Place) -> list[Any]:
        """Returns the source. Two cells are a source and its translation, as in training."""
        if len(row) == 2 and not self._trained_numbers(_SOURCE_COLUMN, len(row)):
            return row[:1]
        return super().texts_in_row(row, place)

    def translation_of(self, item: Any, place: Place) -> bytes | None:
        """Returns the translation that a row or a record gives beside its source, if any."""
        if isinstance(item, dict) and list(item) == list(range(len(item))):  # It has no names.
            item = list(item.values())
        if isinstance(item, list) and len(item) > 1:
            columns = self._trained_numbers(_TARGET_COLUMN, len(item))
            if columns:
                return self._text_of_cell(item[columns[0]], place)
            if len(item) == 2:
                return self._text_of_cell(item[1], place)
        if isinstance(item, dict) and len(item) > 1:
            trained_names = self.input_format.names_of("both")[1:]
            names = [name for name in item if name in trained_names]
            names = names or [name for name in item if re.fullmatch(TARGET, str(name))]
            if names:
                return self._text_of_cell(item[names[0]], place)
        return None

    def _text_of_cell(self, cell: Any, place: Place) -> bytes:
        return self.text_of({"text": cell}, place)  # In a record, a number counts as a text too.

    def pair_of(self, flags: TranslatorFlags, item: Any, place: Place) -> Pair:
        """Returns the two sides of a Python object."""
        if flags.pair_column is not None:  # Then the item has just the two chosen cells.
            source, translation = (self._text_of_cell(cell, place) for cell in item)
            return _checked_pair(source, translation, place)
        given = self.translation_of(item, place)
        if given is None:
            fix = "give a source with its translation, or a record with 'source' and 'target'"
            raise DataError(place, f"{show(item)} is no pair; {fix}")
        return _checked_pair(self.text_of(item, place), given, place)

    def pairs_from_file(self, flags: TranslatorFlags, path: Path) -> Inputs:
        """Yields the Pair of each row, after its place. It finds the columns as training does."""
        if flags.format not in (None, "table"):
            raise ConfigError(flag("format"), "must be 'table' for pairs; remove it")
        role = pair_role(self.input_format.column_options, self.input_format.names_of("both"))
        if flags.column is not None:
            columns: list[Any] = [column_of(flags.column), column_of(flags.pair_column)]
            role = pair_role(columns)
        role = role._replace(option="--column")
        encoding = self.input_format.encoding or "utf-8"
        for file_path in input_files(path):
            file = TextFile(file_path, encoding, first_line=file_path == STDIN)
            for place, sides in input_pairs(file, role, self.input_format.separator, flags.header):
                source, translation = (side.encode() for side in sides)
                yield place, _checked_pair(source, translation, place)


def _checked_pair(source: bytes, translation: bytes, place: Place) -> Pair:
    size = max(len(source), len(translation))
    if size > MAX_SENTENCE_BYTES:
        problem = f"a side has {size:,} bytes, and the limit is {MAX_SENTENCE_BYTES:,}"
        raise DataError(place, f"{problem}; score each sentence with its translation")
    return Pair(source, translation)
