"""What the cache holds of labelled texts: their words and labels, and the texts as they were."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from tfseq.core.errors import DataError, printable, show
from tfseq.data.cache import Cache, Entry, SequenceWriter, WordCounter, Writer
from tfseq.data.fingerprints import combine, fingerprint_texts
from tfseq.formats.files import BLOCK
from tfseq.formats.labelled import PAIR_MARK, Reader
from tfseq.vocab.tokenizer import Tokenizer

MAX_LABEL_LENGTH = 1000

_QUOTED_BYTES = 300
_LINE_FEED = b"\xff"  # Stands for one within a text; UTF-8 never has this byte.


class Texts:
    """The examples' texts and places. The files are read for them on first use."""

    def __init__(self, readers: list[Reader], cache: Cache) -> None:
        self._readers, self._cache = readers, cache

    @functools.cached_property
    def entry(self) -> Entry:
        files = [file for reader in self._readers for file in reader.files()]
        return self._cache.get(files, ["raw texts", repr(self._readers)], self._write)

    def blocks(self) -> Iterator[list[bytes]]:
        """Yields all texts, about a quarter of a megabyte at a time."""
        data, ends, first = self.entry.arrays["bytes"], self.entry.arrays["ends"], 0
        while first + 1 < len(ends):
            last = max(first + 1, int(np.searchsorted(ends, ends[first] + BLOCK // 4)) - 1)
            texts = data[ends[first] : ends[last]].tobytes().split(b"\n")[:-1]
            yield [text.replace(_LINE_FEED, b"\n") for text in texts]
            first = last

    def pair_fingerprints(self) -> np.ndarray:
        """Returns uint64 [N] for texts that are pairs. A pair in the other order is a copy."""

        def encode(writer: Writer) -> dict[str, Any]:
            for block in self.blocks():
                halves = [half for text in block for half in text.split(PAIR_MARK.encode())]
                pairs = fingerprint_texts(halves).fingerprints.reshape(len(block), 2)
                writer.append("pairs", combine([pairs.min(1), pairs.max(1)]))
            return {}

        return self._cache.get([], ["pair fingerprints", self.entry.digest], encode).arrays["pairs"]

    def quote(self, number: int) -> str:
        arrays = self.entry.arrays
        start, end = arrays["ends"][number : number + 2]
        text = arrays["bytes"][start : min(end - 1, start + _QUOTED_BYTES)].tobytes()
        text = text.replace(_LINE_FEED, b" ")
        file, line = self.entry.facts["files"][arrays["files"][number]], arrays["lines"][number]
        place = f"{file}:{line}" if line else file
        return printable(f"{place}: {text.decode(errors='ignore').strip()}")

    def _write(self, writer: Writer) -> dict[str, Any]:
        files, rows, size, flushed = dict[str, int](), list[Any](), 0, 0

        def flush() -> None:
            writer.append("bytes", np.frombuffer(b"".join(row[0] for row in rows), np.uint8))
            for column, name in enumerate(("ends", "files", "lines"), 1):
                writer.append(name, np.array([row[column] for row in rows], np.int64))
            rows.clear()

        writer.append("ends", np.zeros(1, np.int64))
        for reader in self._readers:
            for line, _, text in reader.examples():
                file, line = (reader.path.name, line) if isinstance(line, int) else (str(line), 0)
                size += len(data := text.encode().replace(b"\n", _LINE_FEED) + b"\n")
                rows.append((data, size, files.setdefault(file, len(files)), line))
                if size > flushed + BLOCK:
                    flushed = size
                    flush()
        flush()
        return {"files": list(files)}


def write_words(readers: list[Reader], tokenizer: Tokenizer, writer: Writer) -> dict[str, Any]:
    """Stores the words as numbers, and as "labels" the number of each example's label cell."""
    counter, texts, facts = WordCounter(), SequenceWriter(writer), dict[str, Any]()
    classes = WordCounter()
    for labels, text in _tokenized(_blocks(readers, facts), tokenizer):
        texts.append(*counter.add_lines(text))
        writer.append("labels", classes.add_words(labels) - 1)
    counter.write(writer)
    return {**facts, "labels": classes.write_labels(writer)}


Block = tuple[list[bytes], list[str]]  # Labels and texts.


def _tokenized(
    blocks: Iterator[Block], tokenizer: Tokenizer
) -> Iterator[tuple[list[bytes], bytes]]:
    """Joins each block's texts as lines, and tokenizes them on another core, one block ahead."""

    def spaced(labels: list[bytes], texts: list[str]) -> tuple[list[bytes], bytes]:
        return labels, tokenizer.spaced_lines(texts)

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(spaced, *next(blocks))
        for block in blocks:
            ready, pending = pending, pool.submit(spaced, *block)
            yield ready.result()
        yield pending.result()


def _blocks(readers: list[Reader], facts: dict[str, Any]) -> Iterator[Block]:
    """Yields about a megabyte at a time of clean labels, and of texts without line feeds.

    `facts` receives where each label first stands, and each file's first and last example.
    """
    labels, texts, size, clean = list[bytes](), list[str](), 0, dict[str, bytes]()
    facts.update(places={}, edges=[], repeated=0, size=0)

    def described(line: object, label: str, text: str) -> list[str]:
        place, name = (
            f"{reader.path}:{line}" if isinstance(line, int) else str(line),
            " ".join(label.split()),
        )
        most = MAX_LABEL_LENGTH * (100 if reader.several else 1)
        if not 0 < len(name) <= most:
            raise DataError(place, f"the label is {show(name)}; give 1 to {most} characters")
        return [place, text[:100].strip(), name.encode(errors="replace").decode()]

    options = dict[str, Any](unit=" texts", unit_scale=True, leave=False, disable=None, delay=1)
    with tqdm(desc="reading", **options) as bar:
        for reader in readers:
            edges, before = list[list[str]](), None
            for line, label, text in reader.examples():
                if label not in clean or before is None:
                    place, _, name = row = described(line, label, text)
                    clean[label], edges = name.encode(), edges or [row]
                    facts["places"].setdefault(name, place)
                if line == before and reader.kind == "fasttext":
                    facts["repeated"] += 1
                before = line
                labels.append(clean[label])
                texts.append(text.replace("\n", " "))
                if (size := size + len(text) + 1) > BLOCK:
                    facts["size"] += size
                    yield labels, texts
                    bar.update(len(texts))
                    labels, texts, size = [], [], 0
            facts["edges"].append([*edges, described(line, label, text)] if edges else [])
    facts["size"] += size
    yield labels, texts
