"""Sentences with a label for each token."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.errors import DataError
from tfseq.formats.conll import read_sentences
from tfseq.formats.conll_layout import ColumnOptions, Layout, training_layout
from tfseq.formats.files import find_files
from tfseq.formats.text import read_lines
from tfseq.sources.base import Vocabularies, register_source
from tfseq.sources.tokens import Tokens, TokenSource, write_sentences
from tfseq.structs import Batch, Field
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.labels import LabelVocabulary, TagVocabulary

log = logging.getLogger(__name__)


@register_source("TaggedText")
@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggedText(TokenSource):
    """CoNLL-U, CoNLL-X or plain columns.

    Attributes:
        format: None detects it.
        word_column, label_column: A name, or a number from 0. The defaults are FORM and UPOS,
            or else the first and the last.
    """

    task = "tagger"
    units = {"data": ("word",), "classes": ("label",)}
    inherited_options = ("format", "word_column", "label_column")
    reading_options = ("encoding", "word_column", "label_column")

    format: Literal["conllu", "conllx", "columns"] | None = None
    word_column: int | str | None = None
    label_column: int | str | None = None

    def fields(self) -> dict[str, Field]:
        return {**super().fields(), "classes": Field("int32", "data")}

    def vocabularies(self, cache: Cache, given: Mapping[str, Vocabulary]) -> Vocabularies:
        facts = self.entry(cache).facts
        labels = LabelVocabulary.build(facts["labels"], given.get("classes"), self.path).labels
        tags = TagVocabulary(labels, facts["layouts"][0])
        return {**super().vocabularies(cache, given), "classes": tags}

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        words, labels = vocabularies["data"], vocabularies["classes"]
        entry = self.entry(cache)
        for about in dict.fromkeys(Layout(**layout) for layout in entry.facts["layouts"]):
            log.info("%s: read as %s", batching.key, about)
        tokens, counts = Tokens(entry, words, cache), entry.facts["labels"]

        def make(chosen: np.ndarray) -> Batch:
            values, lengths = tokens.padded(chosen)
            values["classes"] = tags.padded(chosen)[0]
            return Batch(values, dict.fromkeys(values, lengths))

        dataset = Buckets(tokens.lengths, make, entry.digest, batching, cache)
        dataset.describe("sentences", f" of {tokens.description}")
        if batching.training:
            dataset.description += f"; {len(words):,} words, {len(labels):,} labels"
        ids, sizes = labels.lookup(map(str.encode, counts)), np.array(list(counts.values()))
        table = np.pad(dataset.number_labels(ids, list(counts), sizes, "tokens"), (1, 0))
        tags = Sequences(entry.arrays["labels"], tokens.starts, table)
        return dataset

    def entry(self, cache: Cache) -> Entry:
        files = find_files(self.path)
        given = ColumnOptions(self.format, self.word_column, self.label_column)
        lines = functools.partial(read_lines, encoding=self.encoding)

        def encode(writer: Writer) -> dict[str, Any]:
            layouts = {file: training_layout(lines(file), file, given) for file in files}

            def sentences() -> Iterator[tuple[list[bytes], list[bytes]]]:
                for file, layout in layouts.items():
                    for found in read_sentences(lines(file, progress=True), file, layout, True):
                        yield found.words, found.labels

            used = [vars(layout) for layout in layouts.values()]
            return {**write_sentences(sentences(), writer), "layouts": used}

        entry = cache.get(files, ["tags", repr(given), self.encoding], encode)
        if not len(entry.arrays["ids"]):
            raise DataError(self.path, "holds no sentences; give a token and its label per line")
        return entry
