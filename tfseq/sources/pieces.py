"""Labelled, tagged and running text in the pieces of a pretrained model."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.options import Positive, Range
from tfseq.core.structs import Cut, Field, Tensor
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, SequenceWriter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.streams import Chunks
from tfseq.formats.conll import Layout
from tfseq.formats.text import Encoding, read_text
from tfseq.sources.base import Datasets, Source, register_source
from tfseq.sources.bytes import ByteCorpus
from tfseq.sources.labelled import Inputs, LabelledText
from tfseq.sources.labelled_cache import Texts
from tfseq.sources.split import Part
from tfseq.sources.tokens import TaggedText, Tokens
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import ByteVocabulary, LabelVocabulary, TagVocabulary
from tfseq.vocab.numbers import NumberScale
from tfseq.vocab.splitting import learn_rules

_SENTENCES = 2048  # Encoded at a time.


def _absent(value: Any = None) -> Any:
    """Removes an option of the base class."""
    return dataclasses.field(default=value, init=False)


class OnPieces(Source):
    """Without a `path` it has no data, and a run can only take the model as it is."""

    needs_pretrained = True
    path: Any

    @classmethod
    def complete(cls, datasets: Datasets, edition: int) -> Datasets:
        found = super().complete(datasets, edition) if datasets["train"].get("path") else None
        found = found or Source.complete.__func__(cls, datasets, edition)  # type: ignore[attr-defined]
        return {key: x for key, x in found.items() if key == "train" or x.get("path")}

    @property
    def has_data(self) -> bool:
        return bool(self.path)

    def check(self, batching: Batching, carries_state: bool) -> None:
        if self.has_data:
            super().check(batching, carries_state)


@register_source("LabelledPieces")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledPieces(OnPieces, LabelledText):
    """LabelledText for an encoder. A pair also has "segments", which is 1 in its second text."""

    inherited_options = (*LabelledText.inherited_options, "max_length")
    reading_options = (*LabelledText.reading_options, "max_length")
    training_options = ()

    max_length: Annotated[int, Range(8)] | None = None  # Pieces. The default is the model's limit.
    ngrams: bool = _absent(False)
    tokenizer: None = _absent()
    lowercase: None = _absent()
    vocabulary: None = _absent()

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(units={**self.units, "data": ("piece",)}, head=self.labels)

    def fields(self) -> dict[str, Field]:
        pairs = self.pair_column is not None
        return super().fields() | ({"segments": Field("int32", "data", (), 2)} if pairs else {})

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        if self.has_data:
            return super().vocabularies(cache, given)
        blank = NumberScale(0, 1) if self.labels == "number" else LabelVocabulary(["none"])
        classes = given.get("classes", blank)
        classes.columns = {"untrained" if classes is blank else "as_it_is": True}
        return {"data": given["data"], "classes": classes}

    def inputs(
        self,
        entry: Entry,
        texts: Texts,
        part: Part,
        vocabularies: Any,
        batching: Batching,
        cache: Cache,
    ) -> Inputs:
        pieces, pairs = vocabularies["data"], self.pair_column is not None
        limit = min(pieces.max_length, self.max_length or pieces.max_length)
        if self.max_length and self.max_length > limit and self.edition >= 3:
            problem = f"is {self.max_length:,}, but the model takes {limit:,} pieces; lower it"
            raise ConfigError("train.max_length", problem)

        def encode(writer: Writer) -> dict[str, Any]:
            stored, unknown = SequenceWriter(writer), 0
            framed = traced(
                lambda x: pieces.framed(x, pairs, limit), tf.TensorSpec([None], tf.string)
            )
            for ids, second, cut in map(framed, map(tf.constant, texts.blocks())):
                stored.append(ids.values.numpy(), sizes := ids.row_lengths().numpy())
                writer.append("cut", cut.numpy())
                unknown += int(np.sum(ids.values.numpy() == pieces.unknown_id))
                seconds = np.repeat(ids.row_starts().numpy() + second.numpy(), sizes)
                writer.append(
                    "segments",
                    (np.arange(sizes.sum()) >= seconds).astype(np.int32)[: None if pairs else 0],
                )
            return {"unknown": unknown}

        recipe = ["framed", texts.entry.digest, pieces.digest(), pairs, limit]
        arrays, facts, digest = cache.get([], recipe, encode)
        if (cut := arrays["cut"][part.chosen]).any():
            problem = f"{np.count_nonzero(cut):,} of {len(cut):,} texts are cut to {limit} pieces"
            fix = "; raise train.max_length" * (limit < pieces.max_length)
            log.warning(f"{batching.key}: {problem}, and lose {cut.sum():,} in all{fix}")
        names = {"data": "ids", **({"segments": "segments"} if pairs else {})}
        found = {key: Sequences(arrays[name], arrays["starts"]) for key, name in names.items()}
        return Inputs(found, facts["unknown"], len(arrays["ids"]), f":{digest}")


class Windows(Tokens):
    """Sentences as the windows of `PieceVocabulary.windows`, with the spelling of their words."""

    def __init__(self, entry: Entry, part: Part, pieces: Any, cache: Cache) -> None:
        def windows(tokens: Tensor, bounds: Tensor) -> Any:
            return pieces.windows(tf.RaggedTensor.from_row_splits(tokens, bounds, validate=False))

        def encode(writer: Writer) -> dict[str, Any]:
            stored, words = SequenceWriter(writer), np.array([b"", *words_of(entry)], object)
            run = traced(windows, tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64))
            unknown = 0
            for first in range(0, len(self.starts) - 1, _SENTENCES):
                bounds = self.starts[first : first + _SENTENCES + 1]
                tokens = words[entry.arrays["ids"][bounds[0] : bounds[-1]]]
                ids, places = run(tf.constant(tokens), bounds - bounds[0])
                stored.append(ids.values.numpy(), ids.row_lengths().numpy())
                writer.append("places", places.values.numpy())
                unknown += int(np.sum(ids.values.numpy() == pieces.unknown_id))
            return {"unknown": unknown}

        super().__init__(entry, part, pieces, cache)
        arrays, facts, digest = cache.get([], ["windows", entry.digest, pieces.digest()], encode)
        self._pieces = Sequences(arrays["ids"], arrays["starts"])
        self._places = Sequences(arrays["places"], self.starts)
        self.digest = f"{entry.digest}:{digest}{part.suffix}"
        self.unknown = facts["unknown"], len(arrays["ids"])
        self.description = f"{self.size:,} tokens in {self.lengths()[part.chosen].sum():,} pieces"
        if long := np.sum(self.lengths() > pieces.max_length):
            self.description += f"; {long:,} sentences are read in overlapping windows"

    def lengths(self) -> np.ndarray:
        return self.part.lengths(np.diff(self._pieces.starts))

    def inputs(self, chosen: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        values, lengths = super().inputs(chosen)
        values["data"], lengths["data"] = self._pieces.padded(chosen)
        values["positions"], lengths["positions"] = self._places.padded(chosen)
        return values, lengths


@register_source("TaggedPieces")
@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggedPieces(OnPieces, TaggedText):
    """TaggedText for an encoder: "positions" has the place of each word's first piece in "data"."""

    units = {"data": ("piece",), "classes": ("label",)}
    training_options = ()
    head = "tags"
    tokens = Windows

    lowercase: None = _absent()
    vocabulary: None = _absent()

    def fields(self) -> dict[str, Field]:
        per_word = {"bytes": Field("int32", "words", (None,)), "classes": Field("int32", "words")}
        places = Field("int32", "words", (), 1 << 30)
        return {"data": Field("int32", "data"), **per_word, "positions": places}

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        if self.has_data:
            return super().vocabularies(cache, given)
        if "classes" not in given:
            raise ConfigError(
                "train.path", "is missing, and the model has no head for tags; set it"
            )
        tags = TagVocabulary(given["classes"].names(), vars(Layout()))
        tags.columns = {"splitting": learn_rules([]), "as_it_is": True}
        return {"data": given["data"], "bytes": ByteVocabulary(), "classes": tags}


@register_source("PieceCorpus")
@dataclasses.dataclass(frozen=True, kw_only=True)
class PieceCorpus(OnPieces, ByteCorpus):
    """Text files, in independent chunks: a model with learned positions cannot carry a state."""

    units = {"data": ("piece",)}
    shared_options = ("allow", "encoding")
    training_options = ()

    path: str | None = None  # type: ignore[assignment]
    seq_len: Positive = 1024  # Or the model's positions, if it has fewer.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    batch_num_seqs: None = _absent()
    subwords: None = _absent()

    def cuts(self) -> dict[str, Cut]:
        return {"data": "chunks"}

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        return dict.fromkeys(self.fields(), given["data"])

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        pieces = vocabularies["data"]
        text = self.text(self.entry(cache), batching, cache)
        ids = self.pieces(pieces, text.data, text.digest, cache)
        length = min(self.seq_len, pieces.max_length or 0)
        seed = batching.seed if batching.training else None
        dataset = Chunks(ids, batching.rows(length), length, text.digest, None, seed)
        dataset.description += f"; {len(text.data) / (len(ids) - 1):.2f} bytes per piece"
        return self.described(dataset, text, cache)

    def blocks(self, file: Path) -> Iterator[bytes]:
        return read_text(file, self.encoding, progress=True)

    def recipe(self) -> Any:
        return [super().recipe(), self.encoding]

    with_file = Source.with_file

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        return Source.object_options(self, options, path)
