"""Labelled text as people have it, buckets and word vectors."""

import csv
import gzip
import json

import numpy as np
import pytest
from suites import slow_except
from tables import read, table, workbook

from tfseq.core.errors import DataError
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.formats.vectors import read_vectors
from tfseq.vocab.closed import LabelVocabulary

PAIRS = [
    ("good", 'a "fine", warm café'),
    ("bad", '"cold" soup; no bread'),
    ("good", "two\nlines of praise"),
    ("bad", '5" of rain, all day'),
    ("bad", "never again"),
    ("good", "we will be back"),
]
EXPECTED = sorted((label, text.replace("\n", " ")) for label, text in PAIRS)
ONE_LINE = [(label, text.replace("\n", " ")) for label, text in PAIRS]


TURNED = [pair[::-1] for pair in PAIRS]
FORMS = {
    "csv": table(PAIRS),
    "label last": table(TURNED),
    "header": table([("Text", " Category"), *TURNED]),
    "semicolons": table([("label", "review"), *PAIRS], delimiter=";"),
    "semicolons without header": table(PAIRS, delimiter=";"),
    "excel's hint": "sep=;\r\n" + table(PAIRS, delimiter=";"),
    "all quoted": table(TURNED, quoting=csv.QUOTE_ALL),
    "title": table([("Reviews of May", ""), (), ("text", "label"), ("", ""), *TURNED]),
    "title in two cells": table([("From the survey", "May"), ("text", "label"), *TURNED]),
    "numbered columns": table([(0, 1), *TURNED]),
    "shuffled index": table([("", "x", "y"), *((7 * n % 6, *x) for n, x in enumerate(TURNED))]),
    "index": table([("", "text", "label"), *((n, *pair) for n, pair in enumerate(TURNED))]),
    "index without header": table([(n, *pair) for n, pair in enumerate(TURNED)]),
    "empty last column": table([(*pair, "") for pair in PAIRS]),
    "joined files": "".join(table([("label", "text"), *p]) for p in (PAIRS[:3], PAIRS[3:])),
    "raw tsv": "\n\n".join(map("\t".join, ONE_LINE)),
    "spreadsheet tsv": table(PAIRS, delimiter="\t"),
    "spreadsheet tsv, label last": table(TURNED, delimiter="\t"),
    "pandas tsv": table([(n, *pair) for n, pair in enumerate(TURNED)], delimiter="\t"),
    "jsonl": "\n".join(json.dumps({"meta": {}, "label": a, "text": b}) for a, b in PAIRS),
    "jsonl with other keys": "\n".join(json.dumps({"q": b, "a": a}) for a, b in PAIRS),
    "json array": json.dumps([{"label": a, "text": b} for a, b in PAIRS]),
    "indented json": json.dumps([{"label": [a], "text": b} for a, b in PAIRS], indent=2),
    "json lists": "\n".join(map(json.dumps, PAIRS)),
    "flags": "\n".join(json.dumps({"text": b, "cats": {"x": 0.0, a: 1.0}}) for a, b in PAIRS),
    "names in parts": table(
        [("postText", "tweet_id", "gold_label"), *((b, 7, a) for a, b in PAIRS)]
    ),
    "r's csv": table([("", "Beitrag", "Art"), *((n, *x) for n, x in enumerate(TURNED, 1))]),
    "r's table": table([("a", "b"), *((n, *x) for n, x in enumerate(TURNED, 1))], delimiter="\t"),
    "fasttext": "".join(f"__label__{a} {b}\r\n\r\n" for a, b in ONE_LINE),
    "fasttext, label last": "".join(f"{b}\t__label__{a}\n" for a, b in ONE_LINE),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(lab, form):
    text = FORMS[form]
    for content in (text.encode(), text.encode("utf-16"), gzip.compress(text.encode("utf-8-sig"))):
        assert read(lab.write("data", content)) == EXPECTED


def test_a_workbook(lab):
    rows = [("Reviews of May",), (), ("Text", "Label", "Day"), *((b, a, 3.0) for a, b in PAIRS)]
    assert read(lab.write("data.xlsx", workbook(rows))) == EXPECTED
    assert read(lab.write("data", workbook([("a b", 1), ("c d", 2.0)]))) == [
        ("1", "a b"),
        ("2", "c d"),
    ]


def test_a_json_array_is_read_in_pieces(lab):
    rows = [{"text": f"w{n} " * 40, "label": n % 2} for n in range(9000)]
    assert len(read(lab.write("data", json.dumps(rows)))) == 9000
    with pytest.raises(DataError, match="data:35998: is not whole JSON"):
        read(lab.write("data", json.dumps(rows, indent=1)[:-9]))


def test_a_title_above_json_lines_is_skipped_but_a_cut_record_is_not(lab):
    assert read(lab.write("data.jsonl", "# Reviews, May\n\n" + FORMS["jsonl"])) == EXPECTED
    with pytest.raises(DataError):
        read(lab.write("cut.jsonl", FORMS["jsonl"][25:]))


def test_a_folder_per_class(lab):
    for number, (label, text) in enumerate(PAIRS):
        lab.write(f"data/{label}/{number}.txt", text)
    assert read(lab.folder / "data") == EXPECTED


def test_quotes_in_a_raw_tsv_never_join_rows(lab):
    rows = [("a", '"so it begins'), ("b", 'a nail of 5"'), ("a", "the end"), ("b", '"')]
    for order in (1, -1):
        text = "".join("\t".join(row[::order]) + "\n" for row in rows)
        assert read(lab.write("data", text)) == sorted(rows)


def test_a_quoted_cell_may_start_with_a_quote_and_span_lines(lab):
    path = lab.write("data", table([("bad", '"No" he said\nand left'), *PAIRS], delimiter="\t"))
    assert ("bad", '"No" he said and left') in read(path, separator="\\t")


def test_other_splits_are_read_by_the_training_datas_names_and_labels(lab):
    rows = [("question", "Who is he"), ("answer", "He is a baker"), ("answer", "A good one")]
    train = lab.write("train", table([("kind", "post"), *rows * 3]))
    options = dict(trained=train, text_column=1, label_column=0)
    turned = lab.write("turned", table([("post", "note", "kind"), *((y, "", x) for x, y in rows)]))
    assert read(turned, header=True, **options) == sorted(rows)
    train.write_text(table([("label", "text"), *rows * 3]))
    assert read(lab.write("bare", table(rows, delimiter="\t")), train) == sorted(rows)
    with pytest.raises(DataError, match="no column of labels, such as 'label'"):
        read(lab.write("test", table([("index", "text"), *enumerate(y for _, y in rows)])), train)


def test_spellings_of_one_label_are_one_class(lab):
    train = lab.write(
        "train", "caf\u00e9\ta b\ncafe\u0301\ta b c\n1\ta a\n1.0\tb b\nTrue\tc c\n" * 2
    )
    assert {label for label, _ in read(train)} == {"caf\u00e9", "1", "True"}
    dev = lab.write("dev", "cafe\u0301\ta b\n1.00\tb a\nTRUE\tc a\n")
    assert read(dev, train) == [("1", "b a"), ("True", "c a"), ("caf\u00e9", "a b")]


def test_each_label_of_a_fasttext_line_is_an_example(lab):
    path = lab.write("data", "__label__a x\n__label__a __label__b y\n")
    assert read(path) == [("a", "x"), ("a", "y"), ("b", "y")]


def test_one_long_text_does_not_shrink_mixed_batches():
    lengths = np.array([*np.arange(500) % 20, 12_000])
    batching = Batching("train", True, 64, 20_000, order="random")
    assert Buckets(lambda: lengths, list, "outlier", batching, Cache()).num_batches == 9


def test_columns_can_be_set(lab):
    path = lab.write("data", "x,y,z\na,one,two\nb,three,\n")
    expected = [("a", "two one"), ("b", "three")]
    assert read(path, text_column=["z", "y"], label_column="x") == expected
    assert read(path, text_column=[2, 1], label_column=0, header=True) == expected
    path = lab.write("data", "a one, two\nb three\n")
    assert read(path, separator=" ", label_column=0) == [("a", "one, two"), ("b", "three")]


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "is empty"),
        ("text,label\n", "no examples"),
        ("just some words\nand more\n", "set `separator`"),
        ("a,x;y\nb,z;w\n", "can be split at ',' or ';'"),
        ("text,split\na b,train\nc d,test\n", "no column of labels"),
        ("a\tx\nb\ty\n", "set `label_column`"),
        ("title,body,label\na b,c d,x\ne f,g h,y\n", "set `text_column`"),
        (table([("Klasse", "Satz"), *PAIRS]), "data:1: .*may be a header"),
        (table(PAIRS) + "good,one, two\n", "data:8: expected 2 cells, got 3"),
        (table(PAIRS) + ",no label\n", "data:8: the label is ''"),
        (table(PAIRS) + 'good,"open\nbad,"x" y\n', "data:8: has a stray or unclosed quote"),
        ("A title,\n" + table(PAIRS), "data:1: .*'A title'. is unlike"),
        ("A title\n" + table(PAIRS), "data:1: expected 2 cells, got 1"),
        ("__label__a,x y\n__label__b,z\n", "set `format`"),
        ("id,text\n" + "".join(f"{n},some text {n}\n" for n in range(12)), "no column of labels"),
        (
            "标题\t类别\n今天天气很好啊\t甲\n明天会下大雨吗\t乙\n后天也许有风雪\t甲\n",
            "may be a header",
        ),
        ("__label__a x\n__label__b y\nz\n", "data:3: has no __label__"),
        ('{"text": "a", "label": 1}\n{"text": "b"}\n', "data:2: 'label' is missing"),
        ('{"text": "a", "label": 1}\n{"text": \n', "data:2: is not a JSON object"),
        ('{\n"text": "a", "label": 1}', "is one JSON object"),
        ('{"text": "a", "label": {"name": "b"}, "by": "me"}', "data:1: 'label' is {'name'"),
        ('{"text": "a", "label": ["b", "c"]}', "data:1: .*`labels`"),
        ("Up, a lot@good\nDown, and, out@bad\nFlat, so far@bad\n", "`separator`"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (table(PAIRS).encode("latin-1"), "data:1: byte 0xE9 .*`encoding`"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(lab, content, message):
    with pytest.raises(DataError, match=message):
        read(lab.write("data", content))


@pytest.mark.parametrize("seed", slow_except(range(5), 0))
def test_random_damage_gives_a_result_or_a_message(lab, seed):
    rng, outcomes = np.random.default_rng(seed), set()
    for text in FORMS.values():
        for _ in range(4):
            characters = list(text)
            for place in rng.integers(len(text), size=3):
                characters[place] = rng.choice(list('",;\t\n\r{}[] 1'))
            try:
                outcomes.add(bool(read(lab.write("data", "".join(characters)))))
            except DataError:
                outcomes.add(False)
    assert outcomes == {True, False}


def test_the_held_out_share_is_seeded_and_apart(lab):
    path = lab.write("data", "".join(f"c{n // 50}\tword{n}\n" for n in range(100)))

    def texts(subset, **options):
        return {text for _, text in read(path, subset=subset, **options)}

    assert len(texts("validation")) == 10 and len(texts("training") | texts("validation")) == 100
    assert texts("validation") != texts("validation", split_seed=1)
    assert {label for label, _ in read(path, subset="validation")} == {"c0", "c1"}


@pytest.mark.parametrize("seed", range(12))
def test_buckets_hold_every_example_once_within_the_limits(seed):
    rng = np.random.default_rng(seed)
    lengths = np.sort(rng.lognormal(2.5, 0.6, rng.integers(1, 2000)).astype(int))
    lengths[-1] = 300
    limit = [None, 200][seed % 2]
    batching = Batching("train", True, max_seqs=16, max_steps=limit, seed=seed)
    buckets = Buckets(lambda: lengths, lambda chosen: chosen, f"test{seed}", batching, Cache())
    first, second = ([buckets.batch(e, n) for n in range(buckets.num_batches)] for e in (0, 1))
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == [*range(len(lengths))]
    sizes = [len(chosen) * lengths[chosen].max() for chosen in first]
    assert all(len(chosen) <= 16 for chosen in first)
    if limit:
        assert all(size <= limit or size == 300 for size in sizes)
    else:
        assert len(first) == -(-len(lengths) // 16)
    if len(lengths) > 500:
        assert sum(sizes) < 1.25 * lengths.sum() + 16 * 300
        assert len({tuple(sorted(chosen)) for chosen in first + second}) > 1.4 * len(first)
        assert abs(np.corrcoef([c.mean() for c in first], range(len(first)))[0, 1]) < 0.4


@pytest.mark.parametrize("head", ["", "\ufeff5 2\r\n"])
def test_word_vectors(lab, head):
    vocabulary, rows = LabelVocabulary(["the", "paris", "a b", "THE"]), np.zeros((4, 2))
    path = lab.write("vectors", head + "The 9 9\nthe 1 -2e-1 \nParis 3 4\na b 5 6\n\t 7 8\n")
    read_vectors(path, vocabulary.symbols, rows)
    assert rows.tolist() == [[1, -0.2], [3, 4], [5, 6], [9, 9]]
    with pytest.raises(DataError, match="expected a word and 3 numbers, got 2"):
        read_vectors(path, vocabulary.symbols, np.zeros((4, 3)))
