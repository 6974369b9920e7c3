"""Running text as one stream of bytes or of pieces: any files, or Python's help."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from pydoc_data import topics
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.options import Positive, Range, Rate, parameters
from tfseq.core.structs import Cut, Field
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.streams import Chunks, Streams
from tfseq.formats.corpus_tables import table_texts
from tfseq.formats.files import BLOCK, find_files, read_blocks
from tfseq.formats.objects import objects_as_text
from tfseq.formats.records import json_kind
from tfseq.formats.text import Encoding, TextFile, read_text
from tfseq.formats.texts import documents
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.running_text import RunningText
from tfseq.sources.base import DataDict, OptionRoles, Source, Start, register_source
from tfseq.sources.byte_corpus import check_is_text, write_bytes
from tfseq.sources.text_files import PieceOption, check_path
from tfseq.sources.unseen_lines import TextLines, unseen_lines
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.byte_pieces import BytePieceVocabulary
from tfseq.vocab.closed import ByteVocabulary

# A text is cut into so many equal parts. Test is the last, and by default dev is the one before it.
_PARTS = 20


class Text(NamedTuple):
    """The bytes that one data set is made of."""

    data: np.ndarray
    digest: str
    note: str = ""  # For the data set's description.


@dataclasses.dataclass(eq=False, kw_only=True)
class ByteStream(PieceOption):
    """The base of the sources that join their files into one text. Its preprocessor is RunningText.

    The symbols are all 256 bytes, or `subwords` that are learned, or a pretrained model's `pieces`.
    """

    task = "language_model"
    option_roles = OptionRoles(
        inherited=("allow",),
        training=("subwords",),
        shaping=("pieces",),
        own_in_dev=("seq_len", "batch_num_seqs", "allow", "max_bytes"),
        limits=("max_bytes",),
    )
    is_benchmark: ClassVar[bool] = False  # If so, its parts are fixed, whatever lines they share.

    seq_len: Positive  # The chunk length. With `pieces`, it is at most the model's positions.
    subset: Literal["training", "validation", "test"] | None = None  # 90%, 5%, 5%, or all.
    held_out: Rate | None = None  # The share of "validation", in place of those 5%.
    max_bytes: Annotated[int, Range(2)] | None = None  # Keeps only the start of the subset.
    batch_num_seqs: Positive | None = None  # The number of streams. The default is `max_seqs`.
    subwords: Annotated[int, Range(256, 200_001)] | None = None  # Pieces to use in place of bytes.

    def __post_init__(self) -> None:
        self.units = {"data": ("piece",) if self.pieces else ("byte", "piece")}
        self.refuse_with_pieces(subwords=self.subwords, batch_num_seqs=self.batch_num_seqs)

    def paths(self) -> list[Path]:
        """Returns the files to join."""
        raise NotImplementedError

    def blocks(self, file: Path) -> Iterator[bytes]:
        """Yields the content of one of them."""
        raise NotImplementedError

    @property
    def reads_records(self) -> bool:
        """Whether only the texts of a table or of records are read."""
        return False

    def kind_of_records(self, file: Path) -> str | None:
        """Returns the kind of records in a file, if only their texts are read."""
        if not self.reads_records:
            return None
        return json_kind(TextFile(file, getattr(self, "encoding", "utf-8")))

    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(["data", "classes"], Field("int32", "data"))

    def cuts(self) -> dict[str, Cut]:
        # A pretrained model has learned positions, so it cannot carry a state.
        return {"data": "chunks" if self.pieces else "stream"}

    def check(self, batching: Batching, carries_state: bool) -> None:
        batching.rows(self.seq_len, self.batch_num_seqs)  # This refuses sizes that conflict.
        batching.check_chunks(self.seq_len)
        if batching.training and batching.order != "default" and not self.batch_num_seqs:
            problem = f"{batching.order!r} would break the streams' order; remove the setting"
            raise ConfigError("batching", problem)

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        if self.pieces:
            return start.pretrained_text()
        vocabulary = self._vocabulary(cache, start.vocabularies.get("data"))
        return RunningText(vocabularies=dict.fromkeys(self.fields(), vocabulary))

    def _vocabulary(self, cache: Cache, loaded: Vocabulary | None) -> Vocabulary:
        """Returns that of loaded weights if it is of the kind that is wanted, or else a new one."""
        kind = BytePieceVocabulary.kind if self.subwords else ByteVocabulary.kind
        if loaded and loaded.kind == kind:
            return loaded
        if self.subwords:
            return self._learn_pieces(self.subwords, cache)
        return self.byte_vocabulary(cache)

    def byte_vocabulary(self, cache: Cache) -> Vocabulary:
        return ByteVocabulary()

    def open(self, preprocessor: Any, batching: Batching, cache: Cache) -> Dataset:
        entry = self.read(cache)
        check_is_text(entry, self.checks(batching.key), batching.training)
        text = self._shortened(self._text(entry, batching, cache))
        if preprocessor.vocabularies["data"].unit == "byte":
            every_byte = tf.constant(ByteVocabulary().symbols)
            table = preprocessor.encode_words(every_byte)["data"].numpy()
            self._check_known(entry, table)
            dataset = self.lay_out(text.data, text.digest, table, batching)
        else:
            ids = _encode_pieces(preprocessor, text, cache)
            window = preprocessor.max_length  # Only a pretrained model has one.
            if window:
                length = min(self.seq_len, window)
                seed = batching.seed if batching.training else None
                rows = batching.rows(length)
                start_id = int(ids[0]) if preprocessor.framed else None
                dataset = Chunks(ids, rows, length, text.digest, None, seed, start_id=start_id)
            else:
                dataset = self.lay_out(ids, text.digest, None, batching)
            dataset.description += f"; {len(text.data) / (len(ids) - 1):.2f} bytes per piece"

        def fingerprints() -> np.ndarray:
            return TextLines.of_bytes(text.data, text.digest, cache).telling_fingerprints()

        dataset.read_fingerprints = fingerprints
        dataset.text_length = len(text.data)  # In bytes, even where the symbols are pieces.
        dataset.description += text.note
        return dataset

    def lay_out(
        self, values: np.ndarray, digest: str, table: np.ndarray | None, batching: Batching
    ) -> Dataset:
        """Returns the batches of `values` [N], which are ids, or bytes that `table` maps to ids."""
        rows = batching.rows(self.seq_len, self.batch_num_seqs)
        return Streams(values, rows, self.seq_len, digest, table)

    def read(self, cache: Cache) -> Entry:
        """Returns all the "bytes" of its files. See `write_bytes` for the facts."""
        files = self.paths()
        recipe = ["byte stream", type(self).__name__, getattr(self, "encoding", None)]
        recipe.append(self.reads_records)
        return cache.get(files, recipe, functools.partial(write_bytes, files, self.blocks))

    def span(self, size: int, subset: str | None) -> tuple[int, int]:
        """Returns where a subset starts and ends among `size` bytes."""
        test_start = size - size // _PARTS
        dev_size = size // _PARTS
        if self.held_out is not None:
            dev_size = int(size * self.held_out)
        dev_start = max(0, test_start - dev_size)
        spans = {
            None: (0, size),
            "training": (0, dev_start),
            "validation": (dev_start, test_start),
            "test": (test_start, size),
        }
        return spans[subset]

    def with_held_out(self, dev: Source) -> Source | None:
        """Refuses, since all of the text would include its test part."""
        raise ConfigError("refit", f"does not apply to {type(self).__name__}; remove it")

    def with_file(self, path: str) -> Source:
        options = self.object_options(self.without_limits(self.options), path)
        del options["class"]
        options.update(subset=None, strict=True, encoding=getattr(self, "encoding", None))
        return ByteCorpus(**options)

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place, of_bytes=True)

    def object_options(self, options: DataDict, path: str) -> DataDict:
        """Returns the data dict of a ByteCorpus, which reads other text for every subclass."""
        kept = {name: value for name, value in options.items() if name in parameters(ByteCorpus)}
        presets = {"seq_len": self.seq_len, "pieces": self.pieces}
        # Objects are written in UTF-8. Other data sets inherit whether files are decoded at all.
        encoding = "utf-8" if getattr(self, "encoding", None) else None
        return presets | kept | {"class": "ByteCorpus", "path": path, "encoding": encoding}

    def _subset(self, entry: Entry, subset: str | None) -> Text:
        size = len(entry.arrays["bytes"])
        first, last = self.span(size, subset)
        if last - first < 2:  # One byte is the context, and the next is the first target.
            part = f"the {subset} part" if subset else "it"
            raise DataError(self.place, f"has {size} bytes, so {part} is under 2; give more text")
        return Text(entry.arrays["bytes"][first:last], f"{entry.digest}:{first}-{last}")

    def _text(self, entry: Entry, batching: Batching, cache: Cache) -> Text:
        """Returns its subset. One that is held out lacks the lines that training has seen."""
        text = self._subset(entry, self.subset)
        if self.subset in (None, "training") or self.is_benchmark:
            return text
        training = self._subset(entry, "training")
        training_lines = TextLines.of_bytes(training.data, training.digest, cache)
        lines = TextLines.of_bytes(text.data, text.digest, cache)
        checks = self.checks(batching.key)
        seen = training_lines.telling_fingerprints()
        remark = ""
        kind = self.kind_of_records(self.paths()[0])
        if kind:
            remark = f"only the texts of its {kind} records are read, and among those "
        part = unseen_lines(lines, seen, batching.trained_on, checks, remark)
        if not part.suffix:  # No line is left out.
            return text

        def copy(writer: Writer) -> dict[str, Any]:
            for block in part.blocks(text.data, lines.starts):
                writer.append("bytes", block)
            return {}

        digest = text.digest + part.suffix
        unseen = cache.get([], ["unseen lines", digest], copy)
        return Text(unseen.arrays["bytes"], digest, part.note)

    def _shortened(self, text: Text) -> Text:
        """Returns the first `max_bytes` of a text."""
        if self.max_bytes is None or len(text.data) <= self.max_bytes:
            return text
        digest = f"{text.digest}:first {self.max_bytes}"
        note = f"; cut from {len(text.data):,} bytes by max_bytes"
        return Text(text.data[: self.max_bytes], digest, text.note + note)

    def _learn_pieces(self, size: int, cache: Cache) -> Vocabulary:
        text = self._shortened(self._subset(self.read(cache), self.subset))

        def learn(writer: Writer) -> dict[str, Any]:
            return BytePieceVocabulary.learn(text.data, size).to_json()

        entry = cache.get([], ["learned pieces", text.digest, size], learn)
        return Vocabulary.from_json(entry.facts)

    def _check_known(self, entry: Entry, table: np.ndarray) -> None:
        """Refuses a byte that has no id in `table` [256]."""
        if np.all(table[entry.facts["values"]] >= 0):
            return
        first, last = self.span(len(entry.arrays["bytes"]), self.subset)
        for start in range(first, last, BLOCK):
            block = entry.arrays["bytes"][start : min(start + BLOCK, last)]
            unknown = np.flatnonzero(table[block] < 0)
            if len(unknown):
                byte = f"byte 0x{block[unknown[0]]:02X} at offset {start + unknown[0]}"
                known = np.sum(table >= 0)
                problem = f"is not among the model's {known} bytes, so the score would be infinite"
                fix = "remove it, or train on a ByteCorpus, which has all 256"
                raise DataError(self.place, f"{byte} {problem}; {fix}")


@register_source("ByteCorpus")
@dataclasses.dataclass(eq=False, kw_only=True)
class ByteCorpus(ByteStream):
    """A file, a folder or a glob, joined in name order. Compressed files are unpacked."""

    option_roles = dataclasses.replace(
        ByteStream.option_roles,
        inherited=("allow", "encoding"),
        file_format=("format",),
        reading=("encoding",),
    )

    path: str | None = None
    encoding: Encoding | None = None  # Decodes the files to UTF-8. None takes their bytes.
    format: Literal["text"] | None = None  # With it, a pretrained model reads JSON as it stands.

    @property
    def reads_records(self) -> bool:
        return self.pieces and self.encoding is not None and self.format is None

    def check(self, batching: Batching, carries_state: bool) -> None:
        if self.has_data:
            check_path(self.path, batching)
            super().check(batching, carries_state)

    def paths(self) -> list[Path]:
        return find_files(self.place)

    def blocks(self, file: Path) -> Iterator[bytes]:
        if self.encoding is None:
            return read_blocks(file, progress=True)
        texts = None
        if self.kind_of_records(file):
            texts = documents(TextFile(file, self.encoding))
        elif self.reads_records:
            texts = table_texts(TextFile(file, self.encoding))
        if texts is None:
            return read_text(file, self.encoding, progress=True)
        return (f"{text}\n\n".encode() for text in texts)


@register_source("PieceCorpus")
@dataclasses.dataclass(eq=False, kw_only=True)
class PieceCorpus(ByteCorpus):
    """A preset: ByteCorpus for a pretrained language model."""

    pieces: bool = True
    seq_len: Positive = 1024
    encoding: Encoding | None = "utf-8"


@register_source("PythonDocs")
@dataclasses.dataclass(eq=False, kw_only=True)
class PythonDocs(ByteStream):
    """The language reference behind Python's `help()`, which has about 400 kB."""

    @property
    def place(self) -> str:
        return "pydoc_data.topics"

    def paths(self) -> list[Path]:
        return [Path(topics.__file__)]

    def blocks(self, file: Path) -> Iterator[bytes]:
        # Topics repeat each other, which would put dev text into the training part.
        paragraphs = (part for text in topics.topics.values() for part in text.split("\n\n"))
        yield "\n\n".join(dict.fromkeys(paragraphs)).encode()


def _encode_pieces(preprocessor: Any, text: Text, cache: Cache) -> np.ndarray:
    """Returns the ids of a text. The start symbol comes first, so that every byte is scored."""

    def write(writer: Writer) -> dict[str, Any]:
        start_id = preprocessor.vocabularies["data"].start_id
        writer.append("ids", np.array([start_id], np.int32))
        for ids in preprocessor.encode_long(text.data):
            writer.append("ids", ids)
        return {}

    return cache.get([], ["pieces", text.digest, preprocessor.digest()], write).arrays["ids"]
