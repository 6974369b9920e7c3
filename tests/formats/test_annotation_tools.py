"""The exports of Label Studio, Prodigy, doccano, spaCy and brat: their verdicts and offsets."""

import csv
import io
import json

import pytest
from exports import labelled, labelled_reader, pairs, tagged, texts
from tables import workbook

from tfseq.core.errors import DataError
from tfseq.data.cache import Cache
from tfseq.formats.labelled import joined_pair
from tfseq.formats.token_files import find_tagged_files
from tfseq.sources.base import Start
from tfseq.sources.tagged import TaggedText

PARTY = "🎉🎉 Ada saw New York today"
PARTY_TAGGED = "🎉 🎉 Ada/B-PER saw New/B-LOC York/I-LOC today"
IN_CHARACTERS = [[3, 6, "PER"], [11, 19, "LOC"]]
IN_UTF16 = [[5, 8, "PER"], [13, 21, "LOC"]]


@pytest.fixture
def write(tmp_path):
    """Saves a string as it is, and records in the format that the name says."""

    def write(name, content):
        if not isinstance(content, str):
            writers = {"json": json.dumps, "jsonl": json_lines, "csv": table}
            content = writers[name.split(".")[1]](content)
        (tmp_path / name).write_bytes(content.encode())
        return tmp_path / name

    return write


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(records):
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return buffer.getvalue()


def refusal(read, *arguments, **options):
    with pytest.raises(DataError) as caught:
        read(*arguments, **options)
    return caught.value


# Label Studio


def work(name="mood", flags=None, **value):
    return {"result": [{"from_name": name, "value": value}], **(flags or {})}


def marks(*spans, **flags):
    values = [dict(start=a, end=b, text=text, labels=[label]) for a, b, label, text in spans]
    return {"result": [{"from_name": "names", "value": value} for value in values], **flags}


def task(text, *works, **more):
    return {"id": 1, "data": {"sentence": text}, "annotations": list(works), **more}


GOOD = work(choices=["good"])
BAD = work(choices=["bad"])
TASKS = [
    task("agreed", GOOD, GOOD),
    task("outvoted", GOOD, BAD, BAD),
    task("tied", GOOD, BAD),
    task("reviewed", BAD, BAD, work(choices=["good"], flags={"ground_truth": True})),
    task("skipped", work(choices=["good"], flags={"was_cancelled": True})),
    task("skipped by one", {"result": [], "was_cancelled": True}, BAD),
    task("predicted", predictions=[GOOD]),
    task("drafted", drafts=[GOOD]),
    task("submitted empty", {"result": []}),
]


@pytest.mark.parametrize("name", ["export.json", "export.jsonl"])
def test_label_studio_gives_only_the_answers_that_stand(write, name):
    path = write(name, TASKS)
    expected = [("good", "agreed"), ("bad", "outvoted"), ("good", "reviewed")]
    assert labelled(path) == [*expected, ("bad", "skipped by one")]
    about = labelled_reader(path).about
    for reason in ("disagree", "skipped", "predictions", "nobody", "no answer"):
        assert reason in about
    assert labelled(path, several=True)[-1] == ("[]", "submitted empty")
    assert texts(path) == [each["data"]["sentence"] for each in TASKS]


def test_label_studio_serves_every_task(write):
    def annotation(stars, translation):
        parts = [
            work("topics", choices=["b, c", "a"]),
            work("stars", rating=stars),
            work("place", taxonomy=[["Europe", "Rome"]]),
            work("french", text=[translation]),
            marks((0, 3, "PER", "Ada")),
            work("sure", start=0, end=3, choices=["yes"]),
        ]
        relation = {"type": "relation", "from_id": "a", "to_id": "b"}
        return {"result": [relation] + [part["result"][0] for part in parts]}

    data = {"text": "Ada left", "reply": "Why", "topics": "imported"}
    works = [annotation(2, "Ada part"), annotation(5, "Ada est partie")]
    path = write("export.json", [{"data": data, "annotations": works}])
    assert labelled(path, label="topics", several=True) == [('["a", "b, c"]', "Ada left")]
    assert labelled(path, label="stars", numeric=True) == [("3.5", "Ada left")]
    both = joined_pair("Ada left", "Why")
    assert labelled(path, label="place", pair="reply") == [("Europe/Rome", both)]
    assert pairs(path) == [("Ada left", "Ada est partie"), ("Ada left", "Ada part")]
    assert pairs(path, ["french", "text"])[0] == ("Ada est partie", "Ada left")
    assert tagged(path) == tagged(path, label_column="annotations") == ["Ada/B-PER left"]
    assert refusal(labelled, path, label="topics").setting == "labels"
    assert refusal(labelled, path, label="nothing").setting == "label_column"
    assert refusal(labelled, path, label="place", separator=",").setting == "separator"


def test_an_unclear_text_or_answer_is_refused_with_its_setting(write):
    two = {"result": GOOD["result"] + work("tone", choices=["dry"])["result"]}
    path = write("export.json", [{"data": {"a": "x", "b": "y"}, "annotations": [two]}])
    assert refusal(labelled, path).setting == "text_column"
    assert "['mood', 'tone']" in str(refusal(labelled, path, text="b"))
    assert labelled(path, text="b", label="tone") == [("dry", "y")]


def test_predictions_alone_are_no_training_data(write):
    path = write("export.json", [task("Ada", predictions=[marks((0, 3, "PER", "Ada"))])])
    assert "only a model's predictions" in str(refusal(tagged, path))


def test_annotators_of_spans_agree_despite_order_and_spaces(write):
    ada = (0, 3, "PER", "Ada")
    rome = (8, 12, "LOC", "Rome")
    tasks = [
        task("Ada saw Rome", marks(ada, rome), marks(rome, (0, 4, "PER", "Ada "))),
        task("Ada saw Rome!", marks(ada, rome), marks(ada)),
        task("Ada skipped", marks(was_cancelled=True)),
        task("no names", marks()),
    ]
    notes = {}
    assert tagged(write("export.json", tasks), notes) == ["Ada/B-PER saw Rome/B-LOC", "no names"]
    assert [note["count"] for note in notes.values()] == [1, 1]


@pytest.mark.parametrize(
    "text, start, end, stated",
    [
        ("🎉 in New York", 5, 13, "New York"),
        ("🎉 in New York", 6, 14, "New York"),
        ("🎉 in New  York", 5, 14, "New York"),
        ("🎉 in New\nYork", 5, 13, "New\\nYork"),
        ("🎉\r\nin New York", 5, 13, "New York"),
        ("🎉\nin New York", 7, 15, "New York"),
    ],
)
def test_a_spans_own_text_proves_how_its_offsets_count(write, text, start, end, stated):
    path = write("export.json", [task(text, marks((start, end, "LOC", stated)))])
    assert tagged(path) == ["🎉 in New/B-LOC York/I-LOC"]


def test_offsets_that_no_counting_explains_are_refused(write):
    path = write("export.json", [task("in New York", marks((2, 10, "LOC", "New York")))])
    assert "has the offsets of" in str(refusal(tagged, path))


def flat_export(write, name, rows):
    """Writes rows of (id, text, answer, annotation id) as JSON-MIN or as CSV."""
    records = []
    for task_id, text, answer, annotation_id in rows:
        if name.endswith("csv") and isinstance(answer, list | dict):
            answer = json.dumps(answer)
        record = {"body": text, "id": task_id, "verdict": answer, "annotator": 1}
        record |= {"annotation_id": annotation_id, "created_at": "2024-01-01", "lead_time": 2.5}
        records.append(dict(sorted(record.items())) if name.endswith("csv") else record)
    return write(name, records)


@pytest.mark.parametrize("name", ["min.json", "export.csv"])
def test_label_studios_flat_exports_have_a_record_per_annotation(write, name):
    rows = [(1, "warm", "good", 1), (2, "cold", "bad", 2), (3, "tied", "bad", 3)]
    rows += [(1, "warm", "good", 4), (3, "tied", "good", 5), (4, "waiting", None, None)]
    path = flat_export(write, name, rows)
    assert labelled(path) == [("good", "warm"), ("bad", "cold")]
    assert pairs(path)[:2] == [("warm", "good"), ("cold", "bad")]
    assert texts(path) == [row[1] for row in rows]

    rows = [(1, "both", {"choices": ["a", "b"]}, 1), (2, "one", "a, c", 2), (3, "none", None, 3)]
    expected = [('["a", "b"]', "both"), ('["a, c"]', "one"), ("[]", "none")]
    assert labelled(flat_export(write, name, rows), several=True) == expected

    rows = [(1, "fine", [{"rating": 4}], 1), (2, "poor", [{"number": 0}], 2)]
    assert labelled(flat_export(write, name, rows), numeric=True) == [("4", "fine"), ("0", "poor")]

    spans = [{"start": 6, "end": 9, "text": "Ada", "labels": ["PER"]}]
    rows = [(1, "Hi,\r\n Ada", spans, 1), (2, "none", None, 2), (3, "Bo", None, None)]
    assert tagged(flat_export(write, name, rows)) == ["Hi , Ada/B-PER", "none"]


def test_a_tidied_table_is_still_label_studios(write):
    content = "Results;;;;\nAnnotation ID;Annotator;ID;Mood;Text\n1;1;1;bad;x\n2;2;1;bad;x\n"
    path = write("export.csv", content + "3;1;2;good;y\n")
    assert labelled(path) == labelled(path, separator=";") == [("bad", "x"), ("good", "y")]
    assert "export.csv:5: " in str(refusal(labelled, write("export.csv", content + "Total;;;2;2")))


def test_an_imported_column_of_labels_is_not_taken_without_a_doubt(write):
    records = [
        {"annotation_id": n, "annotator": 1, "choice": n % 2, "id": n, "label": n % 3, "text": n}
        for n in range(12)
    ]
    path = write("export.csv", records)
    assert "'choice' could be the label" in labelled_reader(path).doubt
    assert labelled_reader(path, label="choice").doubt is None


def test_json_min_tells_imported_labels_from_answers(write):
    records = [
        {"text": text, "label": "old", "id": n, "choice": text, "annotator": 1, "annotation_id": n}
        for n, text in enumerate("ab")
    ]
    assert labelled(write("min.json", records)) == [("a", "a"), ("b", "b")]


# Prodigy


def decision(text, answer="accept", **more):
    return {"text": text, "_input_hash": len(text), "_task_hash": 1, "answer": answer, **more}


def test_prodigy_gives_only_accepted_labels(write):
    records = [
        decision("bill", "reject", label="login"),
        decision("bill", label="money"),
        decision("bill", label="money"),
        decision("password", label="login"),
        decision("unsure", "ignore", label="login"),
        decision("parcel", "reject", label="money"),
        decision("tied", label="money"),
        decision("tied", "reject", label="money"),
    ]
    path = write("export.jsonl", records)
    assert labelled(path) == [("money", "bill"), ("login", "password")]
    assert len(texts(path)) == len(records)
    path = write("export.jsonl", [*records, decision("bill", label="late")])
    assert labelled(path, several=True)[0] == ('["late", "money"]', "bill")


def test_yes_or_no_to_one_label_is_learned_from_the_answer(write):
    answers = {"idiot": "accept", "thanks": "reject", "hm": "ignore"}
    path = write("export.jsonl", [decision(*each, label="INSULT") for each in answers.items()])
    assert refusal(labelled, path).setting == "label_column"
    assert refusal(labelled, path, several=True).setting == "label_column"
    assert labelled(path, label="answer") == [("accept", "idiot"), ("reject", "thanks")]


def test_prodigys_choices_reviews_and_typed_texts(write):
    records = [
        decision("warm", accept=["bad"], label="How is it?", user_input="chaud"),
        decision("warm", accept=["good"], _view_id="review", user_input="chaud"),
        decision("cold", accept=["bad"], user_input="froid"),
        decision("soup", "reject", accept=["bad"], user_input="savon"),
    ]
    path = write("export.jsonl", records)
    assert labelled(path) == [("good", "warm"), ("bad", "cold")]
    assert pairs(path) == [("warm", "chaud"), ("cold", "froid")]


def test_prodigys_spans(write):
    spans = [dict(start=a, end=b, label=label) for a, b, label in IN_CHARACTERS]
    wrong = {"start": 7, "end": 10, "label": "PER", "answer": "reject"}
    records = [
        decision(PARTY, spans=[*spans, wrong], tokens=[{"text": "🎉", "start": 0, "end": 1}]),
        decision("no names"),
        decision("wrong", "reject", spans=spans),
    ]
    assert tagged(write("export.jsonl", records)) == [PARTY_TAGGED, "no names"]
    notes = {}
    records = [
        decision(PARTY, spans=[span], _view_id="ner", _task_hash=span["end"]) for span in spans
    ]
    assert tagged(write("export.jsonl", records), notes) == [PARTY_TAGGED]
    assert [note["refuses_if_many"] for note in notes.values()] == [True]


def test_an_export_that_became_a_workbook_keeps_its_verdicts(tmp_path):
    rows = [["text", "label", "_input_hash", "answer"], ["a", "x", 1, "accept"]]
    rows += [["b", "x", 2, "reject"], ["c", "y", 3, "accept"]]
    (tmp_path / "export.xlsx").write_bytes(workbook(rows))
    assert labelled(tmp_path / "export.xlsx") == [("x", "a"), ("y", "c")]


def test_a_column_of_other_answers_is_not_prodigys(write):
    records = [{"text": "Why?", "answer": "So.", "label": "a"}, {"text": "No", "label": "b"}]
    assert labelled(write("data.jsonl", records)) == [("a", "Why?"), ("b", "No")]


# doccano


def test_doccano_counts_utf16_units(write):
    entities = [dict(start_offset=a, end_offset=b, label=label) for a, b, label in IN_UTF16]
    for record in [
        {"label": IN_UTF16, "Comments": []},
        {"entities": entities, "relations": []},
        {"entities": IN_UTF16, "cats": ["trip"], "Comments": []},
        {"annotations": [each | {"user": 1} for each in entities], "annotation_approver": None},
    ]:
        assert tagged(write("all.jsonl", [{"id": 1, "text": PARTY, **record}])) == [PARTY_TAGGED]


@pytest.mark.parametrize(
    "record, format",
    [({"label": IN_UTF16}, "doccano"), ({"label": IN_CHARACTERS, "Comments": []}, "json_spans")],
)
def test_offsets_that_fit_only_the_other_counting_need_a_format(write, record, format):
    path = write("all.jsonl", [{"id": 1, "text": PARTY, **record}])
    assert refusal(tagged, path).setting == "format"
    assert tagged(path, format=format) == [PARTY_TAGGED]


@pytest.mark.parametrize("name", ["all.json", "all.jsonl", "all.csv"])
def test_doccanos_classes_and_translations(write, name):
    def export(*rows):
        records = []
        for number, (text, labels) in enumerate(rows):
            record = {"id": number, "text": text, "label": labels, "Comments": []}
            if name.endswith("csv"):
                record |= {"label": "#".join(labels), "Comments": ""}
            records.append(record)
        return write(name, records)

    path = export(("x", ["C#"]), ("waiting", []), ("y", ["Go"]))
    assert labelled(path) == [("C#", "x"), ("Go", "y")]
    path = export(("hi", ["bonjour", "salut"]), ("waiting", []))
    assert labelled(path, several=True) == [('["bonjour", "salut"]', "hi"), ("[]", "waiting")]
    assert pairs(path) == [("hi", "bonjour"), ("hi", "salut")]


# spaCy

EXAMPLES = [
    [PARTY, {"entities": IN_CHARACTERS, "cats": {"trip": 1.0, "work": 0.0}}],
    ["no names", {"entities": [], "cats": {"trip": False, "work": True}}],
]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(EXAMPLES),
        json.dumps(EXAMPLES, indent=1),
        json_lines(EXAMPLES),
        json_lines({"text": text, "annotation": work} for text, work in EXAMPLES),
        json.dumps({"classes": ["PER", "LOC"], "annotations": [*EXAMPLES, None]}, indent=1),
    ],
)
def test_spacys_examples_in_every_wrapping(write, content):
    path = write("train.json", content)
    assert tagged(path) == [PARTY_TAGGED, "no names"]
    assert labelled(path) == [("trip", PARTY), ("work", "no names")]
    assert texts(path) == [PARTY, "no names"]


def test_spacys_scores_are_no_labels(write):
    path = write("train.json", [["x", {"cats": {"a": 0.7, "b": 0.3}}]])
    assert "not scores" in str(refusal(labelled, path))
    path = write("train.json", [["x", {"cats": {"spam": 1}}], ["y", {"cats": {"spam": 0}}]])
    assert refusal(labelled, path).setting == "labels"


@pytest.mark.parametrize(
    "tags, expected",
    [
        ("B-X O B-Y", "a/B-X b/B-Y"),
        ("O B-X I-X", "a b/B-X"),
        ("B-X I-X I-X", "a/B-X b/I-X"),
        ("B-X L-X O", "a/U-X b"),
    ],
)
def test_tokens_of_white_space_are_left_out(write, tags, expected):
    path = write("data.jsonl", [{"tokens": ["a", "\n\n", "b"], "tags": tags.split()}])
    assert tagged(path) == [expected]


# brat

NOTES = "🎉 Hi.\nAda saw New\nYork.\n\nBye."
NOTES_TAGGED = ["🎉 Hi .", "Ada/B-PER saw New/B-LOC York/I-LOC .", "Bye ."]


@pytest.mark.parametrize("annotated", ["\n", "\r\n"])
@pytest.mark.parametrize("saved", ["\n", "\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_brat_reads_whatever_became_of_the_line_ends(write, annotated, saved, mark):
    ada, new, york = map(NOTES.replace("\n", annotated).index, ["Ada", "New", "York"])
    lines = [
        f"T2\tLOC {new} {new + 3};{york} {york + 4}\tNew York",
        "R1\tSaw Arg1:T1 Arg2:T2\t",
        f"T1\tPER {ada} {ada + 3}\tAda",
        "#1\tAnnotatorNotes T1\tsure",
    ]
    write("a.txt", mark + NOTES.replace("\n", saved))
    assert tagged(write("a.ann", mark + saved.join(lines))) == NOTES_TAGGED


def test_a_brat_collection_gives_each_document_once(write, tmp_path):
    text = write("a.txt", "Ada left")
    spans = write("a.ann", "T1\tPER 0 3\tAda\n")
    write("waiting.txt", "Bo left")
    write("README", "A small corpus")
    write("annotation.conf", "[entities]\nPER\n")
    for pattern in (tmp_path, tmp_path / "*.txt", tmp_path / "*.ann", text):
        assert tagged(pattern) == ["Ada/B-PER left"]
        assert find_tagged_files(str(pattern)) == ([spans], [text])
    write("waiting.ann", "")
    notes = {}
    assert tagged(tmp_path, notes)[1] == "Bo left"
    assert [note["refuses_if_many"] for note in notes.values()] == [True]


@pytest.mark.parametrize(
    "line, message",
    [
        ("T2\tLOC 9 13\tRome", "a.ann:2: 'Rome' has the offsets of"),
        ("T2 LOC 8 12 Rome", "a.ann:2: .* is no line of brat"),
        ("T2\tLOC 0 7\tAda saw", "overlap"),
    ],
)
def test_broken_brat_files_are_named(write, line, message):
    path = write("a.ann", f"T1\tPER 0 3\tAda\n{line}\n")
    assert "put a.txt beside it" in str(refusal(tagged, path))
    write("a.txt", "Ada saw Rome today")
    with pytest.raises(DataError, match=message):
        tagged(path)


def test_the_cache_watches_the_text_of_a_brat_document(write, tmp_path):
    def words():
        preprocessor = TaggedText(path=str(tmp_path / "*.ann")).fit(cache, Start())
        return preprocessor.vocabularies["data"].symbols

    cache = Cache(tmp_path / "cache")
    write("a.ann", "T1\tPER 0 3\tAda\n")
    write("a.txt", "Ada left left")
    assert b"left" in words()
    write("a.txt", "Ada stayed stayed")
    assert b"stayed" in words()
