"""A tagger's JSON lists are read the way that they run, or are refused."""

import json

import pytest
from exports import tagged

from tfseq.core.errors import DataError
from tfseq.formats.conll import ColumnOptions
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import open_input


def written(lab, sentences):
    return lab.write("data.jsonl", "".join(json.dumps(each) + "\n" for each in sentences))


def by_token(text):
    return [token.split("/") for token in text.split()]


def by_column(text):
    return list(zip(*by_token(text), strict=True))


def outer_cells(text):
    return " ".join(f"{cells[0]}/{cells[-1]}" for cells in by_token(text))


@pytest.mark.parametrize("layout", [by_token, by_column])
@pytest.mark.parametrize(
    "texts",
    [
        ["Ada/B-PER Byron/I-PER", "New/B-LOC York/I-LOC"],
        ["Dogs/N bark/V", "Feed/V cats/N", "Birds/N sing/V"],
        ["Dogs/N bark/V"] * 400 + ["Dogs/N bark/V loudly/A"],
        ["Dogs/dog/N bark/bark/V", "Go/go/V"],
        ["Dogs/dog/N chase/chase/V cats/cat/N", "Go/go/V feed/feed/V dogs/dog/V"],
        ["Dogs/N bark/V loudly/A"],
    ],
)
def test_both_layouts_give_the_same_sentences(lab, layout, texts):
    assert tagged(written(lab, map(layout, texts))) == list(map(outer_cells, texts))


@pytest.mark.parametrize("layout", [by_token, by_column])
@pytest.mark.parametrize("texts", [["Dogs/N bark/V", "Cats/N nap/V"], ["Yes/UH ./.", "Go/VB ./."]])
def test_two_by_two_without_a_sign_is_refused(lab, layout, texts):
    with pytest.raises(DataError, match='cannot tell whether .* as {"tokens"'):
        tagged(written(lab, map(layout, texts)))


@pytest.mark.parametrize("layout", [by_token, by_column])
def test_a_column_may_be_chosen_by_its_number(lab, layout):
    path = written(lab, map(layout, ["Dogs/N/B-X bark/V/O", "Go/V/O"]))
    assert tagged(path, label_column=1) == ["Dogs/N bark/V", "Go/V"]


def test_a_further_column_in_a_later_sentence_is_refused(lab):
    path = written(lab, map(by_token, ["Go/V", "Dogs/dog/N bark/bark/V"]))
    with pytest.raises(DataError, match="jsonl:2: has 3 values for a token"):
        tagged(path)


@pytest.mark.parametrize(
    "sentence",
    [by_token("Dogs/N bark/V"), by_column("Dogs/N bark/V"), ["Dogs", "bark"], ["Dogs bark", "N V"]],
)
def test_the_models_labels_tell_which_cells_of_an_input_are_tokens(lab, sentence):
    file = TextFile(written(lab, [sentence]))
    _, lines = open_input(file, ColumnOptions(), labels=["N", "V"])
    assert list(lines) == [b"Dogs", b"bark", b""]
