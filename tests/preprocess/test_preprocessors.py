"""Training and prediction get the same tensors from one preprocessor."""

import random

import numpy as np
import pytest
import tensorflow as tf
from initials import InitialsVocabulary
from small_models import start_from, stored, write_model

from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.formats.labelled import joined_pair
from tfseq.preprocess.framing import Framing
from tfseq.sources.base import Start
from tfseq.sources.data_dicts import make_source

WORDS = "The cat DOGS running, far café cafe\u0301 中文 a-b 3.5 né!".split()
RNG = random.Random(0)
TEXTS = list(dict.fromkeys(" ".join(RNG.choices(WORDS, k=RNG.randint(1, 12))) for _ in range(24)))
PAIRS = [joined_pair(text, TEXTS[-number]) for number, text in enumerate(TEXTS)]
TABLE = "text\tother\tlabel\n" + "".join(
    f"{text}\t{TEXTS[-number]}\t{'ab'[number % 2]}\n" for number, text in enumerate(TEXTS)
)
COLUMNS = "".join(
    "".join(f"{word}\t{'XY'[len(word) % 2]}\n" for word in text.split()) + "\n" for text in TEXTS
)
OF_PAIRS = {"pair_column": "other"}


def training_rows(source, preprocessor, key):
    """Returns one data key of every example in the training batches, without its padding."""
    batches = source.open(preprocessor, Batching("train", True, 5), Cache())
    return sorted(
        values[:length].tolist()
        for batch in batches
        for values, length in zip(batch.values[key], batch.lengths[key], strict=True)
    )


@pytest.mark.parametrize(
    "name, options, content, texts",
    [
        ("LabelledText", {"lowercase": True, "ngrams": True}, TABLE, TEXTS),
        ("LabelledText", {"tokenizer": "characters", **OF_PAIRS}, TABLE, PAIRS),
        ("LabelledText", {"pieces": True, "max_length": 9}, TABLE, TEXTS),
        ("LabelledPieces", OF_PAIRS, TABLE, PAIRS),
        ("TaggedText", {"lowercase": True, "vocabulary": {"max_size": 7}}, COLUMNS, TEXTS),
        ("TaggedText", {"pieces": True}, COLUMNS, TEXTS),
        ("ParallelText", {"columns": ["text", "other"], "subwords": 40}, TABLE, TEXTS),
    ],
    ids=["words", "word pairs", "pieces", "piece pairs", "tokens", "windows", "translation"],
)
def test_a_stored_preprocessor_gives_what_training_saw(lab, name, options, content, texts):
    path = lab.write("data.tsv", content)
    source = make_source({"class": name, "path": str(path), **options}, "train")
    start = Start()
    if source.uses_pretrained:
        start = start_from(write_model(lab.folder / "model", "bert"))
    preprocessor = source.configure(source.fit(Cache(), start))

    encoded = stored(preprocessor)(tf.constant(texts)).sequences
    assert encoded.keys() == source.fields().keys() - {"classes"}
    for key, rows in encoded.items():
        seen = training_rows(source, preprocessor, key)
        for row, seen_row in zip(sorted(rows.to_list()), seen, strict=True):
            np.testing.assert_allclose(row, seen_row, rtol=1e-6, err_msg=key)


@pytest.mark.parametrize("name, content", [("LabelledText", TABLE), ("TaggedText", COLUMNS)])
def test_a_new_tokenizer_needs_no_source_of_its_own(lab, name, content):
    letters = ["?", "^", "$", "c", "f"]
    start = Start({"data": InitialsVocabulary(letters, [])}, Framing([1], [], [2], max_length=20))
    path = lab.write("data.tsv", content)
    options = {"path": str(path), "pieces": True, "allow": "unreadable"}  # It knows two letters.
    source = make_source({"class": name, **options}, "train")
    preprocessor = stored(source.fit(Cache(), start))
    expected = [[1, *({"c": 3, "f": 4}.get(x[0], 0) for x in text.split()), 2] for text in TEXTS]
    assert preprocessor(tf.constant(TEXTS)).sequences["data"].to_list() == expected
    assert training_rows(source, preprocessor, "data") == sorted(expected)
