"""One answer for each row, the columns beside it, and the files that answers are written to."""

import csv
import json
import os
from pathlib import Path
from unittest import mock

import numpy as np
import pandas
import pyarrow.parquet
import pytest
import tensorflow as tf

import tfseq
from tfseq.core.errors import ConfigError, DataError
from tfseq.formats.files import STDIN
from tfseq.formats.table import Role
from tfseq.formats.texts import TextOptions, read_pairs
from tfseq.preprocess.input_format import InputFormat
from tfseq.serving import parquet_answers
from tfseq.serving.answer_files import check_output, write_answers
from tfseq.serving.answering import Answered, answer_file
from tfseq.serving.flags import Flags
from tfseq.serving.outputs import as_text, json_line
from tfseq.serving.text_input import PairInput, TextInput
from tfseq.tasks.translator_predictor import _WHOLE_TEXTS


def texts_of(path, **flags):
    inputs = TextInput(InputFormat()).from_file(Flags(**flags), path)
    return [text.decode() for _, text in inputs]


@pytest.mark.parametrize(
    "name, content, texts",
    [
        ("a.csv", 'text\na b\n""\ntext\n\nc\n', ["a b", "", "text", "", "c"]),
        ("a.csv", "id,text\n1,a\n,\n\nid,text\n2,\n,\n\n\n", ["a", "", "", "text", "", ""]),
        ("a.tsv", "id\ttext\r\n\t\r\n1\ta\r\n", ["", "a"]),
        ("a.jsonl", '{"text": null}\n\n{"text": NaN}\n{"text": 7}\n', ["", "", "7"]),
    ],
)
def test_every_row_is_an_input(lab, name, content, texts):
    assert texts_of(lab.write(name, content)) == texts


def test_a_first_row_that_may_be_either_is_refused_until_a_flag_decides(lab):
    path = lab.write("pairs", "I have a question\tJust a quick question\nwho came\tnobody came\n")
    first = Role("--column", None, ".* question")
    second = Role("--pair_column", None, "text_pair")
    with pytest.raises(DataError, match="is a header or an input"):
        list(read_pairs(path, TextOptions("table", first), second))
    assert len(list(read_pairs(path, TextOptions("table", first, header=False), second))) == 2
    assert len(list(read_pairs(path, TextOptions("table", first, header=True), second))) == 1

    for first_row in ("who,feedback", "7,comment"):
        path = lab.write("rows.csv", f"{first_row}\nAda,fine soup\nBo,cold soup\n")
        with pytest.raises(DataError, match="add header=True or header=False"):
            texts_of(path, column=1)
        assert texts_of(path, column=1, header=True) == ["fine soup", "cold soup"]
        assert len(texts_of(path, column=1, header=False)) == 3


def test_objects_are_read_with_the_columns_of_training():
    def read(text_input, objects):
        return list(text_input.from_objects(("texts", x) for x in text_input.rows(objects)))

    joined = TextInput(InputFormat(column_names={"text": ["text", "priority"]}))
    table = pandas.DataFrame({"text": ["a", None], "priority": [1.0, 2.5], "label": ["x", "y"]})
    assert read(joined, table) == [b"a 1", b" 2.5"]
    plain = TextInput(InputFormat(), labels={"good"})
    rows = [("a", "good"), ("good", "a"), ("a", 1.5), ("a", "1.5"), {0: "a", 1: "good"}, b"a"]
    assert read(plain, rows) == [b"a"] * 6
    assert read(plain, pandas.Series(["a", None])) == [b"a", b""]
    assert read(plain, [(1, "a"), (2, None)]) == [b"a", b""]
    numbered = TextInput(InputFormat(column_options=[[2, 0], 1]))
    assert read(numbered, np.array([["b", "new label", "a"]])) == [b"a b"]
    pairs = PairInput(InputFormat(column_options=[0, 2, 1]))
    assert read(pairs, [("a", "b", "same")]) == [b"a \x1f b"]


def test_a_kept_column_with_the_name_of_a_field_loses_nothing():
    row = Answered(None, {"label": 1, "input_label": 2}, {"label": 3})
    assert row.record() == {"input_input_label": 1, "input_label": 2, "label": 3}


def test_numbers_have_the_fewest_digits_that_give_them_back():
    assert json_line({"x": np.float32([0.1, 1e-9, np.inf])}) == b'{"x": [0.1, 1e-09, null]}'
    numbers = np.random.default_rng(0).lognormal(0, 9, 1000).astype(np.float32)
    assert [np.float32(as_text(x)) for x in numbers] == list(numbers)
    assert as_text(np.float32(1 / 3)) == "0.33333334"


def test_a_spreadsheet_runs_nothing_of_a_csv_file(lab):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx"]
    others = ["-5", "-0,5", "-1e-07", "né 好", 'a,"b"\nc', ""]
    write_answers(Path("out.csv"), ({"=id": text, "value": -0.5} for text in formulas + others))
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf'=id,value\r\n")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        cells, values = zip(*list(csv.reader(file))[1:], strict=True)
    assert list(cells) == [f"'{text}" for text in formulas] + others
    assert set(values) == {"-0.5"}


def test_no_formula_hides_behind_a_semicolon(lab):
    texts = ["x;=1+1;", 'x\n"=1', "x; @SUM(A1)", "fine ;-) so", "a; -5", "a\n- b (c)"]
    write_answers(Path("out.csv"), ({"text": text} for text in texts))
    written = pandas.read_csv("out.csv")["text"].tolist()
    assert written == ["x;'=1+1;", "x\n'\"=1", "x;' @SUM(A1)", *texts[3:]]


def test_an_id_or_a_label_is_never_a_side_of_a_pair(lab):
    pairs = PairInput(InputFormat())
    flags = mock.Mock(format=None, header=None, column=None, pair_column=None)
    for header in ("id,text", "text,label"):
        with pytest.raises(DataError, match="which two columns"):
            list(pairs.from_file(flags, lab.write("a.csv", f"{header}\n1,fine soup\n")))
    with pytest.raises(DataError, match="is no pair"):
        pairs.text_of({"id": 7, "text": "a"}, "texts")
    assert pairs.text_of({"id": 7, "a": "b", "c": "d"}, "texts") == b"b \x1f d"


def test_kept_columns_have_one_name_in_all_files_and_lose_no_bytes(lab):
    lab.write("new/a.csv", "id,text\n1,a\n")
    pandas.DataFrame({"key": [b"\xff\x01"], "text": ["b"]}).to_parquet("new/b.parquet")
    predictor = mock.Mock(read=TextInput(InputFormat()).from_file)
    predictor.predict = lambda flags, texts, batch_size: ({"answer": text} for text in texts)
    rows = answer_file(predictor, Flags(keep=[0]), Path("new"), 1)
    assert [row.kept for row in rows] == [{"id": "1"}, {"id": "ff01"}]


def test_parquet_rounds_no_long_integer(lab, monkeypatch):
    monkeypatch.setattr(parquet_answers, "_GROUP_BYTES", 1)
    write_answers(Path("out.parquet"), [{"id": 2**60 + 1}, {"id": 1.5}])
    assert pyarrow.parquet.read_table("out.parquet")["id"].to_pylist() == [str(2**60 + 1), "1.5"]


def test_a_tagger_keeps_the_fields_beside_lists_of_tokens(lab, shared):
    shared.train("tagger")
    records = [
        {"id": 7, "tokens": ["a", "dog"]},
        {"id": 8, "tokens": []},
        {"id": 9, "tokens": ["a"]},
    ]
    lab.write("new.jsonl", "\n".join(map(json.dumps, records)))
    lines = lab.predict("--model=run", "--input=new.jsonl", "--keep=id", "--jsonl")
    answers = [json.loads(line) for line in lines]
    assert [{"id": x["id"], "tokens": x["tokens"]} for x in answers] == records


def test_a_text_that_is_kept_whole_is_measured_whole_against_a_layers_limit(lab, shared):
    shared.train("translator")
    predictor = tfseq.load_run("run")._task.predictor
    request = {"text": tf.constant(["Rex runs. " * 9])}
    longest_sentence = predictor.lengths("n_best", request)["data"]
    assert predictor.lengths(_WHOLE_TEXTS, request)["data"] == 19 > longest_sentence


def test_parquet_takes_types_that_show_late(lab, monkeypatch):
    monkeypatch.setattr(parquet_answers, "_GROUP_BYTES", 1)
    first = {"labels": [], "id": "", "value": 1, "mixed": 1, "note": "", "huge": 1 << 70}
    second = {"labels": ["a"], "id": 7, "value": 0.5, "mixed": "b", "note": "", "huge": 1}
    write_answers(Path("out.parquet"), [first, second])
    assert pyarrow.parquet.read_table("out.parquet").to_pylist() == [
        first | {"id": None, "mixed": "1", "huge": str(1 << 70)},
        second | {"huge": "1"},
    ]
    write_answers(Path("out.parquet"), [])
    assert pyarrow.parquet.read_table("out.parquet").num_rows == 0


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_failure_leaves_the_old_file(lab, name):
    def records():
        yield {"label": "a"}
        raise DataError("new.csv", "is damaged")

    output = lab.write(f"answers/{name}", "old")
    with pytest.raises(DataError):
        write_answers(output, records())
    assert output.read_text() == "old" and os.listdir("answers") == [name]


def test_the_input_is_never_written_over(lab, monkeypatch):
    table = lab.write("new/a.csv", "text\na\n")
    os.symlink(table, "link.csv")
    with open(table) as file:
        monkeypatch.setattr("sys.stdin", file)
        for source in (table, "new", "new/*.csv", STDIN):
            with pytest.raises(ConfigError, match="is read as input"):
                check_output(Path("link.csv"), Path(source))
    with pytest.raises(ConfigError, match="names no format"):
        check_output(Path("out.txt"), table)


def test_the_command_and_the_api_give_columns_back(lab, shared):
    shared.train("classifier")
    run = tfseq.load_run("run")
    table = {"id": ["007", "a\tb"], "label": ["x", "y"], "text": ["a dog", ""]}
    pandas.DataFrame(table).to_csv("new.csv", index=False)
    answers = run.predict(table["text"])
    expected = [
        {"id": "007", "input_label": "x"} | answers[0],
        {"id": "a\tb", "input_label": "y"} | answers[1],
    ]
    assert run.predict(table, keep=["id", "label"]) == expected
    assert run.predict("new.csv", keep=["id", "label"]) == expected
    assert run.predict({"a": table["text"], "b": table["id"]}, column="a") == answers

    flags = ["--model=run", "--input=new.csv", "--keep=id", "--keep=label"]
    cells = [line.decode().split("\t") for line in lab.predict(*flags)]
    assert cells == [["007", "x", answers[0]["label"]], ["a\\tb", "y", answers[1]["label"]]]
    assert lab.predict(*flags, "--output=out.parquet") == []
    assert pyarrow.parquet.read_table("out.parquet").to_pylist() == expected

    lab.write("new.jsonl", '{"id": 7, "meta": {"a": [1]}, "text": "a"}\n{"text": "a"}\n')
    rows = run.predict(Path("new.jsonl"), keep=["id", "meta", "file"], top_k=2)
    assert [(row["id"], row["meta"]) for row in rows] == [(7, {"a": [1]}), (None, None)]
    assert rows[0]["file"] == "new.jsonl" and len(rows[0]["labels"]) == 2
    with pytest.raises(DataError, match="unknown column 'name'"):
        run.predict("new.csv", keep="name")
    with pytest.raises(ConfigError, match="n_best: does not apply"):
        run.predict(["a"], n_best=2)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["tagger", "translator", "language_model", "masked_words"])
def test_every_task_answers_every_row_beside_its_id(lab, shared, case):
    shared.train(case)
    lab.write("new.csv", "id,text\n1,a dog runs\n2,\n,\nid,text\n3,old cat\n4,a cat\n5,a dog\n")
    flags = ["--score"] if case == "language_model" else []
    lab.predict("--model=run", "--input=new.csv", "--keep=id", "--output=out.jsonl", *flags)
    rows = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [row["id"] for row in rows] == ["1", "2", "", "id", "3", "4", "5"]
