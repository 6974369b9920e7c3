"""A column is the one with an exact usual name, or the only candidate, or the table is refused."""

import json

import pytest
from exports import texts
from tables import table

from tfseq.core.errors import DataError
from tfseq.formats.conll import ColumnOptions
from tfseq.formats.detect.header import LABELS, NUMBER, SOURCE, TEXT
from tfseq.formats.labelled import ReadingOptions, open_readers
from tfseq.formats.pairs import pair_role, table_reader
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, read_pairs, read_texts
from tfseq.formats.token_files import open_tagged

ROWS = 24
TEXTS = [f"a text about thing {n}" for n in range(ROWS)]
WORDS = [f"w{n}" for n in range(ROWS)]
NUMBERS = [n / 7 for n in range(ROWS)]
FLAGS = {"a": "01", "b": "001"}


def written(lab, columns):
    """Writes a table whose columns repeat the given values."""
    rows = [[cells[n % len(cells)] for cells in columns.values()] for n in range(ROWS)]
    return lab.write("data", table([list(columns), *rows], delimiter="\t"))


def opened(path, text=None, label=None, trained=(), **options):
    text_role = Role("text_column", text, TEXT, trained)
    label_role = Role("label_column", label, NUMBER if options.get("numeric") else LABELS)
    options = ReadingOptions(None, "utf-8", None, None, text_role, label_role, **options)
    (reader,) = open_readers(str(path), options, ())
    if reader.doubt:
        raise DataError(path, reader.doubt)
    return reader


def label_columns(lab, columns, **options):
    reader = opened(written(lab, {"text": TEXTS, **columns}), **options)
    assert len(list(reader.examples())) == ROWS
    return reader.columns()["label"]


@pytest.mark.parametrize(
    "columns, options, expected",
    [
        ({"predicted_label": "xy", "label": "xxy"}, {}, ["label"]),
        ({"id": range(ROWS), "mood": "xy"}, {}, ["mood"]),
        ({"topic": "xy", "user": WORDS, "fold": "012"}, {}, ["topic"]),
        ({"category_id": "12", "id": range(ROWS)}, {}, ["category_id"]),
        ({"price": NUMBERS, "id": range(ROWS), "shop": WORDS}, {"numeric": True}, ["price"]),
        ({**FLAGS, "due_date": "0001"}, {"several": True}, ["a", "b", "due_date"]),
        ({**FLAGS, "rare": [""], "id": WORDS}, {"several": True}, ["a", "b", "rare"]),
        ({**FLAGS, "labels": ["x|y", "x"]}, {"several": True}, ["labels"]),
    ],
)
def test_an_exact_name_or_the_only_candidate_is_taken(lab, columns, options, expected):
    assert label_columns(lab, columns, **options) == expected


@pytest.mark.parametrize(
    "columns, options, listed",
    [
        ({"mood": "xy", "tone": "xxy"}, {}, "'mood', 'tone'"),
        ({"gold_label": "xy", "predicted_label": "xxy"}, {}, "'gold_label', 'predicted_label'"),
        ({"label": "xy", "class": "xxy"}, {}, "'class' could be the label as well as 'label'"),
        ({"mood_id": "12", "origin": "xxy"}, {}, "'mood_id' could .* 'origin'"),
        ({"language": ["en", "de"], "topic": "xxy"}, {}, "'language' could .* 'topic'"),
        ({"price": NUMBERS, "weight": NUMBERS[::-1]}, {"numeric": True}, "'weight' could"),
        ({"tags": ["x|y", "x"], **FLAGS}, {"several": True}, "'tags' could .* 'a', 'b'"),
        ({"seen": [f"['{w}']" for w in WORDS], **FLAGS}, {"several": True}, "'seen' could"),
        ({**FLAGS, "c": ["x", ""]}, {"several": True}, "'c' could"),
        ({**FLAGS, "date": "01"}, {"several": True}, "'date' could"),
        ({**FLAGS, "c": [*"0101010", "NA"]}, {"several": True}, "data:9: 'c' is 'NA'"),
    ],
)
def test_other_candidates_are_listed(lab, columns, options, listed):
    with pytest.raises(DataError, match=listed) as refusal:
        label_columns(lab, columns, **options)
    assert "`label_column`" in str(refusal.value)


def test_a_list_in_json_is_a_candidate_beside_flags(lab):
    records = [{"text": x, "seen": ["x", "y"], "a": True, "b": n % 2} for n, x in enumerate(TEXTS)]
    with pytest.raises(DataError, match="'seen' could be the label"):
        opened(lab.write("data", json.dumps(records)), several=True)


@pytest.mark.parametrize(
    "header, row",
    [
        ("text,score", "some words {0},{1},5"),
        ("text,score", "word{0},{1},5"),
        ("id,score,text", "{0},{1},5,some words"),
        ("label,text", "c{1},some words {0}, and more"),
    ],
)
def test_a_split_cell_in_every_row_makes_no_row_names(lab, header, row):
    rows = [row.format(n, n % 3) for n in range(ROWS)]
    with pytest.raises(DataError, match="every row has a cell more than the header"):
        opened(lab.write("data", "\n".join([header, *rows])), numeric=True)


@pytest.mark.parametrize("longer", [1, ROWS - 1])
def test_rows_may_differ_in_length_if_all_columns_are_set_as_numbers(lab, longer):
    rows = [
        f"news\t{n % 5}\t{text}" + "\tsite\tyear" * (n < longer) for n, text in enumerate(TEXTS)
    ]
    path = lab.write("data", "\n".join(rows))
    examples = [example[1:] for example in opened(path, text=2, label=1).examples()]
    assert examples == [(str(n % 5), text) for n, text in enumerate(TEXTS)]
    with pytest.raises(DataError, match="expected . cells"):
        list(opened(path, text=0, label=1).examples())


@pytest.mark.parametrize(
    "columns, expected",
    [
        ({"token": WORDS, "label": "XY", "predicted_label": "XXY"}, ["token", "label"]),
        ({"text": ["a b"], "token": WORDS, "pos": "XY", "tag": "XXY"}, ["token", "tag"]),
        ({"word": WORDS, "pos": "XY", "lemma": WORDS}, ["word", "pos"]),
        ({"word": WORDS, "pos": "XY", "chunk": "XXY"}, "one of 'pos', 'chunk'"),
        ({"word": WORDS, "pos": "XY", "kind": "XXY"}, "'kind' could be the label as well as 'pos'"),
        ({"word": WORDS, "tag": "XY", "ner": "XXY"}, "'ner' could be the label as well as 'tag'"),
        ({"surface": WORDS, "lemma": WORDS, "tag": "XY"}, "`word_column` to one of 'surface', 'le"),
    ],
)
def test_a_tagger_follows_the_same_rule(lab, columns, expected):
    file = TextFile(written(lab, columns))
    if isinstance(expected, list):
        assert open_tagged(file, ColumnOptions()).layout.own_names() == expected
    else:
        with pytest.raises(DataError, match=expected):
            open_tagged(file, ColumnOptions())
        assert open_tagged(file, ColumnOptions(strict=False)).layout.word == 0


@pytest.mark.parametrize(
    "names, expected",
    [("en id", ["en", "id"]), ("target target_old source", ["source", "target"])],
)
def test_a_translator_follows_the_same_rule(lab, names, expected):
    file = TextFile(written(lab, dict.fromkeys(names.split(), TEXTS)))
    assert table_reader(file, pair_role(None), None, None).names == expected


@pytest.mark.parametrize(
    "name, cells, kind",
    [
        ("price", NUMBERS, "numbers or dates"),
        ("num_comments", range(100, 110), "numbers or dates"),
        ("sent", [f"2024-05-{n + 1:02} 10:30:00" for n in range(ROWS)], "numbers or dates"),
        ("scan", [f"scans/{word}.png" for word in WORDS], "names of files"),
        ("key", [f"123e4567-e89b-12d3-a456-{n:012x}" for n in range(ROWS)], "IDs"),
        ("city", ["New York", "Rome", "Oslo"], "classes"),
    ],
)
def test_the_only_column_left_may_be_no_text(lab, name, cells, kind):
    path = written(lab, {"id": range(ROWS), name: cells, "label": "xy"})
    message = f"has no column of texts: '{name}' holds {kind}"
    with pytest.raises(DataError, match=f"{message}.*`text_column`"):
        opened(path)
    assert opened(path, text=name).columns()["text"] == [name]

    path = written(lab, {"id": range(ROWS), name: cells}).rename("new.tsv")
    with pytest.raises(DataError, match=f"{message}.*`--column`"):
        texts(path)
    assert texts(path, column=name)[0] == str(cells[0])
    assert texts(path, trained=[name])[0] == str(cells[0])


@pytest.mark.parametrize("cells", [TEXTS, TEXTS[:3], [f"这家店的菜很好吃{n}" for n in range(ROWS)]])
def test_sentences_are_texts_under_any_name(lab, cells):
    path = written(lab, {"v2": cells, "label": "xy"})
    assert opened(path, trained=["text"]).columns()["text"] == ["v2"]


def test_short_values_do_not_replace_the_training_datas_texts(lab):
    path = written(lab, {"author": WORDS, "label": "xy"})
    assert opened(path).columns()["text"] == ["author"]
    message = "such as 'text' in the training data: 'author' holds short values"
    with pytest.raises(DataError, match=message):
        opened(path, trained=["text"])

    path = written(lab, {"id": range(ROWS), "author": WORDS}).rename("new.tsv")
    with pytest.raises(DataError, match=message):
        texts(path, trained=["text"])

    path = written(lab, {"premise": TEXTS, "author": WORDS})
    options = TextOptions(None, Role("--column", None, TEXT, ["premise"]))
    with pytest.raises(DataError, match="'author' holds short values.*`--pair_column`"):
        list(read_pairs(path, options, Role("--pair_column", None, "(?!)", ["claim"])))


DATES = [f"2020-01-{n + 1:02}" for n in range(ROWS)]


@pytest.mark.parametrize("name", ["source", "input_text", "sentence"])
def test_a_translator_trusts_a_usual_name(lab, name):
    path = lab.write("new.csv", table([["id", name], *enumerate(DATES)]))
    options = TextOptions(None, Role("--column", None, SOURCE))
    assert [text for _, text in read_texts(path, options)] == DATES


@pytest.mark.parametrize("name", ["query", "note_text"])
def test_a_classifier_trusts_a_usual_name(lab, name):
    assert opened(written(lab, {name: DATES, "label": "xy"})).columns()["text"] == [name]

    path = written(lab, {"premise": TEXTS, name: DATES})
    options = TextOptions(None, Role("--column", None, TEXT, ["premise"]))
    pairs = read_pairs(path, options, Role("--pair_column", None, "text_pair", ["claim"]))
    assert len(list(pairs)) == ROWS


def test_input_may_be_like_training_data_without_a_header(lab):
    path = lab.write("new.tsv", "".join(f"x\t{date}\n" for date in DATES))
    options = TextOptions(None, Role("--column", None, TEXT), labels=["x", "y"])
    assert [text for _, text in read_texts(path, options)] == DATES
