"""Reads labelled texts into the cache: their words and labels, and the texts as they were."""

import dataclasses
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import (
    DataError,
    Line,
    Place,
    place_from_json,
    place_to_json,
    printable,
    show,
)
from tfseq.core.logs import progress_bar
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import SequenceWriter, WordCounter
from tfseq.data.fingerprints import combine, fingerprint_texts
from tfseq.formats.files import BLOCK
from tfseq.formats.labelled import PAIR_MARK, Reader
from tfseq.preprocess.input_format import InputFormat
from tfseq.sources.encoding import Examples
from tfseq.sources.split import sentence_fingerprints
from tfseq.vocab.tokenizer import Tokenizer

MAX_LABEL_LENGTH = 1000

_MAX_LABELS_PER_CELL = 100  # A cell with several labels may be this many times as long as one.
_QUOTED_BYTES = 300  # Of a text, in a report.
_EDGE_CHARACTERS = 100  # Of the first and the last text, which are kept for the checks.
_STORED_LINE_FEED = b"\xff"  # Replaces a line feed within a text. UTF-8 never has this byte.


@dataclasses.dataclass(frozen=True)
class LabelledCorpus:
    """The N examples that `readers` yield. Each part is read on first use, unless it is cached."""

    readers: list[Reader]
    tokenizer: Tokenizer
    has_pairs: bool
    cache: Cache

    @functools.cached_property
    def words(self) -> Entry:
        """The texts as word numbers. Its facts are those of `_Survey`, and the label cells.

        A cell is the text in an example's label column, such as "spam" or "sport,news".
        """
        recipe = ["labelled", repr(self.readers), repr(self.tokenizer)]
        return self.cache.get(self._files(), recipe, self._write_words)

    @functools.cached_property
    def raw(self) -> Entry:
        """The texts as they were, and the file and line of each."""
        return self.cache.get(self._files(), ["raw texts", repr(self.readers)], self._write_raw)

    @property
    def cell_numbers(self) -> np.ndarray:
        """The number [N] of each example's label cell, among the distinct cells."""
        return self.words.arrays["labels"]

    def cell_places(self) -> dict[str, Place]:
        """Returns where each distinct label cell first stands."""
        return {cell: place_from_json(x) for cell, x in self.words.facts["places"].items()}

    def input_format(self, column_options: list[Any], label_separator: str | None) -> InputFormat:
        """Returns what was found of the first file's layout, for reading other files by it."""
        names = self.readers[0].columns()
        folders = names.pop("folders", False)
        return InputFormat(
            column_names=names,
            column_options=column_options,
            label_separator=label_separator,
            folders=folders,
        )

    def blocks(self) -> Iterator[list[bytes]]:
        """Yields all raw texts, about a quarter of a megabyte at a time."""
        data = self.raw.arrays["bytes"]
        ends = self.raw.arrays["ends"]
        first = 0
        while first + 1 < len(ends):
            fitting = int(np.searchsorted(ends, ends[first] + BLOCK // 4)) - 1
            last = max(first + 1, fitting)
            lines = data[ends[first] : ends[last]].tobytes().split(b"\n")[:-1]
            yield [line.replace(_STORED_LINE_FEED, b"\n") for line in lines]
            first = last

    def examples(self) -> Examples:
        return Examples(lambda: map(tf.constant, self.blocks()), lambda: self.raw.digest)

    def fingerprints(self) -> np.ndarray:
        """Returns a hash, uint64 [N], that copies share. A pair in the other order is a copy."""
        if not self.has_pairs:
            return sentence_fingerprints(self.words, self.cache).fingerprints

        def write(writer: Writer) -> dict[str, Any]:
            for block in self.blocks():
                texts = [text for pair in block for text in pair.split(PAIR_MARK.encode())]
                pairs = fingerprint_texts(texts).fingerprints.reshape(len(block), 2)
                writer.append("pairs", combine([pairs.min(axis=1), pairs.max(axis=1)]))
            return {}

        return self.cache.get([], ["pair fingerprints", self.raw.digest], write).arrays["pairs"]

    def quote(self, number: int) -> str:
        """Returns the place of an example, and the start of its text."""
        arrays = self.raw.arrays
        start, end = arrays["ends"][number : number + 2]
        end = min(end - 1, start + _QUOTED_BYTES)
        text = arrays["bytes"][start:end].tobytes().replace(_STORED_LINE_FEED, b" ")
        place = self.raw.facts["files"][arrays["files"][number]]
        line = arrays["lines"][number]
        if line:
            place = Line(place, int(line))
        return printable(f"{place}: {text.decode(errors='ignore').strip()}")

    def _files(self) -> list[Path]:
        return [file for reader in self.readers for file in reader.files()]

    def _write_words(self, writer: Writer) -> dict[str, Any]:
        words = WordCounter()
        cells = WordCounter()
        texts = SequenceWriter(writer)
        survey = _Survey()
        for labels, lines in _tokenized(_blocks(self.readers, survey), self.tokenizer):
            texts.append(*words.add_lines(lines))
            writer.append("labels", cells.add_words(labels) - 1)  # Cells are numbered from 0.
        words.write(writer)
        return {**vars(survey), "labels": cells.write_labels(writer)}

    def _write_raw(self, writer: Writer) -> dict[str, Any]:
        """Stores the texts as lines of "bytes", with the "ends", "files" and "lines" of each."""
        file_numbers: dict[str, int] = {}
        texts: list[bytes] = []
        places: list[tuple[int, int, int]] = []
        size = 0
        flushed = 0

        def flush() -> None:
            writer.append("bytes", np.frombuffer(b"".join(texts), np.uint8))
            columns = np.array(places, np.int64).reshape(-1, 3).T
            for name, column in zip(("ends", "files", "lines"), columns, strict=True):
                writer.append(name, column)
            texts.clear()
            places.clear()

        writer.append("ends", np.zeros(1, np.int64))
        for reader in self.readers:
            for line, _, text in reader.examples():
                file = reader.path.name
                if isinstance(line, Line):
                    file = Path(line.path).name
                    line = line.number
                elif not isinstance(line, int):  # The text is a file of its own.
                    file = str(line)
                    line = 0
                stored = text.encode().replace(b"\n", _STORED_LINE_FEED) + b"\n"
                size += len(stored)
                texts.append(stored)
                places.append((size, file_numbers.setdefault(file, len(file_numbers)), line))
                if size > flushed + BLOCK:
                    flushed = size
                    flush()
        flush()
        return {"files": list(file_numbers)}


@dataclasses.dataclass
class _Survey:
    """What reading notes for the checks.

    Attributes:
        places: Where each label cell first stands.
        edges: For each file, the place, text and label of its first and its last example.
        repeated: The examples that are a further label of a fastText line.
        size: The characters of all texts.
    """

    places: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    edges: list[list[list[Any]]] = dataclasses.field(default_factory=list)
    repeated: int = 0
    size: int = 0


class _Block(NamedTuple):
    labels: list[bytes]
    texts: list[str]


def _tokenized(
    blocks: Iterator[_Block], tokenizer: Tokenizer
) -> Iterator[tuple[list[bytes], bytes]]:
    """Yields each block's labels, and its texts as lines of words.

    Another core splits one block while this one reads the next.
    """

    def split(block: _Block) -> tuple[list[bytes], bytes]:
        return block.labels, tokenizer.spaced_lines(block.texts)

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(split, next(blocks))
        for block in blocks:
            ready = pending
            pending = pool.submit(split, block)
            yield ready.result()
        yield pending.result()


def _blocks(readers: list[Reader], survey: _Survey) -> Iterator[_Block]:
    """Yields clean labels, and texts without line feeds, about a megabyte at a time."""
    labels: list[bytes] = []
    texts: list[str] = []
    size = 0
    clean_labels: dict[str, bytes] = {}
    bar = progress_bar(desc="reading", unit=" texts", unit_scale=True, delay=1)
    with bar:
        for reader in readers:
            edges = []
            previous_line = None
            for line, label, text in reader.examples():
                if previous_line is None:
                    edges.append(_edge_row(reader, line, label, text))
                if label not in clean_labels:
                    name = _clean_label(reader, line, label)
                    clean_labels[label] = name.encode()
                    survey.places.setdefault(name, place_to_json(_place(reader, line)))
                if line == previous_line and reader.kind == "fasttext":
                    survey.repeated += 1
                previous_line = line
                labels.append(clean_labels[label])
                texts.append(text.replace("\n", " "))
                size += len(text) + 1
                if size > BLOCK:
                    survey.size += size
                    yield _Block(labels, texts)
                    bar.update(len(texts))
                    labels = []
                    texts = []
                    size = 0
            if edges:
                edges.append(_edge_row(reader, line, label, text))
            survey.edges.append(edges)
    survey.size += size
    yield _Block(labels, texts)


def _place(reader: Reader, line: object) -> Place:
    """Returns where an example stands. `line` is a number, a Line, or the text's own file."""
    if isinstance(line, Line):
        return line
    if isinstance(line, int):
        return Line(reader.path, line)
    return str(line)


def _clean_label(reader: Reader, line: object, label: str) -> str:
    name = " ".join(label.split())
    limit = MAX_LABEL_LENGTH
    if reader.several:
        limit *= _MAX_LABELS_PER_CELL
    if not 0 < len(name) <= limit:
        problem = f"the label is {show(name)}; give 1 to {limit} characters"
        raise DataError(_place(reader, line), problem)
    return name.encode(errors="replace").decode()


def _edge_row(reader: Reader, line: object, label: str, text: str) -> list[Any]:
    start = text[:_EDGE_CHARACTERS].strip()
    return [place_to_json(_place(reader, line)), start, _clean_label(reader, line, label)]
