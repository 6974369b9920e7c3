"""Reads tables of recordings and transcripts, such as NeMo's manifests and Common Voice's files."""

import dataclasses
import itertools
import math
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import BadRow, DataError, Line, show
from tfseq.formats.audio import OTHER_SUFFIXES, SUFFIXES, Recording, is_audio
from tfseq.formats.detect.table import SEPARATORS, open_table
from tfseq.formats.input_rows import TableRow, input_rows
from tfseq.formats.records import json_kind
from tfseq.formats.table import Column, Role, Table
from tfseq.formats.text import TextFile

# The usual names of the two columns, the most telling first.
AUDIO_NAMES = (
    *("audio_filepath", "audio_path", "audio_file", "wav_filename", "audio", "wav"),
    *("path", "file_name", "filename", "file_path", "filepath", "file", "recording"),
)
TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "words", "wrd", "label")
_SPEAKER_NAMES = ("client_id", "speaker_id", "speaker", "spk_id", "spk")

_CLIPS = "clips"  # Common Voice keeps its recordings in this folder, beside its tables.
_AUDIO_FILE = re.compile(rf"(?i)\w({'|'.join(map(re.escape, SUFFIXES + OTHER_SUFFIXES))})\b")
_APOSTROPHES = re.compile(r"(?<=\w)['’](?=\w)")


class Transcribed(NamedTuple):
    recording: Recording
    text: str
    speaker: str  # It is empty if the table names none.


@dataclasses.dataclass(frozen=True)
class AudioTable:
    """A table in which one column has the paths of recordings, relative to the table's folder.

    With a column `offset`, a row is the part of its file that this and `duration` give in seconds.
    """

    table: Table
    audio_column: int

    @classmethod
    def open(
        cls, file: TextFile, audio: Role, separator: str | None = None, header: bool | None = None
    ) -> "AudioTable":
        keeps_quotes = False
        if not json_kind(file) and not file.is_workbook:
            lines = [line for line in file.first_lines() if line.strip()]
            if header is None and any(map(_AUDIO_FILE.search, lines)):
                header = not _AUDIO_FILE.search(lines[0])
            if not separator and not any(x in line for x in SEPARATORS for line in lines):
                separator = "\t"  # It is a list of paths.
            # Common Voice leaves the quotes of its sentences as they are, which only tabs allow.
            keeps_quotes = any("\t" in line for line in lines) and not _is_quoted(lines)
        table = open_table(file, [audio, text_role(None)], separator, header, speech=keeps_quotes)
        if not table.sample:
            raise DataError(file.path, "has no rows; check the path")
        return cls(table, _audio_column(table, audio))

    def recordings(self) -> Iterator[tuple[TableRow, Recording]]:
        """Yields every row that is not blank, with its recording."""
        for row, _ in input_rows(self.table, [self.audio_column]):
            if any(str(row.value(column) or "").strip() for column in range(self.table.width)):
                yield row, self._recording(row)

    def transcribed(self, text: Role) -> Iterator[Transcribed]:
        text_column = self._text_column(text)
        last_text = text if text_column == self.table.width - 1 else None
        header = self.table.lower_names()
        speaker_columns = self._speaker_columns()
        for row, cells in input_rows(self.table, [self.audio_column, text_column], last_text):
            path, transcript = (cell.strip() for cell in cells)
            # Files that were joined with `cat` repeat their header.
            is_header = header and path.lower() == header[self.audio_column]
            if (path or transcript) and not is_header:
                speaker = row.value(speaker_columns[0]) if speaker_columns else None
                speaker = "" if speaker is None else str(speaker).strip()
                yield Transcribed(self._recording(row), tidied(transcript), speaker)

    def about(self, text: Role) -> str:
        """Says in words how `transcribed` reads it."""
        return self.table.about(
            audio=[self.audio_column],
            text=[self._text_column(text)],
            speakers=self._speaker_columns(),
            segments=self._segment_columns(),
        )

    def _speaker_columns(self) -> list[int]:
        """Returns the one that names the speakers, or none."""
        return _named(self.table, _SPEAKER_NAMES)[:1]

    def _segment_columns(self) -> list[int]:
        """Without `offset`, a `duration` only describes the whole file."""
        if "offset" not in self.table.lower_names():
            return []
        return _named(self.table, ("offset", "duration"))

    def _text_column(self, role: Role) -> int:
        table = self.table
        columns = table.chosen(role) or _named(table, TEXT_NAMES)
        columns = [column for column in columns if column != self.audio_column]
        if not columns and table.width == 2:
            columns = [1 - self.audio_column]
        if not columns:
            problem = f"cannot tell which column has the transcripts; set `{role.option}`"
            raise DataError(table.path, problem, setting=role.setting)
        return columns[0]

    def _recording(self, row: TableRow) -> Recording:
        place = Line(row.path, row.number)
        name = str(row.value(self.audio_column) or "").strip()
        recording = Recording(place, name, _located(name, self.table.path.parent))
        try:
            if not name:
                raise BadRow(place, "names no recording; give its path, or remove the row")
            offset = self._seconds(row, "offset")
            if offset is None and not self._segment_columns():
                return recording
            duration = self._seconds(row, "duration") or None
        except BadRow as error:
            return dataclasses.replace(recording, flaw=str(error.problem))
        return dataclasses.replace(recording, offset=offset or 0.0, duration=duration)

    def _seconds(self, row: TableRow, name: str) -> float | None:
        if isinstance(row.values, dict):  # A key may first appear late in the file.
            value = row.values.get(name)
        else:
            value = next(map(row.value, _named(self.table, (name,))), None)
        if value is None or not str(value).strip():
            return None
        try:
            seconds = float(str(value).replace(",", "."))
        except ValueError:
            seconds = math.nan
        if not 0 <= seconds < math.inf:
            raise BadRow(row, f"its {name} is {show(value)}; give a number of seconds")
        return seconds


def audio_role(given: Column | None, option: str = "audio_column") -> Role:
    return Role(option, given, f"(?i:{'|'.join(AUDIO_NAMES)})")


def text_role(given: Column | None) -> Role:
    return Role("text_column", given, f"(?i:{'|'.join(TEXT_NAMES)})")


def tidied(text: str) -> str:
    """Returns a transcript in Unicode's form NFC, with single spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def folded(text: str) -> str:
    """Returns a transcript in lower case, and without punctuation but for apostrophes in words."""
    parts = [_without_punctuation(part) for part in _APOSTROPHES.split(text.lower())]
    return tidied("'".join(parts))


def _without_punctuation(text: str) -> str:
    """Puts a space in its place, except beside Chinese or Japanese, whose words have none."""
    runs = itertools.groupby(text, key=lambda x: unicodedata.category(x).startswith("P"))
    stretches = ["".join(run) for is_punctuation, run in runs if not is_punctuation]
    kept = stretches[:1]
    for before, after in itertools.pairwise(stretches):
        is_wide = any(unicodedata.east_asian_width(x) == "W" for x in (before[-1], after[0]))
        kept.append(after if is_wide else f" {after}")
    return "".join(kept)


def _is_quoted(lines: list[str]) -> bool:
    """Whether quotes are a spreadsheet's: they enclose whole cells, and are doubled within them."""
    cells = [cell for line in lines for cell in line.split("\t") if '"' in cell]
    are_enclosed = all(re.fullmatch(r'"([^"]|"")*"', cell.strip()) for cell in cells)
    return bool(cells) and are_enclosed


def _named(table: Table, usual_names: tuple[str, ...]) -> list[int]:
    names = table.lower_names()
    return [names.index(name) for name in usual_names if name in names]


def _audio_column(table: Table, role: Role) -> int:
    if chosen := table.chosen(role):
        return chosen[0]
    named = _named(table, AUDIO_NAMES)
    with_paths = [n for n, cells in enumerate(table.columns()) if any(map(is_audio, cells))]
    for column in named:
        if column in with_paths:
            return column
    if len(with_paths) == 1:
        return with_paths[0]
    if named:
        return named[0]
    problem = f"cannot tell which column has the paths of recordings; set `{role.option}`"
    raise DataError(table.path, problem, setting=role.setting)


def _located(name: str, folder: Path) -> Path:
    """Returns the file that a cell names, or if there is none, the likeliest place for it."""
    usual = folder / os.path.expanduser(name)
    from_windows = folder / name.replace("\\", "/")
    for path in (usual, folder / _CLIPS / name, from_windows):
        if os.path.exists(path):
            return path
    return usual
