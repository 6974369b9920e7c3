"""The Unigram tokenizer in stock ops, against SentencePiece itself."""

import json
import random

import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT
from multilingual import LINES, sentence_piece, unigram_json, write_multilingual
from small_models import POSITIONS, Reference, start_from, stored

import tfseq
from tfseq.core.errors import DataError
from tfseq.preprocess.texts import TextPieces

GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
# The table changes most of these, and the last ones are no pieces.
ODD_PARTS = [*"  \t\n\xa0\u3000\u200bＡﬁ²㈱", "กำ", "e\u0301", "z\u030c", "ｶ", *"😀م中"]


def vocabulary_of(folder):
    start = start_from(folder)
    pieces = stored(TextPieces(vocabularies=start.vocabularies, framing=start.framing))
    return pieces.vocabularies["data"]


def test_ids_equal_those_of_sentencepiece_whatever_the_family(tmp_path):
    folder = write_multilingual(tmp_path / "m", family="bert", model_type="bert", **GENERIC)
    rng = random.Random(0)
    parts = [*" ".join(LINES).split()[-40:], *ODD_PARTS]
    texts = ["".join(rng.choices(parts, k=rng.randrange(12))) for _ in range(500)]
    texts += [*LINES, "the" * 2000]
    vocabulary = vocabulary_of(folder)
    rows = vocabulary.encode(tf.constant(texts)).to_list()
    expected = sentence_piece().encode(texts)
    # Where the same pieces fit in two orders, the rounding of the sums chooses between them.
    assert list(map(sorted, rows)) == list(map(sorted, expected))
    assert sentence_piece().decode(rows) == sentence_piece().decode(expected)
    assert vocabulary.encode(tf.constant([], tf.string)).to_list() == []
    assert vocabulary.encode(tf.constant([""])).to_list() == [[]]


@pytest.mark.parametrize(
    "sections, message",
    [
        ({"normalizer": {"type": "NFKC"}}, "normalizer is"),
        ({"pre_tokenizer": {"type": "Metaspace"}}, "pre_tokenizer is"),
        ({"normalizer": {"type": "Precompiled", "precompiled_charsmap": "QUJDRA=="}}, "be read"),
        ({"model": {"byte_fallback": True}}, "byte_fallback"),
        ({"model": {"unk_id": None}}, "unk_id None"),
    ],
)
def test_steps_that_would_give_other_ids_are_refused(tmp_path, sections, message):
    folder = write_multilingual(tmp_path / "m", **GENERIC)
    tokenizer = unigram_json()
    model = tokenizer["model"] | sections.get("model", {})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | sections | {"model": model}))
    with pytest.raises(DataError, match=message):
        start_from(folder)


@pytest.mark.slow
def test_xlm_roberta_gives_its_vectors_in_the_api_and_the_export(lab):
    reference = Reference(write_multilingual(lab.folder / "source"), "roberta")
    config = f"--config={ROOT}/configs/classify_pretrained.py"
    lab.train(config, model="run", pretrained="source", num_steps=0)
    texts = ["Ｐříliš ﬁne", "", "東京 😀😀"]
    rows = [[0, *ids[: POSITIONS - 2], 2] for ids in sentence_piece().encode(texts)]
    expected = [reference.encode(ids).mean(0) for ids in rows]
    np.testing.assert_allclose(tfseq.load_run("run").vectors(texts), expected, atol=1e-5)
    [served] = lab.serve(lab.export("--model=run"), ("vectors", {"text": texts}))
    np.testing.assert_allclose(served["vector"], expected, atol=1e-5)


@pytest.mark.slow
def test_spans_point_into_the_raw_text_though_the_table_changes_its_length(lab):
    write_multilingual(lab.folder / "source", "Token", ["B-X", "B-Y"])
    config = f"--config={ROOT}/configs/tagger_pretrained.py"
    lab.train(config, model="run", pretrained="source", num_steps=0)
    text = "ﬁne  ㈱ cafe\u0301 😀 end"
    [answer] = tfseq.load_run("run").spans([text])
    assert [text[span["start"] : span["end"]] for span in answer["spans"]] == text.split()
