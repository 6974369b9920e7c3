"""A predictor that is given training data reads the input alone, or refuses it."""

import json
from pathlib import Path

import pytest
from tiny import write_case

import tfseq
from tfseq.answers.flags import TaggerFlags
from tfseq.core.errors import ConfigError, DataError
from tfseq.formats.objects import rows_of
from tfseq.jobs.experiment import Experiment
from tfseq.serving.flags import Flags


def untrained(lab, case=None, **overrides):
    if case:
        write_case(lab.folder, case)
    experiment = Experiment(tfseq.load_config("config.py", overrides))
    return experiment.build_task(experiment.fit_preprocessor())


def inputs(objects):
    return [("texts", row) for row in rows_of(objects, (), "texts")]


@pytest.mark.parametrize(
    "case, record",
    [
        ("translator", {"source": "a dog", "target": "dog a"}),
        ("classifier", {"label": "1", "text": "a dog"}),
        ("multi_label", {"labels": ["0", "1"], "text": "a dog"}),
    ],
)
def test_a_text_is_never_joined_to_its_answer(lab, case, record):
    predictor = untrained(lab, case).predictor
    assert (
        list(predictor.text_input.from_objects(inputs([record, "a dog", ["a dog"]])))
        == [b"a dog"] * 3
    )
    labels = [value for value in record.values() if value != "a dog"]
    for objects in ([tuple(record.values())], (["a dog"], labels)):
        assert list(predictor.text_input.from_objects(predictor.object_rows(objects))) == [b"a dog"]
    with pytest.raises(DataError, match="one may be the answer"):
        list(predictor.text_input.from_objects(inputs([["a", "dog", "runs"]])))


def test_a_pair_of_texts_is_never_joined_to_its_number(lab):
    predictor = untrained(lab, "regressor").predictor
    rows = [{"text": "a dog", "other": "far", "score": "1"}, ("a dog", "far")]
    assert list(predictor.text_input.from_objects(inputs(rows))) == [b"a dog \x1f far"] * 2
    for row in (("a dog", "far", "1"), (("a dog", "far"), "1"), {"text": "a dog", "label": "1"}):
        with pytest.raises(DataError):
            list(predictor.text_input.from_objects(inputs([row])))


def test_a_tagger_takes_no_labels_for_tokens(lab):
    predictor = untrained(lab, "tagger").predictor
    for objects in (
        [("a dog", "O B-N")],
        [(["a", "dog"], ["O", "B-N"])],
        (["a dog"], ["O B-N"]),
        ([["a", "dog"]], [["O", "B-N"]]),
    ):
        rows = list(predictor.object_rows(objects))
        assert [predictor.text_input.tokens_of(row, "") for _, row in rows] == [[b"a", b"dog"]]
        assert list(predictor.text_input.from_objects(rows)) == [b"a dog"]
    for row in ([("a", "O"), ("dog", "B-N")], ("a dog runs", "O B-N")):
        with pytest.raises(DataError):
            list(predictor.spans(inputs([row]), 8))
    rows = [{"tokens": ["a", "dog"], "tags": ["O", "B-N"]}, ["New York", "O"]]
    assert list(predictor.text_input.from_objects(inputs(rows))) == [b"a dog", b"New York O"]


@pytest.mark.parametrize(
    "content, flags, message",
    [
        ("a dog runs\n", {"column": "1"}, "plain text; remove --column"),
        ("a dog runs\n", {"column": "1", "format": "text"}, "--column: needs columns"),
        ('{"tokens": ["a"]}\n', {"format": "conllu"}, "JSON records.*remove --format"),
        ("孩子们在公园里放风筝\n", {}, "put spaces between its words"),
    ],
    ids=range(4),
)
def test_a_tagger_refuses_what_it_would_pass_over(lab, content, flags, message):
    write_case(lab.folder, "tagger")
    lab.write("train.tags", "孩子\tB-N\n放\tO\n风筝\tB-N\n\n" * 3)
    predictor = untrained(lab).predictor
    with pytest.raises((ConfigError, DataError), match=message):
        list(predictor.read(TaggerFlags(**flags), Path(lab.write("new", content))))


def test_a_language_model_skips_nothing_of_a_prompt(lab):
    lab.write("enwik8", "plain text\n" * 200)
    corpus = {"class": "Enwik8Corpus", "path": ".", "seq_len": 5, "batch_num_seqs": 5}
    task = untrained(lab, train={**corpus, "subset": "training"}, dev=None)
    with pytest.raises(DataError, match="the prompt: 'né' holds a symbol"):
        task.predictor.sample(prompt="né")


def test_a_language_model_that_reads_backwards_has_no_score(lab):
    backward = {"class": "rec", "from": "embed", "n_out": 3, "direction": -1}
    task = untrained(lab, **{"network.hidden": backward})
    with pytest.raises(ConfigError, match="network.hidden: would see the symbols"):
        task.check_new_run({})
    assert "scores are invalid" in next(task.notes())


def test_a_model_of_fields_takes_no_label_for_a_token(lab):
    rows = [{"data": ["a", "dog"], "classes": "pet"}, {"data": ["a", "car"], "classes": "thing"}]
    lab.write("rows.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))
    keys = {"data": {"dtype": "int32", "time": "data"}, "classes": {"dtype": "int32"}}
    network = {
        "embed": {"class": "linear", "n_out": 2},
        "mean": {"class": "reduce", "mode": "mean", "from": "embed"},
        "output": {"class": "softmax", "from": "mean", "loss": "ce"},
    }
    train = {"class": "Records", "path": "rows.jsonl", "keys": keys, "held_out": 0}
    predictor = untrained(lab, train=train, dev=None, network=network).predictor
    with pytest.raises(DataError, match="an input with its label"):
        list(predictor.answers(Flags(), inputs([("a dog", "pet")]), 8))
