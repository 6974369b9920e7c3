"""Reads tagged sentences into the cache, and notes what the checks need to know of them."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import Line, place_to_json
from tfseq.data.cache import Writer
from tfseq.formats.conll import ColumnOptions, Layout, Sentence, read_sentences
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import grouped_tagged, open_tagged
from tfseq.sources.sentences import TaggedSentence, write_sentences

_MISSING_TAG = b"_"  # In CoNLL-U.


def write_tagged(
    files: Iterable[TextFile],
    columns: ColumnOptions,
    trained: Layout | None,
    skips_untagged: bool,
    writer: Writer,
) -> dict[str, Any]:
    """Writes the files with `write_sentences`, and adds the attributes of `_Survey` to its facts.

    Args:
        files: Hold the sentences.
        columns: The user's options for the format and the columns.
        trained: The layout of the training data, whose names find the columns of other data.
        skips_untagged: Whether to leave out a sentence in which a part of speech is missing.
        writer: That of the new cache entry.
    """
    survey = _Survey()

    def sentences() -> Iterator[TaggedSentence]:
        for file in grouped_tagged(files, columns):
            layout, lines = open_tagged(file, columns, trained, survey.notes)
            yield from survey.read(file.path, layout, lines, skips_untagged)

    facts = write_sentences(sentences(), writer)
    return facts | vars(survey)


@dataclasses.dataclass
class _Survey:
    """Reads sentences, and notes what the checks need.

    Attributes:
        layouts: The fields of each file's Layout.
        places: Where each tag first stands.
        edges: The place, word and tag of the first token of each file that might have a header.
        untagged: How many sentences were left out, since a tag is missing.
        first_untagged: Where the first missing tag is.
        notes: What the reader has noted of character spans.
    """

    layouts: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    places: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    edges: list[list[Any]] = dataclasses.field(default_factory=list)
    untagged: int = 0
    first_untagged: list[Any] | None = None
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)

    def read(
        self, path: Path, layout: Layout, lines: Iterator[bytes], skips_untagged: bool
    ) -> Iterator[TaggedSentence]:
        """Yields the sentences of one file."""
        self.layouts.append(vars(layout))
        skips_untagged = skips_untagged and _has_part_of_speech(layout)
        may_have_header = not (layout.header or layout.records or layout.numbered)
        seen: set[bytes] = set()
        for sentence in read_sentences(lines, path, layout, labelled=True):
            if not seen.issuperset(sentence.labels):  # Else there is nothing new to note.
                places = _places(path, layout, sentence)
                if skips_untagged and _MISSING_TAG in sentence.labels:
                    self.untagged += 1
                    if self.first_untagged is None:
                        self.first_untagged = places[sentence.labels.index(_MISSING_TAG)]
                    continue
                for place, label in zip(places, sentence.labels, strict=True):
                    self.places.setdefault(label.decode(), place)
                if may_have_header and not seen:
                    word = sentence.words[0].decode()
                    self.edges.append([places[0], word, sentence.labels[0].decode()])
                seen.update(sentence.labels)
            yield sentence.words, sentence.labels


def _has_part_of_speech(layout: Layout) -> bool:
    """Whether the labels are a treebank's parts of speech. Elsewhere, `_` is a real value."""
    if not layout.numbered or layout.label is None or layout.label >= len(layout.names):
        return False
    return "pos" in layout.names[layout.label]


def _places(path: Path, layout: Layout, sentence: Sentence) -> list[list[Any]]:
    """Returns the place of each token, as JSON data."""
    if layout.records:  # Its lines were made from JSON, and are not those of the file.
        return [place_to_json(path)] * len(sentence.rows)
    return [place_to_json(Line(path, sentence.first + row)) for row in sentence.rows]
