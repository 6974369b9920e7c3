"""Data in the many forms that users bring is read rightly, or refused with what decides."""

import decimal
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from exports import labelled, tagged
from tables import table, workbook

from tfseq.core.errors import DataError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.formats.files import find_files
from tfseq.formats.marks import files_of_several_splits, marked_sentence
from tfseq.formats.odd_labels import is_total
from tfseq.formats.parquet_rows import parquet_rows
from tfseq.sources.arrays import Arrays
from tfseq.sources.base import Start
from tfseq.sources.bytes import PieceCorpus
from tfseq.sources.labelled import LabelledText
from tfseq.sources.masked import MaskedText
from tfseq.sources.words import WordCorpus

TEXTS = [f"a text about thing {n}" for n in range(30)]

pytestmark = pytest.mark.usefixtures("lab")


def save(name, rows):
    """Saves records in the format that the name says. A table takes its header from the first."""
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        path.write_bytes(workbook(cells))
    else:
        path.write_text(table(cells, delimiter="\t" if path.suffix == ".tsv" else ","))
    return name


def with_labels(name, labels):
    return save(name, [{"text": x, "label": labels[n % len(labels)]} for n, x in enumerate(TEXTS)])


def opened(train, dev=None):
    preprocessor = train.fit(Cache(), Start())
    if dev:
        return dev.open(preprocessor, Batching("dev", False, 4), Cache())
    return train.open(preprocessor, Batching("train", True, 4), Cache())


def several(labels):
    return LabelledText(path=with_labels("train.csv", labels), labels="multiple")


# Labels and numbers


def test_numbers_that_all_differ_can_be_held_out():
    path = with_labels("prices.csv", [f"{1250.5 + n:,.2f}" for n in range(30)])
    assert opened(LabelledText(path=path, labels="number", subset="training")).examples == 27


@pytest.mark.parametrize("name", ["prices.xlsx", "prices.jsonl", "prices.parquet"])
def test_a_point_in_a_string_may_mark_thousands(name):
    with pytest.raises(DataError, match="set `decimal`"):
        opened(LabelledText(path=with_labels(name, ["950", "1.250"]), labels="number"))
    source = LabelledText(path=with_labels(name, [950, 1.125]), labels="number")
    assert "from 1.125 to 950" in opened(source).description


def test_a_point_in_dev_is_in_doubt_after_decimal_commas():
    train = LabelledText(path=with_labels("train.csv", ["1.250,50", "3,5"]), labels="number")
    dev = LabelledText(path=with_labels("dev.csv", ["1.250", "2.500"]), labels="number")
    with pytest.raises(DataError, match="dev.csv:2: .*set `decimal`"):
        opened(train, dev)


def test_a_total_may_have_any_name():
    assert is_total("all of the items above, added up", 500, 1000, 50)
    assert is_total("Mittelwert", 10, 510, 51)
    assert not is_total("a fine day", 10, 510, 51)


@pytest.mark.parametrize("placeholder", ["n/a", "#REF!"])
def test_what_a_spreadsheet_leaves_is_no_class(placeholder):
    with pytest.raises(DataError, match="a label is missing"):
        opened(LabelledText(path=with_labels("train.csv", ["good", "bad", placeholder])))


def test_minus_one_in_dev_is_a_class_only_if_training_has_it():
    dev = LabelledText(path=with_labels("dev.csv", [0, 1, -1]))
    assert opened(LabelledText(path=with_labels("a.csv", [-1, 0, 1])), dev).examples == 30
    with pytest.raises(DataError, match="'-1' would count as an error"):
        opened(LabelledText(path=with_labels("b.csv", [0, 1])), dev)


@pytest.mark.parametrize("separator", [" ", "/", "\n", "\uff0c", "\u3001", " + ", "#"])
def test_an_unknown_separator_is_refused(separator):
    with pytest.raises(DataError, match="set `label_separator`"):
        opened(several(["a", f"a{separator}b", f"c{separator}b", ""]))


def test_dev_cannot_list_labels_in_another_way():
    dev = LabelledText(path=with_labels("dev.csv", ["a", "a;b"]), labels="multiple")
    with pytest.raises(DataError, match="'a;b' lists several"):
        opened(several(["a", "a|b"]), dev)


@pytest.mark.parametrize(
    "cells, labels",
    [
        (["Other (misc, rare), Tax", "Tax"], {"Other (misc, rare)", "Tax"}),
        (["a) price|b) food", "b) food"], {"a) price", "b) food"}),
        (["credit card", "debit card", ""], {"credit card", "debit card"}),
    ],
)
def test_labels_may_have_brackets_and_spaces(cells, labels):
    assert set(opened(several(cells)).label_counts) == labels


def test_ranges_are_classes():
    ranges = ["[0,10)", "[10,20]"]
    assert set(opened(LabelledText(path=with_labels("a.csv", ranges))).label_counts) == set(ranges)


# Exports of annotation tools


def doccano(*labels):
    return [dict(id=n, text=TEXTS[n], label=x, Comments=[]) for n, x in enumerate(labels)]


@pytest.mark.parametrize("spell", [str.upper, str.lower, str.title])
def test_an_export_is_known_in_any_letter_case(spell):
    def respelled(rows):
        return save("export.csv", [{spell(key): x for key, x in row.items()} for row in rows])

    path = respelled([row | {"Comments": ""} for row in doccano("a#b", "c")])
    assert [json.loads(cell) for cell, _ in labelled(path, several=True)] == [["a", "b"], ["c"]]
    verdicts = [("a", "accept"), ("b", "reject"), ("c", "accept")]
    path = respelled([dict(text="some text", label=x, answer=answer) for x, answer in verdicts])
    assert [label for label, _ in labelled(path)] == ["a", "c"]


def test_prodigy_lists_survive_a_data_frame():
    row = dict(text="Ada sang", spans=[dict(start=0, end=3, label="PER")], accept=["x"])
    path = save("export.csv", [row | {"answer": "accept"}, row | {"answer": "ignore"}])
    assert labelled(path) == [("x", "Ada sang")]
    assert tagged(path) == ["Ada/B-PER sang"]


def test_annotators_in_separate_files_vote():
    save("all/ann.jsonl", doccano(["a"], ["a"], [], ["a"]))
    save("all/bob.jsonl", doccano(["b"], ["b"], ["c"], []))
    save("all/cy.parquet", doccano(["b"], [], [], [], ["d"]))
    expected = [("b", TEXTS[0]), ("c", TEXTS[2]), ("a", TEXTS[3]), ("d", TEXTS[4])]
    assert labelled("all/*") == expected
    source = LabelledText(path="all/*")
    assert opened(source).label_counts == dict.fromkeys("abcd", 1)
    save("all/bob.jsonl", doccano(["a"], ["b"], ["c"], ["a"]))  # The cache watches every file.
    assert opened(source).label_counts == {"a": 2, "c": 1, "d": 1}


def test_a_text_that_one_annotator_never_read_keeps_the_spans_of_another():
    save("all/ann.jsonl", doccano([[0, 1, "X"]], [], []))
    save("all/bob.jsonl", doccano([], [[2, 6, "Y"]], []))
    assert tagged("all") == ["a/B-X text about thing 0", "a text/B-Y about thing 1", TEXTS[2]]


def test_a_file_may_hold_only_a_skipped_task():
    for number, label in enumerate("abc"):
        result = [{"from_name": "mood", "value": {"choices": [label]}}]
        work = {"result": result, "was_cancelled": label == "a"}
        save(f"tasks/{number}.jsonl", [{"data": {"text": TEXTS[number]}, "annotations": [work]}])
    assert labelled("tasks") == [("b", TEXTS[1]), ("c", TEXTS[2])]


def test_nested_parquet_values_are_those_of_json():
    columns = {
        "struct": [{"start": 0}, {"choices": [b"caf\xc3\xa9"]}],
        "map": pyarrow.array([[("a", 1)], [("b", 0)]], pyarrow.map_("string", "int8")),
        "decimals": [[decimal.Decimal("1.5")], None],
        "dictionary": pyarrow.array(["x", "y"]).dictionary_encode(),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "odd.parquet")
    assert [list(row.values()) for _, row in parquet_rows(Path("odd.parquet"))] == [
        [{"start": 0}, {"a": 1}, ["1.5"], "x"],
        [{"choices": ["café"]}, {"b": 0}, "", "y"],
    ]


# Marks, file names and padding


@pytest.mark.parametrize("line", ["a</w> b</w>", "a \u0120b", "a<|endoftext|>", "<url>x</url>"])
def test_a_mark_counts_unless_it_is_quoted_once(line):
    assert marked_sentence([line] * 40 + TEXTS)
    assert not marked_sentence([line, *TEXTS])


@pytest.mark.parametrize("names", ["trainset testset", "trn tst", "train holdout"])
def test_splits_have_many_names(names):
    assert files_of_several_splits([Path(f"data/{name}.csv") for name in names.split()])


def test_the_marker_of_a_finished_job_is_no_data():
    with_labels("out/part-0.csv", "ab")
    Path("out/_SUCCESS").touch()
    assert find_files("out") == [Path("out/part-0.csv")]


@pytest.mark.parametrize("padding", [0, 4, 9])
def test_padding_may_be_a_label_too(padding):
    rng = np.random.default_rng(0)
    frames = rng.normal(size=(40, 20, 2))
    digits = rng.integers(0, 10, (40, 8))
    padded = np.where(np.arange(8) < rng.integers(2, 9, (40, 1)), digits, padding)
    np.savez("a.npz", data=frames, classes=digits)
    np.savez("b.npz", data=frames, classes=padded)
    np.savez("frame_labels.npz", data=frames[:, :8], classes=padded)
    assert opened(Arrays(files="a.npz")).num_batches == 10
    assert opened(Arrays(files="frame_labels.npz")).num_batches == 10
    with pytest.raises(DataError, match=f"b.npz: in 'classes', {padding} fills up the rows"):
        opened(Arrays(files=["a.npz", "b.npz"]))


# Tables as running text


@pytest.mark.parametrize("name", ["posts.csv", "posts.tsv", "posts.xlsx", "posts.parquet"])
def test_a_language_model_learns_only_the_texts_of_a_table(name):
    save(name, [{"id": f"post{n}", "text": text} for n, text in enumerate(TEXTS)])
    Path("posts.txt").write_text("\n".join(TEXTS))
    for make in (MaskedText, lambda path: WordCorpus(path=path, seq_len=5)):
        from_table = make(path=name).fit(Cache(), Start()).vocabularies["data"]
        from_lines = make(path="posts.txt").fit(Cache(), Start()).vocabularies["data"]
        assert from_table.symbols == from_lines.symbols
    learned = b"".join(PieceCorpus(path=name).blocks(Path(name))).decode()
    assert learned == "".join(f"{text}\n\n" for text in TEXTS)


def test_the_column_of_texts_may_be_the_only_one_or_be_set():
    only = MaskedText(path=save("only.csv", [{"text": "yes , please"}] * 3))
    rows = [{"title": "hello there", "body": "yes , please"}] * 3
    chosen = MaskedText(path=save("two.csv", rows), word_column="body")
    for source in (only, chosen):
        symbols = source.fit(Cache(), Start()).vocabularies["data"].symbols
        assert {x for x in symbols if not x.startswith(b"<")} == {b"yes", b",", b"please"}
    with pytest.raises(DataError, match="is a table with the columns"):
        MaskedText(path="two.csv").fit(Cache(), Start())
