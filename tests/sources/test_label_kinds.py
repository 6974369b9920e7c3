"""Several labels, numbers, pairs and class weights, as the model gets them."""

import json

import numpy as np
import pytest
from tables import table

from tfseq import ConfigError, DataError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.sources.base import Start
from tfseq.sources.labelled import LabelledText

LISTS = [["joy"], ["fear", "joy"], ["awe", "fear", "joy"], ["awe"], ["joy"], []] * 2
ROWS, NAMES = [(f"text number w{n}", x) for n, x in enumerate(LISTS)], ["awe", "fear", "joy"]
HEAD = [("text", "labels")]
FORMS = {
    "commas": table(HEAD + [(text, ",".join(x)) for text, x in ROWS]),
    "bars": table(HEAD + [(text, " | ".join(x)) for text, x in ROWS], delimiter="\t"),
    "semicolons": "\ufeff" + table(HEAD + [(text, ";".join(x)) for text, x in ROWS]),
    "python": table(HEAD + ROWS),
    "numpy": table(HEAD + [(text, np.array(x)) for text, x in ROWS]),
    "json": "".join(json.dumps({"text": text, "tags": x}) + "\n" for text, x in ROWS),
    "flags": table(
        [("id", "text", *NAMES)]
        + [(n, text, *(int(k in x) for k in NAMES)) for n, (text, x) in enumerate(ROWS)]
    ),
    "cats": json.dumps([{"text": t, "cats": {k: float(k in x) for k in NAMES}} for t, x in ROWS]),
    "fasttext": "".join(f"{''.join(f'__label__{k} ' for k in x)}{t}\n" for t, x in ROWS if x),
}


def opened(lab, content, **options):
    """Returns the vocabularies, and each example's values by its text."""
    source, cache = LabelledText(path=str(lab.write("data", content)), **options), Cache()
    preprocessor = source.fit(cache, Start())
    vocabularies, found = preprocessor.vocabularies, {}
    for batch in source.open(preprocessor, Batching("train", True, 4), cache):
        for row, length in enumerate(batch.lengths["data"]):
            words = (vocabularies["data"].symbols[n] for n in batch.values["data"][row, :length])
            found[b" ".join(words).decode()] = {k: x[row] for k, x in batch.values.items()}
    return vocabularies, found


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_several_labels_reads_the_same(lab, form):
    vocabularies, found = opened(lab, FORMS[form], labels="multiple")
    names = np.array(vocabularies["classes"].names())
    found = {text: sorted(names[values["classes"] > 0]) for text, values in found.items()}
    assert found == {text: x for text, x in ROWS if x or form != "fasttext"}


@pytest.mark.parametrize("cells", [["0.5", "-2", "1e2"], ["0,5", "\u22122", "100,00"]])
def test_numbers(lab, cells):
    content = table([("text", "score"), *zip("abc", cells, strict=True)], delimiter=";")
    vocabularies, found = opened(lab, content, labels="number")
    scaled = np.array([found[text]["classes"] for text in "abc"])
    assert (scaled.mean(), scaled.std()) == pytest.approx((0, 1), abs=1e-3)
    assert vocabularies["classes"].restored(scaled) == pytest.approx([0.5, -2, 100], abs=1e-4)


@pytest.mark.parametrize(
    "given, expected", [("balanced", [2 / 3, 2]), ({"b": 5}, [1, 5])], ids=["balanced", "named"]
)
def test_class_weights(lab, given, expected):
    _, found = opened(lab, "text,label\nv,a\nw,a\nx,a\ny,b\n", class_weights=given)
    assert [found[text]["weight"] for text in "xy"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "cells, options, message",
    [
        ("1 2 n/a", {"labels": "number"}, "data:4: the label 'n/a' is no usable number"),
        ("1 nan 2", {"labels": "number"}, "data:3: the label 'nan' is no usable number"),
        ("1,000 2,500 3", {"labels": "number"}, "may not be a decimal point"),
        ("2 2.0 2", {"labels": "number", "allow": "columns"}, "every label is 2"),
        ("1 2 3", {"labels": "number", "class_weights": "balanced"}, "does not apply"),
        ("a a b", {"class_weights": {"c": 2}}, "unknown label 'c'"),
        ("a a b", {"label_separator": ","}, "is for several labels"),
        ("a a b", {"pair_column": "other"}, "'other'"),
        ("1 0 2", {"labels": "multiple", "label_column": ["label", "flag"]}, "give 0 or 1"),
        ("a a b", {"ngrams": {"min_count": 9}}, "leaves none"),
    ],
)
def test_mistakes_are_named(lab, cells, options, message):
    rows = (f"some text {n}\t{cell}\t{n % 2}\n" for n, cell in enumerate(cells.split()))
    with pytest.raises((ConfigError, DataError), match=message):
        opened(lab, "text\tlabel\tflag\n" + "".join(rows), **options)
