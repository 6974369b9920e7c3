"""Any files, as one stream of bytes."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from pydoc_data import topics
from typing import Any, Literal

import numpy as np

from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.streams import Streams
from tfseq.errors import ConfigError, DataError
from tfseq.formats.files import BLOCK, find_files, read_blocks
from tfseq.formats.text import BOMS
from tfseq.options import Positive
from tfseq.sources.base import Source, Vocabularies, register_source
from tfseq.structs import Cut, Field
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.bytes import ByteVocabulary

log = logging.getLogger(__name__)


@register_source("ByteCorpus")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ByteCorpus(Source):
    """A file, a folder or a glob, joined in name order. All 256 bytes are the vocabulary.

    Attributes:
        path: What to read. Compressed files are unpacked; nothing else is changed.
        seq_len: The chunk length.
        subset: The first 90%, the next 5% or the last 5%; None is everything.
        batch_num_seqs: The number of streams. The default is `max_seqs`.
    """

    task = "language_model"
    units = {"data": ("byte",)}

    path: str
    seq_len: Positive
    subset: Literal["training", "validation", "test"] | None = None
    batch_num_seqs: Positive | None = None

    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(["data", "classes"], Field("int32", "data"))

    def cuts(self) -> dict[str, Cut]:
        return {"data": "stream"}

    def check(self, batching: Batching, carries_state: bool) -> None:
        batching.rows(self.seq_len, self.batch_num_seqs)
        batching.check_chunks(self.seq_len)
        if batching.training and batching.order != "default" and not self.batch_num_seqs:
            problem = f"{batching.order!r} would break the streams' order; remove the setting"
            raise ConfigError("batching", problem)

    def vocabularies(self, cache: Cache, given: Mapping[str, Vocabulary]) -> Vocabularies:
        return dict.fromkeys(self.fields(), given.get("data") or self.new_vocabulary(cache))

    def new_vocabulary(self, cache: Cache) -> Vocabulary:
        return ByteVocabulary()

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        ids, entry = vocabularies["data"].lookup(ByteVocabulary().symbols), self.entry(cache)
        first, last = self.span(len(entry.arrays["bytes"]))
        data = entry.arrays["bytes"][first:last]
        if len(data) < 2:
            part = f"the {self.subset} part" if self.subset else "it"
            size = len(entry.arrays["bytes"])
            raise DataError(self.path, f"has {size} bytes, so {part} is under 2; give more text")
        if batching.training and entry.facts["oddity"]:
            log.warning("%s. A byte model learns the bytes as they are", entry.facts["oddity"])
        if np.any(ids[entry.facts["values"]] < 0):
            self._check_known(data, first, ids)
        return self.lay_out(data, f"{entry.digest}:{first}-{last}", ids, batching)

    def with_file(self, path: str) -> Source:
        return ByteCorpus(path=path, seq_len=self.seq_len, batch_num_seqs=self.batch_num_seqs)

    def lay_out(
        self, data: np.ndarray, digest: str, ids: np.ndarray, batching: Batching
    ) -> Dataset:
        rows = batching.rows(self.seq_len, self.batch_num_seqs)
        return Streams(data, rows, self.seq_len, digest, ids)

    def span(self, size: int) -> tuple[int, int]:
        """Returns the range of this subset among `size` bytes."""
        dev_start, test_start = size - 2 * (size // 20), size - size // 20
        spans = {"training": (0, dev_start), "validation": (dev_start, test_start)}
        return {**spans, "test": (test_start, size)}[self.subset] if self.subset else (0, size)

    def files(self) -> list[Path]:
        return find_files(self.path)

    def blocks(self, file: Path) -> Iterator[bytes]:
        return read_blocks(file, progress=True)

    def entry(self, cache: Cache) -> Entry:
        """Returns all the bytes, with the values that occur."""
        files = self.files()

        def encode(writer: Writer) -> dict[str, Any]:
            counts, oddity = np.zeros(256, np.int64), None
            writer.append("bytes", np.zeros(0, np.uint8))
            for file in files:
                for number, block in enumerate(self.blocks(file)):
                    if number == 0:
                        oddity = oddity or _oddity(file, block)
                    values = np.frombuffer(block, np.uint8)
                    counts += np.bincount(values, minlength=256)
                    writer.append("bytes", values)
            return {"values": np.flatnonzero(counts).tolist(), "oddity": oddity}

        return cache.get(files, type(self).__name__, encode)

    def _check_known(self, data: np.ndarray, offset: int, ids: np.ndarray) -> None:
        for start in range(0, len(data), BLOCK):
            for place in start + np.flatnonzero(ids[data[start : start + BLOCK]] < 0):
                raise DataError(
                    self.path,
                    f"byte 0x{data[place]:02X} at offset {offset + place} is not among the "
                    f"model's {np.sum(ids >= 0)} bytes, so the score would be infinite; remove it, "
                    "or train on a ByteCorpus, which has all 256",
                )


def _oddity(file: Path, head: bytes) -> str | None:
    for bom, name in BOMS.items():
        if head.startswith(bom):
            return f"{file} starts with a {name} byte-order mark (BOM)"
    if head[257:262] == b"ustar":
        return f"{file} is a tar archive, headers included"
    return f"{file} has CRLF line ends" if b"\r\n" in head else None


@register_source("PythonDocs")
@dataclasses.dataclass(frozen=True, kw_only=True)
class PythonDocs(ByteCorpus):
    """The language reference behind Python's `help()`, as a ByteCorpus of about 400 kB."""

    path: str = dataclasses.field(default="pydoc_data.topics", init=False)

    def files(self) -> list[Path]:
        return [Path(topics.__file__)]

    def blocks(self, file: Path) -> Iterator[bytes]:
        # Topics repeat each other, which would put dev text into the training part.
        paragraphs = (part for text in topics.topics.values() for part in text.split("\n\n"))
        yield "\n\n".join(dict.fromkeys(paragraphs)).encode()
