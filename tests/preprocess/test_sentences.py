"""Cutting texts into sentences, and learning from the training examples how to do it."""

import random
import textwrap

import pytest
import tensorflow as tf

from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.sources.sentence_ends import splitter_for

# A bar stands where a sentence ends.
CASES = [
    "",
    "One sentence.",
    "Dogs bark.| Cats don't.| Why?| Ask!| 3 men know.",
    "Dr. Li met Mr. J. R. Smith, e.g. The Boss, at No. 5 St. James St. on Jan. 3.| Ada left.",
    "She lives in the U.S.| He works for Acme Inc. in the U.S. Army, etc.| So do I.| Ada too.",
    "It costs 3.50 at shop.example.org, approx. half of v2.0.| Buy it.",
    "Well... maybe not . . . or so…| Nobody knows...| Ask.",
    '"Why?" he asked.| "Go home."| (She went.)| “Fine!”| Done.',
    "« Non ! »| Il part.| ¿Qué?| ¡Nada!",
    "Wir kommen z. B. am 3. Mai bzw. am 4. 6. 2020 an.| Über Nacht.",
    "i saw a dog.| it ran.",
    "a man walks .| a dog runs !| fine",
    "A title|\n\nAda saw New\nYork and\r\nRome.|\r\nIt rained|\r\n \r\nnext|\u2029last",
    "To do:|\n- eat|\n- sleep|\n1. Wake up.|\n2. Go",
    "A heading|\nThe text starts.",
    "我来了。|他说：“好！”|你呢?|「行く。」と言った。|はい",
    "यह घर है।| वह कौन है?| ठीक॥",
    "Он ушёл.| А. С. Пушкин остался.",
]


def split(texts, **options):
    parts = SentenceSplitter(**options)(tf.constant(texts, tf.string)).to_list()
    return [[" ".join(part.decode().split()) for part in row] for row in parts]


@pytest.mark.parametrize("case", CASES)
def test_sentences_end_where_a_reader_ends_them(case):
    assert split([case.replace("|", "")]) == [[" ".join(x.split()) for x in case.split("|")]]


@pytest.mark.parametrize("width", [12, 30, 72])
def test_wrapping_lines_changes_nothing(width):
    text = "Dr. Ada Li saw New York in May. She met J. Smith there, at 3 p.m. on Monday! Was it so?"
    assert split(["\r\n".join(textwrap.wrap(text, width))]) == split([text])


@pytest.mark.parametrize("options", [{}, {"max_length": 8}, {"passage_length": 20}])
def test_nothing_is_lost_and_no_text_depends_on_another(options):
    rng = random.Random(0)
    pieces = [*'aB1.!?,"()。」、と中😀-… \t\n\r\v\f\xa0\u2028\u2029', ". ", "Dr", "The ", "\n\n"]
    texts = ["".join(rng.choices(pieces, k=rng.randrange(30))) for _ in range(400)]
    rows = split(texts, **options)
    for text, parts in zip(texts, rows, strict=True):
        assert "".join("".join(parts).split()) == "".join(text.split())
        assert all(parts) or parts == [""], repr(text)
    assert split(texts[::-3], **options) == rows[::-3]
    assert split([], **options) == []


@pytest.mark.parametrize("unit", ["word ", "some more words, ", "字", "字字字，", "x"])
def test_a_run_without_an_end_is_bounded(unit):
    [parts] = split([unit * 2000], max_length=300)
    assert all(50 < len(part) <= 300 for part in parts[:-1]) and len(parts[-1]) <= 300
    assert all(part.endswith(unit.strip()) for part in parts)


def test_passages_stay_whole_or_are_cut_between_sentences():
    short, long = split(["One is here. Two.", "One is here. " * 30], passage_length=100)
    assert short == ["One is here. Two."]
    assert all(part.endswith("here.") and 25 <= len(part) <= 100 for part in long)


def test_the_training_examples_decide():
    sentences = [f"Viz odst. {n} a dál." for n in range(20)] + ["Jedna věta. Druhá věta."]
    assert splitter_for(sentences, reach=1) == SentenceSplitter(["odst"], max_length=200)
    assert split(["Viz odst. 2 dole. Konec."], abbreviations=["odst"]) == [
        ["Viz odst. 2 dole.", "Konec."]
    ]
    paragraph = "Ada went home. Bo was at home."
    assert splitter_for([paragraph] * 9, reach=4).passage_length == 4 * len(paragraph)
