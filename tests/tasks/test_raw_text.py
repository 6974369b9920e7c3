"""Splitting raw text as a tagger's data was split, and spans that count its characters."""

import json
import random

import pytest
import tensorflow as tf
from tiny import write_case

import tfseq
from tfseq.formats.conll import ColumnOptions
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import open_tagged
from tfseq.vocab.splitting import learn_rules, split_text

TEXT = "Zoë 🙂 saw New York."
SPANS = [(0, 3, "PER"), (10, 18, "LOC")]
TAGGED = ["Zoë\tB-PER", "🙂\tO", "saw\tO", "New\tB-LOC", "York\tI-LOC", ".\tO", ""]
RESULTS = [{"value": {"start": a, "end": b, "labels": [x]}} for a, b, x in SPANS]
FORMS = {
    "doccano": {"id": 1, "text": TEXT, "label": SPANS},
    "prodigy": {"text": TEXT, "spans": [dict(start=a, end=b, label=x) for a, b, x in SPANS]},
    "table": {"text": TEXT, "spans": [[float(a), str(b), x] for a, b, x in SPANS]},
    "spacy": [TEXT, {"entities": SPANS}],
    "label studio": {"data": {"text": TEXT}, "annotations": [{"result": RESULTS}]},
}


def split(text, taught):
    rules = learn_rules([sentence.split() for sentence in taught])
    return " ".join(split_text(tf.constant(text), rules).numpy().decode().split())


@pytest.mark.parametrize(
    "taught, expected",
    [
        (
            ["It 's Mr. Li 's well - known co - op , is n't it ?"],
            "Bo 's dog does n't like Mr. Wu , a part - time vet ( 3.5 % ) .",
        ),
        (
            ["It's Mr . Li's well-known co-op , isn't it ?"],
            "Bo's dog doesn't like Mr . Wu , a part-time vet ( 3.5 % ) .",
        ),
    ],
)
def test_raw_text_is_split_as_the_training_data_was(taught, expected):
    assert split("Bo's dog doesn't like Mr. Wu, a part-time vet (3.5%).", taught) == expected


def test_one_example_outweighs_the_usual_rules():
    taught = ["Bo didn ' t pay 3 . 50 at https : / / a . org"]
    assert split("Ada's 2.5 https://b", taught) == "Ada ' s 2 . 5 https : / / b"


def test_characters_are_tokens_if_they_were_in_training():
    assert split("北京ab。", ["我 在 上 海 。"]) == "北 京 a b 。"


def tagged(lab, record, title=""):
    file, notes = TextFile(lab.write("spans.jsonl", f"{title}{json.dumps(record)}\n"), "utf-8"), {}
    lines = [x.decode() for x in open_tagged(file, ColumnOptions(None, None, None), None, notes)[1]]
    return lines, [*notes]


@pytest.mark.parametrize("form", FORMS)
def test_every_tools_spans_read_the_same(lab, form):
    assert tagged(lab, FORMS[form]) == tagged(lab, FORMS[form], "# Names\n") == (TAGGED, [])


def test_a_span_off_the_token_borders_is_kept_and_reported(lab):
    lines, notes = tagged(lab, {"text": "Parisian cafes", "label": [[0, 5, "LOC"]]})
    assert lines[:2] == ["Paris\tB-LOC", "ian\tO"] and "inside a word" in notes[0]
    write_case(lab.folder, "tagger")
    log = lab.train("--dry_run", train__path="spans.jsonl", train__held_out=0, dev=None).log
    assert "spans.jsonl:1: 1 spans start or end inside a word" in log


@pytest.mark.parametrize(
    "spans, message",
    [
        ([[0, 99, "A"]], "is not within 19 characters"),
        ([[0, 5, "A"], [4, 9, "B"]], "overlap"),
        ([[0, 3, "A"], [3, 4, "B"]], "holds only spaces"),
        ([[0, 3, "A"], [4, 5]], "is no span"),
        ([dict(start=9, end=17, label="A", text="New York")], "has the offsets of ' New Yor'"),
    ],
)
def test_broken_spans_are_named(lab, spans, message):
    with pytest.raises(tfseq.DataError, match=f"spans.jsonl:1: .*{message}"):
        tagged(lab, {"text": TEXT, "spans": spans})


@pytest.mark.slow
def test_offsets_lead_to_each_spans_text_in_every_interface(lab):
    write_case(lab.folder, "tagger")
    lab.train(dev=None, num_steps=60, learning_rate=0.05)
    rng = random.Random(0)
    parts = "cat Rex an é e\u0301 \u0301 👩\u200d👩\u200d👧 👍🏽 🇨🇿 猫".split()
    parts += ". , n't a-b \xad \u200d \U0001d4b3".split()
    parts += [*" \t\u00a0\u2003\u3000\u200b\u202f\u2028\x85\x0b\x0c\x1f\ufeff", "  ", " ", " "]
    lines = ["cat", "", *("".join(rng.choices(parts, k=rng.randint(1, 14))) for _ in range(200))]
    lines = [line.lstrip("\ufeff") for line in lines]  # There it is a byte-order mark.
    run = tfseq.load_run("run")
    found = run.spans(lines, 16)
    lab.write("lines.txt", "".join(f"{line}\n" for line in lines))
    printed = lab.predict("--input=lines.txt", "--jsonl", "--format=text")
    for answer, row in zip(map(json.loads, printed), found, strict=True):
        close = [x | {"probability": pytest.approx(x["probability"], 1e-4)} for x in row["spans"]]
        assert answer["spans"] == close
    assert sum(len(row["spans"]) for row in found) > 50
    [served] = lab.serve(lab.export(), ("spans", {"text": lines}))
    for n, (line, row) in enumerate(zip(lines, found, strict=True)):
        assert all(line[x["start"] : x["end"]] == x["text"] for x in row["spans"])
        assert served["span_count"][n] == len(row["spans"])
        for name in ("start", "end", "label", "text"):
            own = served[f"span_{name}s"][n, : len(row["spans"])].tolist()
            assert [x.decode() if type(x) is bytes else x for x in own] == [
                x[name] for x in row["spans"]
            ]


def test_a_known_token_does_not_cut_a_longer_word():
    apart = [f"a{n} - b{n}" for n in range(40)]
    taught = [*apart, "Saint-André", "co-op"]
    assert split("Saint-André co-op x-y", taught) == "Saint-André co-op x - y"
    assert split("Saint-Andréa co-opé", taught) == "Saint-Andréa co-opé"
