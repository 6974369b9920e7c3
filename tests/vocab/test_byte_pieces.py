"""Subwords that lose no byte, and language models on them."""

import json
import math
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from lab import TEXT
from suites import slow_except

from tfseq.vocab.base import Vocabulary
from tfseq.vocab.byte_pieces import BytePieceVocabulary


@pytest.fixture(scope="module")
def pieces():
    learned = BytePieceVocabulary.learn(np.frombuffer(TEXT + "né ▁ ".encode() * 50, np.uint8), 400)
    return Vocabulary.from_json(json.loads(json.dumps(learned.to_json())))


@pytest.mark.parametrize("seed", slow_except(range(3), 0))
def test_any_bytes_come_back_whatever_the_batch_and_blocks(pieces, seed):
    rng = np.random.default_rng(seed)
    parts = [b" ", b"\n", b"\r\n", b"\0", b"\xff", "né ▁".encode(), b"object", b"the" * 100, b""]
    texts = [b"".join(rng.choice(np.array(parts, object), n)) for n in (0, 1, 30, 0, 9, 0)]
    ids = pieces.encode(tf.constant(texts))
    assert pieces.decode(tf.constant([b""] * 6), ids).numpy().tolist() == texts
    for text, own in zip(texts, ids.to_list(), strict=True):
        assert pieces.encode(tf.constant([text])).to_list() == [own]
    with mock.patch("tfseq.vocab.byte_pieces._BLOCK", 500):
        long = pieces.encode_long(np.frombuffer(texts[2], np.uint8))
        assert np.concatenate(list(long)).tolist() == ids.to_list()[2]


def test_common_words_are_one_piece(pieces):
    assert {b" object", " né".encode()} <= set(pieces.symbols)
    assert pieces.encode(tf.constant([], tf.string)).to_list() == []


@pytest.mark.slow
def test_bits_per_byte_count_every_byte(lab):
    assert "dev.subwords: comes from the training data" in lab.refusal("train", dev__subwords=300)
    assert "bytes per piece" in lab.train(train__subwords=300).log
    line = "An  object's\ttype é".encode() + b"\xff"
    lab.write("one", line)
    answer = json.loads(lab.predict("--model=run", "--score", "--jsonl", "--input=one")[0])
    assert len(answer["tokens"]) == len(answer["token_log_probs"]) < len(line)
    expected = -answer["log_prob"] / math.log(2) / len(line)
    for flags in ([], ["--dynamic"]):
        found = lab.evaluate("--model=run", "--data=one", *flags, max_seqs=1)
        assert found["bits_per_byte"] == pytest.approx(expected, rel=1e-5)
    trained = lab.metrics("train")[-1]
    assert trained["bits_per_byte"] < trained["score"] / math.log(2) / 1.3
