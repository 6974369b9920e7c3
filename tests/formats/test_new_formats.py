"""A new format is one class, which every task finds through the registry."""

import json
import re
from pathlib import Path
from unittest import mock

import pytest
from lab import ROOT
from tables import read

from tfseq.core.errors import ConfigError, DataError, Line, MissingFile
from tfseq.core.options import check_value
from tfseq.data.cache import Cache
from tfseq.formats.annotated import tag_spans
from tfseq.formats.base import FORMATS, Priority, register_format
from tfseq.formats.conll import ColumnOptions, read_sentences
from tfseq.formats.detect.header import TEXT
from tfseq.formats.labelled import Format, LabelledFormat
from tfseq.formats.pairs import PairFormat, SideFormat, aligned_reader, pair_role, table_reader
from tfseq.formats.table import Role, Table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, UnlabelledFormat, read_texts, sentence_column
from tfseq.formats.token_files import TaggedFormat, open_input, open_tagged
from tfseq.sources.base import Start
from tfseq.sources.tagged import TaggedText

BODY = "good: warm bread\nbad: cold soup\n"
EXAMPLES = [("bad", "cold soup"), ("good", "warm bread")]
COLUMN = Role("--column", None, TEXT)


class Toy(LabelledFormat, TaggedFormat, PairFormat, SideFormat, UnlabelledFormat):
    """Lines of "label: text", below a line that says TOY."""

    description = "a toy"

    def owns(self, file):
        return file.head.startswith("TOY\n")

    def labelled_texts(self, file):
        for number, line in enumerate(file.lines(), 1):
            if line != "TOY":
                labels, text = line.split(": ")
                yield number, labels.split(), text

    def tagged_sentences(self, file, notes):
        for line, labels, text in self.labelled_texts(file):
            yield line, *tag_spans(text, [[0, 4, labels[0]]], Line(file.path, line), notes)

    def sentence_pairs(self, file):
        return ((line, (text, labels[0])) for line, labels, text in self.labelled_texts(file))

    def sentences(self, file):
        return (text.encode() for _, text in self.texts(file))

    def texts(self, file):
        return ((line, text) for line, _, text in self.labelled_texts(file))


class BinaryTable(TableFormat):
    """JSON rows after bytes that no text has."""

    priority = Priority.BINARY

    def owns(self, file):
        return file.magic.startswith(b"\0\xff")

    def open_table(self, file, roles, separator=None, header=None, labels=(), speech=False):
        names, *rows = json.loads(file.path.read_bytes()[2:])
        return Table(file.path, "a toy table", names, len(names), rows, lambda: enumerate(rows, 1))


@pytest.fixture(autouse=True)
def toy_formats():
    FORMATS.names()  # The built-in formats must outlast the patch.
    with mock.patch.dict("tfseq.core.registry._everywhere"), mock.patch.dict(FORMATS._names):
        register_format("toy")(Toy)
        register_format("binary_table")(BinaryTable)
        yield


def sentences(opened, labelled):
    layout, lines = opened
    return [(x.words, x.labels) for x in read_sentences(lines, Path(), layout, labelled)]


def test_a_classifier_reads_it_by_its_marks_or_by_its_name(lab):
    assert read(lab.write("marked", "TOY\n" + BODY)) == EXAMPLES
    assert read(lab.write("unmarked", BODY), format="toy") == EXAMPLES
    assert check_value("toy", Format, "train.format") == "toy"
    with pytest.raises(ConfigError, match="did you mean 'toy'"):
        check_value("tyo", Format, "train.format")


def test_a_tagger_reads_it_by_its_marks_or_by_its_name(lab):
    marked = lab.write("marked", "TOY\n" + BODY)
    tags = TaggedText(path=str(marked)).fit(Cache(), Start()).vocabularies["classes"]
    assert sorted(tags.names()) == ["B-bad", "B-good", "O"]
    unmarked = TextFile(lab.write("unmarked", BODY))
    first = sentences(open_tagged(unmarked, ColumnOptions("toy")), labelled=True)[0]
    assert first == ([b"warm", b"bread"], [b"B-good", b"O"])


def test_a_translator_reads_it_as_one_file_or_as_a_side(lab):
    path = lab.write("marked", "TOY\n" + BODY)
    reader = table_reader(TextFile(path), pair_role(None), None, None)
    assert list(reader.pairs()) == [(2, ("warm bread", "good")), (3, ("cold soup", "bad"))]
    reader = aligned_reader(path, lab.write("plain", "Brot\nSuppe\n"), "utf-8")
    assert [pair for _, pair in reader.pairs()] == [("warm bread", "Brot"), ("cold soup", "Suppe")]


def test_prediction_reads_it_without_its_labels(lab):
    path = lab.write("marked", "TOY\n" + BODY)
    expected = [(Line(path, 2), "warm bread"), (Line(path, 3), "cold soup")]
    assert list(read_texts(path, TextOptions(None, COLUMN))) == expected
    assert list(sentence_column(TextFile(path), COLUMN, False)) == expected
    opened = open_input(TextFile(path), ColumnOptions())
    assert sentences(opened, labelled=False)[0] == ([b"warm", b"bread"], [])


def test_a_binary_table_has_its_columns_chosen(lab):
    rows = [("sentiment", "review"), *EXAMPLES]
    path = lab.write("table", b"\0\xff" + json.dumps(rows).encode())
    assert read(path) == EXAMPLES
    texts = [text for _, text in read_texts(path, TextOptions(None, COLUMN))]
    assert texts == ["cold soup", "warm bread"]


def test_errors_name_their_line_and_their_setting(lab):
    path = lab.write("marked", "TOY\ngood fresh: warm bread\n")
    with pytest.raises(DataError) as refusal:
        read(path)
    assert (refusal.value.place, refusal.value.setting) == (Line(path, 2), "labels")
    with pytest.raises(DataError) as refusal:
        read(path, separator=",")
    assert refusal.value.setting == "separator"
    with pytest.raises(MissingFile):
        read(lab.folder / "nothing")


def test_the_example_of_the_docs_reads_its_file(lab):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/data.md").read_text(), re.S)
    exec(code, {"__name__": "example"})
    assert read(lab.write("reviews.arrows", BODY.replace(":", " =>"))) == EXAMPLES
