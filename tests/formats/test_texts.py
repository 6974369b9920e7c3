"""The texts that `tfseq-predict` takes from a file."""

import io
import json
from pathlib import Path
from unittest import mock

import pytest
from tables import table, workbook

from tfseq.core.errors import DataError
from tfseq.formats.detect.header import TEXT
from tfseq.formats.files import STDIN
from tfseq.formats.table import Role
from tfseq.formats.texts import TextOptions, read_texts

TEXTS = ["one, two", "three", 'a "b"']
PAIRS = [(text, "good") for text in TEXTS]


def read(path, format=None, column=None):
    role = Role("--column", column, TEXT, ["Beitrag"] * (column is None))
    return [text for _, text in read_texts(Path(path), TextOptions(format, role, labels={"good"}))]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "\n".join(TEXTS)),
        ("a.csv", table([("text", "label"), *PAIRS])),
        ("a", table([("id", "Beitrag"), *enumerate(TEXTS)], delimiter=";")),
        ("a.csv", table([["text"], *([text] for text in TEXTS)])),
        ("a", "".join(f"{label}\t{text}\n" for text, label in PAIRS)),
        ("a", "".join(json.dumps({"n": 1, "text": text}) + "\n" for text in TEXTS)),
        ("a", json.dumps([{"review": text} for text in TEXTS])),
        ("a", "".join(f"{text}__label__good\n".replace("__l", " __l") for text in TEXTS)),
        ("a", table([("", "review"), *enumerate(TEXTS)])),
        ("a", json.dumps([{"text": text} for text in TEXTS], indent=1)),
    ],
    ids=range(10),
)
def test_a_file_or_a_pipe_gives_a_text_per_record(lab, name, content):
    assert [text.strip() for text in read(lab.write(name, content))] == TEXTS
    if not content.startswith("text\r"):  # Only its name says that this is a table.
        with mock.patch(
            "sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content.encode())))
        ):
            assert [text.strip() for text in read(STDIN)] == TEXTS


@pytest.mark.parametrize(
    "first",
    ["No comment, thanks", "Well, good", "[1] see below", "", "{"],
)
def test_lines_of_text_stay_lines(lab, first):
    assert read(lab.write("a", "\n".join([first, *TEXTS]))) == [first, *TEXTS]


@pytest.mark.parametrize("name", ["a.jsonl", "a.ndjson"])
def test_a_title_above_json_lines_is_no_text(lab, name):
    records = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS)
    assert read(lab.write(name, "Reviews\n" + records)) == TEXTS


def test_an_empty_record_keeps_its_place(lab):
    assert read(lab.write("a.csv", 'text\ngood\n""\nbad\n')) == ["good", "", "bad"]


@pytest.mark.parametrize(
    "name, content", [("a", "title,post\nHi,a longer text\n"), ("a.jsonl", '{"u": "a", "v": "b"}')]
)
def test_a_table_without_a_clear_text_is_refused(lab, name, content):
    with pytest.raises(DataError, match="set --column"):
        read(lab.write(name, content))


def test_flags_decide_the_rest(lab):
    lab.write("in/b.txt", "x\ty\n")
    lab.write("in/a.txt", "text\tlabel\n")
    assert read("in", "text") == read("in/*.txt", "text") == ["text\tlabel", "x\ty"]
    assert read("in", "files") == ["text\tlabel\n", "x\ty\n"]
    assert read("in/b.txt", column=1) == ["y"]
    assert read(lab.write("a.xlsx", workbook([("n", "text"), *enumerate(TEXTS)]))) == TEXTS
    with pytest.raises(DataError, match="set --column to one of 0 to 1"):
        read("in/b.txt", "table")
