"""Input with two readings is refused, and the fix that the message names gives the right one."""

import io
from pathlib import Path

import openpyxl
import pytest
from conll import CONLLU, tag
from tables import read, table

from tfseq.core.errors import DataError, Line
from tfseq.formats.conll import ColumnOptions
from tfseq.formats.detect.header import TEXT
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile, read_whole
from tfseq.formats.texts import TextOptions, read_texts
from tfseq.formats.token_files import open_input, open_tagged
from tfseq.formats.workbook import workbook_rows

ROWS = [("label", "text"), ("good", "warm bread"), ("bad", "cold soup")]
EXAMPLES = sorted(ROWS[1:])


def texts(path, format=None, column=None):
    options = TextOptions(format, Role("--column", column, TEXT))
    return [text for _, text in read_texts(Path(path), options)]


def workbook(sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if name in hidden:
            sheet.sheet_state = "hidden"
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def test_files_beside_class_folders_need_the_format(lab):
    for label, text in EXAMPLES:
        lab.write(f"data/{label}/1.txt", text)
    lab.write("data/README.md", "Reviews")
    assert read(lab.folder / "data") == EXAMPLES
    lab.write("data/train.csv", table(ROWS))
    with pytest.raises(DataError, match=r"\['train.csv'\].*\['bad', 'good'\].*`format`"):
        read(lab.folder / "data")
    assert read(lab.folder / "data", format="folders") == EXAMPLES


def test_a_workbook_must_have_one_visible_table(lab):
    sheets = {"May": [("label", "text"), ("old", "stale cake")], "June": ROWS}
    with pytest.raises(DataError, match=r"\['May', 'June'\]; hide all but one"):
        read(lab.write("both.xlsx", workbook(sheets)))
    assert read(lab.write("one.xlsx", workbook(sheets, hidden=["May"]))) == EXAMPLES
    sheets = {"Empty": [], "June": ROWS, "Notes": [("Collected in June",)]}
    assert read(lab.write("notes.xlsx", workbook(sheets))) == EXAMPLES
    with pytest.raises(DataError, match="hide all but one"):
        texts(lab.write("cover.xlsx", workbook({"Cover": [("Reviews",)], "June": ROWS})))


def test_excels_escapes_are_undone(lab):
    row = ("one_x000D_\ntwo", "a_x000D_b", "_xD83D__xDE00_", "size_x2", 3.0)
    path = lab.write("data.xlsx", workbook({"Sheet": [row]}))
    assert list(workbook_rows(path)) == [(1, ["one\ntwo", "a b", "\U0001f600", "size_x2", "3"])]


def test_cells_under_no_name_never_reach_the_text(lab):
    path = lab.write("data.csv", "label,text,\ngood,warm bread,surely good\nbad,cold soup,\n")
    with pytest.raises(DataError, match="data.csv:2: .*'surely good'.*`text_column` to 'text'"):
        read(path)
    assert read(path, text_column="text") == EXAMPLES
    with pytest.raises(DataError, match="`--column` to 'text'"):
        texts(path)
    assert texts(path, column="text") == ["warm bread", "cold soup"]


@pytest.mark.parametrize(
    "text, encoding",
    [("un café", "latin-1"), ("хлеб", "cp1251"), ("今天的天气非常好我们去公园", "gbk")],
)
def test_a_file_is_decoded_as_its_mark_or_the_encoding_says(lab, text, encoding):
    assert read_whole(lab.write("named", text.encode(encoding)), encoding) == text
    for marked in ("utf-8-sig", "utf-16", "utf-32"):
        assert read_whole(lab.write("marked", text.encode(marked)), encoding) == text
    path = lab.write("unnamed", f"first\n{text}".encode(encoding))
    with pytest.raises(DataError, match="is not utf-8") as refusal:
        read_whole(path, "utf-8")
    assert (refusal.value.place, refusal.value.setting) == (Line(path, 2), "encoding")


def test_a_stray_carriage_return_ends_no_line(lab):
    assert list(TextFile(lab.write("lines", b"a\rb\r\nc\n")).lines()) == ["a\rb", "c"]


@pytest.mark.parametrize(
    "name, content, column",
    [
        ("pairs", "a dog\tein Hund\nno cat\tkeine Katze\n", 0),
        ("new.csv", "k7,a dog\nk2,no cat\n", 1),
        ("new.csv", '"a dog"\n"no cat"\n', 0),
        ("new.csv", "Beitrag\na dog\nno cat\n", "Beitrag"),
        ("new.txt", "text\na dog\nno cat\n", "text"),
        ("records", '{"post": "a dog", "by": "me"}\n{"post": "no cat", "by": "me"}\n', "post"),
    ],
)
def test_what_may_be_a_table_is_not_predicted_line_by_line(lab, name, content, column):
    path = lab.write(name, content)
    with pytest.raises(DataError, match="--column.*--format text"):
        texts(path)
    assert texts(path, column=column) == ["a dog", "no cat"]
    assert texts(path, "text") == content.splitlines()


def test_a_single_quoted_column_may_hold_commas(lab):
    path = lab.write("new.csv", table([["well, no"], ["yes"]]))
    assert texts(path, column=0) == ["well, no", "yes"]


@pytest.mark.parametrize("name", ["new.txt", "new.csv"])
def test_plain_lines_need_no_flag(lab, name):
    lines = ["I have a question", "Great review"]
    assert texts(lab.write(name, "\n".join(lines))) == lines


def test_one_json_key_is_not_both_words_and_labels(lab):
    file = TextFile(lab.write("lists.jsonl", '[["X", "SYM", "X"], ["We", "go", "on"]]\n'))
    with pytest.raises(DataError, match="cannot tell which key is which; set `label_column`"):
        open_tagged(file, ColumnOptions(word_column=1))
    _, lines = open_tagged(file, ColumnOptions(word_column=1, label_column=0))
    assert list(lines) == [b"We\tX", b"go\tSYM", b"on\tX", b""]


def test_even_lines_like_the_training_data_need_the_format():
    trained = "We PRP X\ngo VB SYM\n\nNo DT X\n"
    with pytest.raises(DataError, match="--format to columns or to text"):
        tag("a NN\nb VB\n", trained=trained)
    assert tag("a NN\nb VB\n", trained=trained, format="columns") == "a NN T\nb VB T\n"
    assert tag("a b\nc d\n", trained=trained, format="text") == "a\tT\nb\tT\n\nc\tT\nd\tT\n\n"
    ten_words = "we go " * 5 + "\n"
    assert tag(ten_words * 2, trained=CONLLU).count("\tT\n") == 20


def test_labels_replace_no_column_that_holds_something_else(lab):
    trained = "We\tX\ngo\tSYM\n"
    for content in ("t1\tDogs\nt2\tbark\n", CONLLU.replace("NUM", "N").replace("\tSYM", "\tS")):
        with pytest.raises(DataError, match="would replace column .*--column"):
            tag(content.replace("\tX\t", "\tY\t"), trained=trained)
    assert tag("Dogs\t?\nbark\t?\n", trained=trained) == "Dogs\tT\nbark\tT\n"
    named = "word\ttag\n"
    assert tag(named + "Dogs\tNEW\n", trained=named + trained) == named + "Dogs\tT\n"
    for content in ("t1\tDogs\nt2\tbark\n", "t1,Dogs\nt2,bark\n"):
        layout, _ = open_input(TextFile(lab.write("new", content)), ColumnOptions(word_column=1))
        assert (layout.width, layout.word, layout.label) == (2, 1, None)
