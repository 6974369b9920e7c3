"""Parquet serves every task that takes a table."""

import datetime
import json
import sys

import pyarrow
import pyarrow.parquet
import pytest
from exports import labelled, pairs, tagged, texts

from tfseq.core.errors import DataError
from tfseq.formats.conll import ColumnOptions
from tfseq.formats.detect.header import TEXT
from tfseq.formats.parquet_rows import parquet_rows
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile
from tfseq.formats.texts import sentence_column
from tfseq.formats.token_files import open_input


@pytest.fixture
def write(tmp_path):
    def write(features=None, **columns):
        table = pyarrow.table(columns)
        if features:
            metadata = {"huggingface": json.dumps({"info": {"features": features}})}
            table = table.replace_schema_metadata(metadata)
        pyarrow.parquet.write_table(table, tmp_path / "data")
        return tmp_path / "data"

    return write


def test_labels_lists_and_numbers(write):
    path = write(
        text=[b"warm", "épicé".encode()],
        label=pyarrow.array(["good", "bad"]).dictionary_encode(),
        kinds=[["a", "b"], None],
        stars=pyarrow.array([0.1, 4], pyarrow.float32()),
        day=[datetime.date(2024, 1, 2)] * 2,
    )
    assert labelled(path, label="label") == [("good", "warm"), ("bad", "épicé")]
    assert labelled(path, label="kinds", several=True) == [('["a", "b"]', "warm"), ("[]", "épicé")]
    assert labelled(path, label="stars", numeric=True) == [("0.1", "warm"), ("4", "épicé")]
    assert texts(path, "day") == ["2024-01-02"] * 2
    with pytest.raises(DataError, match="`header` has no meaning"):
        labelled(path, header=False)


def test_class_numbers_get_their_stored_names(write):
    features = {"label": {"names": ["bad", "good"]}, "tags": {"feature": {"names": ["O", "B-X"]}}}
    path = write(features, text=["a b"], label=[1], tokens=[["a", "b"]], tags=[[1, 0]])
    assert labelled(path, label="label") == [("good", "a b")]
    assert tagged(path, word_column="tokens", label_column="tags") == ["a/B-X b"]


def test_pairs_flat_and_nested(write):
    assert pairs(write(source=["one"], target=["un"])) == [("one", "un")]
    assert pairs(write(translation=[{"en": "one", "fr": "un"}]), ["fr", "en"]) == [("un", "one")]


def test_a_tagger_takes_spans_lists_or_a_token_per_row(write):
    role = Role("--column", None, TEXT)
    path = write(text=["Ada left"], spans=[[{"start": 0, "end": 3, "label": "X"}]])
    assert tagged(path) == ["Ada/B-X left"]
    assert [text for _, text in sentence_column(TextFile(path), role, False)] == ["Ada left"]
    path = write(sentence_id=[1, 1, 2], word=["Ada", "left", "Hi"], tag=["B-X", "O", "O"])
    assert tagged(path) == ["Ada/B-X left", "Hi"]
    assert list(open_input(TextFile(path), ColumnOptions()).lines)[1] == b"1\tAda\tB-X"
    path = write(tokens=[["Ada", "left"]], tags=[["B-X", "O"]])
    assert sentence_column(TextFile(path), role, False) is None
    assert list(open_input(TextFile(path), ColumnOptions()).lines) == [b"Ada", b"left", b""]


def test_an_export_keeps_its_verdicts(write):
    path = write(text=list("abc"), label=list("xyy"), answer=["accept", "reject", "accept"])
    assert labelled(path) == [("x", "a"), ("y", "c")]


def test_every_row_has_a_text_to_predict_on(write):
    assert texts(write(text=["a", None, "c"], __index_level_0__=[7, 8, 9])) == ["a", "", "c"]


def test_a_large_row_group_is_not_held_whole(write):
    num_rows = 30_000
    width = 1000
    path = write(text=[f"{number:0{width}}" for number in range(num_rows)])
    before = pyarrow.total_allocated_bytes()
    peak = max(pyarrow.total_allocated_bytes() for _ in parquet_rows(path))
    assert peak - before < num_rows * width / 3


def test_a_file_that_cannot_be_read_says_why(write, monkeypatch):
    path = write(text=["a"])
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(DataError, match="damaged Parquet"):
        texts(path)
    with pytest.raises(DataError, match="has no rows"):
        texts(write(text=pyarrow.array([], pyarrow.string())))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DataError, match="pip install pyarrow"):
        texts(write(text=["a"]))
