"""Reads text with a sentence per line into the cache, as one array of word numbers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, Line
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import WordCounter
from tfseq.formats.corpus_tables import table_texts
from tfseq.formats.detect.columns import text_keys
from tfseq.formats.detect.header import TEXT
from tfseq.formats.records import json_kind
from tfseq.formats.table import Role, json_table
from tfseq.formats.text import MAX_LINE_BYTES, TextFile, read_text
from tfseq.formats.texts import TextOptions, read_texts
from tfseq.sources.split import Part
from tfseq.vocab.tokenizer import Tokenizer

LINE_END = 0  # The number that WordCounter gives it. Words are numbered from 1.

_SPACES = (b" ", b"\n", b"\t", b"\r", b"\v", b"\f")


def read_word_lines(
    files: list[Path], encoding: str, format: str | None, tokenizer: Tokenizer, cache: Cache
) -> Entry:
    """Returns the lines of the files that are not blank, and the number of "blank_lines".

    The array "ids" has a LINE_END before each line's words, and one more after the last line.
    "starts" has the position of every LINE_END. So "a b" and "a" give the "ids" [0, 1, 2, 0, 1, 0]
    and the "starts" [0, 3, 5].
    """

    def write(writer: Writer) -> dict[str, Any]:
        words = WordCounter()
        writer.append("ids", np.array([LINE_END], np.int32))
        writer.append("starts", np.zeros(1, np.int64))
        num_written = 1
        last_written = LINE_END
        num_blank_lines = 0
        for file in files:
            for text in _texts(file, encoding, format):
                numbers = words.add_text(tokenizer.spaced_bytes(text))
                previous = np.concatenate([[last_written], numbers])[:-1]
                ends_blank_line = (numbers == LINE_END) & (previous == LINE_END)
                num_blank_lines += int(ends_blank_line.sum())
                numbers = numbers[~ends_blank_line]
                writer.append("ids", numbers)
                writer.append("starts", num_written + np.flatnonzero(numbers == LINE_END))
                num_written += len(numbers)
                if len(numbers):
                    last_written = numbers[-1]
        words.write(writer)
        return {"blank_lines": num_blank_lines}

    return cache.get(files, ["words", encoding, format, repr(tokenizer)], write)


def sentences_of(entry: Entry, part: Part, table: np.ndarray, cache: Cache) -> Sequences:
    """Returns the lines of `part`, laid out as in the entry. `table` maps word numbers to ids."""
    numbers = entry.arrays["ids"]
    starts = entry.arrays["starts"]
    if not part.suffix:
        return Sequences(numbers, starts, table)

    def copy(writer: Writer) -> dict[str, Any]:
        for block in part.blocks(numbers, starts):
            writer.append("ids", block)
        writer.append("ids", np.array([LINE_END], np.int32))
        writer.append("starts", np.zeros(1, np.int64))
        writer.append("starts", np.cumsum(np.diff(starts)[part.chosen]))
        return {}

    copied = cache.get([], ["sentences", entry.digest, part.suffix], copy)
    return Sequences(copied.arrays["ids"], copied.arrays["starts"], table)


def record_texts(file: TextFile) -> Iterator[str] | None:
    """Returns the texts of a table or of records, or None if the file is running text."""
    role = Role("text", None, TEXT)
    if not _has_text_records(file, role):
        return table_texts(file)
    records = read_texts(file.path, TextOptions("table", role, file.encoding, to_learn=True))
    return (text for _, text in records)


def _texts(path: Path, encoding: str, format: str | None) -> Iterator[bytes]:
    """Yields a file's text in parts. Of a table or of records, only the texts are read."""
    if format is None:
        texts = record_texts(TextFile(path, encoding))
        if texts:
            return (f"{text}\n".encode() for text in texts)
    return _blocks_of_whole_words(path, encoding)


def _has_text_records(file: TextFile, role: Role) -> bool:
    kind = json_kind(file)
    if not kind:
        return False
    keys = json_table(file, kind).header or []
    return bool(text_keys(keys, role))


def _blocks_of_whole_words(path: Path, encoding: str) -> Iterator[bytes]:
    """Yields a text in blocks that end at white space, so that a line may have any length.

    A line feed is added if the text does not end with one.
    """
    unfinished_word = b""
    line = 1
    is_line_ended = True
    for block in read_text(path, encoding, progress=True):
        if not block:
            continue
        text = unfinished_word + block
        cut = 1 + max(text.rfind(space) for space in _SPACES)
        whole_words = text[:cut]
        unfinished_word = text[cut:]
        is_line_ended = text.endswith(b"\n")
        line += whole_words.count(b"\n")
        if len(unfinished_word) > MAX_LINE_BYTES:
            problem = f"has over {MAX_LINE_BYTES >> 20} MiB without a space; separate the words"
            raise DataError(Line(path, line), problem)
        yield whole_words
    if not is_line_ended:
        yield unfinished_word + b"\n"
