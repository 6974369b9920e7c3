"""Any files, or Python's help, as one stream of bytes or of subwords."""

import codecs
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from pydoc_data import topics
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.logs import log
from tfseq.core.options import Positive, Range, Rate, parameters
from tfseq.core.structs import Cut, Field, Tensor
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.streams import Streams
from tfseq.formats.checks import Allow
from tfseq.formats.files import BLOCK, find_files, other_format, read_blocks
from tfseq.formats.objects import objects_as_text
from tfseq.formats.text import marked_encoding
from tfseq.sources.base import Source, register_source
from tfseq.sources.running_text import TextLines, unseen_lines
from tfseq.sources.split import Splittable
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.byte_pieces import BytePieceVocabulary
from tfseq.vocab.closed import ByteVocabulary

_MOST_BINARY = 0.01  # The share of a folder's bytes that may lie in files that are no text.


class Text(NamedTuple):
    """The bytes that one data set is made of."""

    data: np.ndarray
    digest: str
    note: str = ""  # For its description.


@register_source("ByteCorpus")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ByteCorpus(Splittable):
    """A file, a folder or a glob, joined in name order. All 256 bytes are the vocabulary."""

    task = "language_model"
    units = {"data": ("byte", "piece")}
    shared_options: ClassVar[tuple[str, ...]] = ("allow",)
    training_options: ClassVar[tuple[str, ...]] = ("subwords",)
    batch_options = ("seq_len", "batch_num_seqs", "allow")
    is_benchmark: ClassVar[bool] = False  # Its parts are fixed, whatever they share.

    path: str  # What to read. Compressed files are unpacked; nothing else is changed.
    seq_len: Positive  # The chunk length.
    subset: Literal["training", "validation", "test"] | None = None  # 90%, 5%, 5%, or all.
    held_out: Rate | None = None  # The share of "validation", in place of those 5%.
    batch_num_seqs: Positive | None = None  # The number of streams. The default is `max_seqs`.
    subwords: Annotated[int, Range(256, 200_001)] | None = None  # Pieces to use in place of bytes.
    allow: Allow = None  # The checks to pass over.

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

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        found = given.get("data")
        if not found or found.max_length or (found.unit == "piece") != bool(self.subwords):
            found = self._learned(cache) if self.subwords else self.new_vocabulary(cache)
        return dict.fromkeys(self.fields(), found)

    def new_vocabulary(self, cache: Cache) -> Vocabulary:
        return ByteVocabulary()

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        vocabulary, entry = vocabularies["data"], self.entry(cache)
        self._check_text(entry, batching)
        if vocabulary.unit == "piece":
            text = self.text(entry, batching, cache)
            pieces = self.pieces(vocabulary, text.data, text.digest, cache)
            dataset = self.lay_out(pieces, text.digest, None, batching)
            dataset.description += f"; {len(text.data) / (len(pieces) - 1):.2f} bytes per piece"
            return self.described(dataset, text, cache)
        ids = vocabulary.lookup(ByteVocabulary().symbols)
        if np.any(ids[entry.facts["values"]] < 0):
            self._check_known(self.part(entry)[0], self.span(len(entry.arrays["bytes"]))[0], ids)
        text = self.text(entry, batching, cache)
        return self.described(self.lay_out(text.data, text.digest, ids, batching), text, cache)

    def text(self, entry: Entry, batching: Batching, cache: Cache) -> Text:
        """Returns its subset. A held-out one comes without the lines that training has seen."""
        data, digest = self.part(entry)
        if self.subset in (None, "training") or self.is_benchmark or self.edition < 3:
            return Text(data, digest)
        training = TextLines.of_bytes(*self.part(entry, "training"), cache).telling_fingerprints()
        lines = TextLines.of_bytes(data, digest, cache)
        part = unseen_lines(lines, training, batching.trained_on, self.checks(batching))
        if not part.suffix:
            return Text(data, digest)

        def copy(writer: Writer) -> dict[str, Any]:
            for block in part.blocks(data, lines.starts):
                writer.append("bytes", block)
            return {}

        digest += part.suffix
        return Text(
            cache.get([], ["unseen lines", digest], copy).arrays["bytes"], digest, part.note
        )

    def described(self, dataset: Dataset, text: Text, cache: Cache) -> Dataset:
        """Tells `dataset` of the text that it was made of."""

        def fingerprints() -> np.ndarray:
            return TextLines.of_bytes(text.data, text.digest, cache).telling_fingerprints()

        dataset.read_fingerprints = fingerprints
        dataset.description += text.note
        return dataset

    def _check_text(self, entry: Entry, batching: Batching) -> None:
        checks, facts = self.checks(batching), entry.facts
        if facts["no_text"]:
            file, problem, is_certain = facts["no_text"]
            is_much = facts["binary_bytes"] > _MOST_BINARY * len(entry.arrays["bytes"])
            checks.report("binary", problem, is_certain or (is_much and checks.strict), file)
        if facts["wrapped"]:
            file, problem = facts["wrapped"]
            checks.report("binary", problem, checks.strict, file)
        if batching.training and facts["oddity"]:
            log.warning("%s. A byte model learns the bytes as they are", facts["oddity"])

    def with_held_out(self, dev: Source) -> Source | None:
        """Refuses, since all of the text would include its test part."""
        return Source.with_held_out(self, dev)

    def with_file(self, path: str) -> Source:
        rows = self.batch_num_seqs
        return ByteCorpus(path=path, seq_len=self.seq_len, batch_num_seqs=rows, allow=self.allow)

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        kept = {key: x for key, x in options.items() if key in parameters(ByteCorpus)}
        return {**kept, "class": "ByteCorpus", "path": path}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place, of_bytes=True)

    def lay_out(self, data: Tensor, digest: str, ids: Tensor, batching: Batching) -> Dataset:
        rows = batching.rows(self.seq_len, self.batch_num_seqs)
        return Streams(data, rows, self.seq_len, digest, ids)

    def span(self, size: int, subset: str | None = None) -> tuple[int, int]:
        """Returns the range of `subset`, or else of its own, among `size` bytes."""
        subset = subset or self.subset
        if not subset:
            return 0, size
        test_start = size - size // 20
        dev_size = size // 20 if self.held_out is None else int(size * self.held_out)
        dev_start = max(0, test_start - dev_size)
        spans = {"training": (0, dev_start), "validation": (dev_start, test_start)}
        return {**spans, "test": (test_start, size)}[subset]

    def files(self) -> list[Path]:
        return find_files(self.path)

    def blocks(self, file: Path) -> Iterator[bytes]:
        return read_blocks(file, progress=True)

    def entry(self, cache: Cache) -> Entry:
        """Returns all the bytes, with the values that occur."""
        files = self.files()

        def encode(writer: Writer) -> dict[str, Any]:
            counts = np.zeros(256, np.int64)
            facts: dict[str, Any] = dict(oddity=None, wrapped=None, no_text=None, binary_bytes=0)
            writer.append("bytes", np.zeros(0, np.uint8))
            for file in files:
                problem = None
                for number, block in enumerate(self.blocks(file)):
                    if number == 0:
                        facts["oddity"] = facts["oddity"] or _oddity(file, block)
                        facts["wrapped"] = facts["wrapped"] or _wrapped(file, block)
                        problem = other_format(block)
                    if problem:
                        is_certain = len(files) == 1 or "LFS" in problem
                        facts["no_text"] = facts["no_text"] or (str(file), problem, is_certain)
                        facts["binary_bytes"] += len(block)
                    values = np.frombuffer(block, np.uint8)
                    counts += np.bincount(values, minlength=256)
                    writer.append("bytes", values)
            return {"values": np.flatnonzero(counts).tolist(), **facts}

        return cache.get(files, ["bytes", self.recipe()], encode)

    def recipe(self) -> Any:
        """Returns all that `blocks` depends on, beside the files."""
        return type(self).__name__

    def part(self, entry: Entry, subset: str | None = None) -> tuple[np.ndarray, str]:
        """Returns the bytes of `subset`, or else of its own, and their digest."""
        size = len(entry.arrays["bytes"])
        first, last = self.span(size, subset)
        if last - first < 2:
            part = f"the {subset or self.subset} part" if self.subset else "it"
            raise DataError(self.path, f"has {size} bytes, so {part} is under 2; give more text")
        return entry.arrays["bytes"][first:last], f"{entry.digest}:{first}-{last}"

    def _learned(self, cache: Cache) -> Vocabulary:
        (data, digest), size = self.part(self.entry(cache)), self.subwords or 0
        recipe = ["learned pieces", digest, size]
        entry = cache.get([], recipe, lambda _: BytePieceVocabulary.learn(data, size).to_json())
        return Vocabulary.from_json(entry.facts)

    def pieces(self, vocabulary: Any, data: np.ndarray, digest: str, cache: Cache) -> np.ndarray:
        def encode(writer: Writer) -> dict[str, Any]:
            # The start comes first, so that every byte is scored.
            writer.append("ids", np.array([vocabulary.start_id], np.int32))
            for ids in vocabulary.encode_long(data):
                writer.append("ids", ids)
            return {}

        return cache.get([], ["pieces", digest, vocabulary.digest()], encode).arrays["ids"]

    def _check_known(self, data: np.ndarray, offset: int, ids: np.ndarray) -> None:
        for start in range(0, len(data), BLOCK):
            for place in start + np.flatnonzero(ids[data[start : start + BLOCK]] < 0):
                byte, known = (
                    f"byte 0x{data[place]:02X} at offset {offset + place}",
                    np.sum(ids >= 0),
                )
                problem = f"is not among the model's {known} bytes, so the score would be infinite"
                fix = "remove it, or train on a ByteCorpus, which has all 256"
                raise DataError(self.path, f"{byte} {problem}; {fix}")


def _wrapped(file: Path, head: bytes) -> tuple[str, str] | None:
    """Words the problem of a file with text whose bytes are not those that prompts will have."""
    encoding = marked_encoding(head)
    if encoding and not encoding.startswith("utf-8"):
        return str(file), f"starts with a {encoding} byte-order mark (BOM); convert it to UTF-8"
    if head[257:262] == b"ustar":
        return str(file), "is a tar archive, headers included; unpack it"
    return None


def _oddity(file: Path, head: bytes) -> str | None:
    if head.startswith(codecs.BOM_UTF8):
        return f"{file} starts with a utf-8 byte-order mark (BOM)"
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
