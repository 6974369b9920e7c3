"""The tokenizers in stock ops, against plain loops."""

import json
import random

import numpy as np
import pytest
import tensorflow as tf
from small_models import (
    POSITIONS,
    SYMBOLS,
    WORDS,
    framed,
    pieces_of,
    start_from,
    stored,
    write_model,
)

from tfseq.formats.labelled import joined_pair
from tfseq.preprocess.texts import TextPieces
from tfseq.preprocess.tokens import TokenPieces
from tfseq.pretrained.model import Pretrained
from tfseq.pretrained.tokenizers import byte_bpe
from tfseq.vocab.base import Vocabulary

PARTS = [
    *"aaaa    \t\n\r\xa0\u3000\u200b\0.'#$é中文ΑΣ😀7²\u0301",
    "the",
    "Cat",
    "running",
    "'s",
    "dogs",
]


def vocabulary(folder):
    found = Pretrained(str(folder), {}, {}).vocabularies(None)["data"]
    return Vocabulary.from_json(json.loads(json.dumps(found.to_json())))


def preprocessor(cls, folder, **config):
    start = start_from(folder)
    return stored(cls(vocabularies=start.vocabularies, framing=start.framing, **config))


def cut_to_fit(folder, texts, **config):
    encoded = preprocessor(TextPieces, folder, **config)(tf.constant(texts))
    return encoded.sequences["data"], encoded.notes["cut"]


def random_texts(count):
    rng = random.Random(0)
    return ["".join(rng.choices(PARTS, k=rng.randrange(14))) for _ in range(count)]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_ids_equal_those_of_a_plain_loop_and_are_cut_to_fit(tmp_path, family):
    pieces, texts = vocabulary(write_model(tmp_path / "m", family)), random_texts(500)
    texts += ["a" * 100, "a" * 101]
    expected = [pieces_of(family, text) for text in texts]
    assert pieces.encode(tf.constant(texts)).to_list() == expected
    assert pieces.encode(tf.constant([], tf.string)).to_list() == []
    assert pieces.encode(tf.constant([""])).to_list() == [[]]
    ids, cut = cut_to_fit(tmp_path / "m", texts, limit=10)
    assert ids.to_list() == [framed(family, x[:8])[0] for x in expected]
    assert cut.numpy().tolist() == [len(x[8:]) for x in expected]
    words = ["a." * n for n in range(9)]
    pairs = [(x, y) for x in words for y in words]
    ids, cut = cut_to_fit(tmp_path / "m", [joined_pair(*x) for x in pairs], pairs=True, limit=13)
    for row, lost, pair in zip(ids.to_list(), cut.numpy(), pairs, strict=True):
        first, second = (pieces_of(family, text) for text in pair)
        order = (first, second) if len(first) <= len(second) else (second, first)
        for _ in range(lost):
            max(order, key=len).pop()
        assert row == framed(family, first, second)[0] and len(row) <= 13
        assert not lost or len(row) == 13


def test_added_tokens_are_found_in_raw_text(tmp_path):
    folder = write_model(tmp_path / "r", "roberta")
    mask = {"mask_token": {"content": "<mask>", "lstrip": True}}
    (folder / "special_tokens_map.json").write_text(json.dumps(mask))
    pieces, names = vocabulary(folder), SYMBOLS["roberta"]
    [ids] = pieces.encode(tf.constant(["a  <mask> cat</s>"])).to_list()
    assert [names[n] for n in ids] == ["a", "<mask>", "Ġcat", "</s>"]
    folder = write_model(tmp_path / "b", "bert", vocab_size=len(WORDS) + 1)
    (folder / "added_tokens.json").write_text(json.dumps({"c++": len(WORDS)}))
    found = vocabulary(folder).encode(tf.constant(["C++[MASK]", "[mask]"])).to_list()
    assert found == [[len(WORDS), 4], pieces_of("bert", "[mask]")]


def test_one_tokenizer_file_gives_the_same_as_two(tmp_path):
    folder, texts = write_model(tmp_path / "m", "gpt2"), tf.constant(random_texts(50))
    expected = vocabulary(folder).encode(texts).to_list()
    merges = [x.split() for x in (folder / "merges.txt").read_text("utf-8").splitlines()[1:]]
    model = {"vocab": json.loads((folder / "vocab.json").read_text()), "merges": merges}
    whole = {"model": model, "pre_tokenizer": {"type": "ByteLevel"}}
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    (folder / "merges.txt").unlink()
    assert vocabulary(folder).encode(texts).to_list() == expected


def test_a_long_text_is_encoded_in_parts_to_the_same_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(byte_bpe, "_BLOCK", 200)
    pieces, text = vocabulary(write_model(tmp_path / "m", "gpt2")), " the".join(random_texts(200))
    found = np.concatenate(list(pieces.encode_long(np.frombuffer(text.encode(), np.uint8))))
    assert found.tolist() == pieces_of("gpt2", text)
    assert b"".join(pieces.symbols[n] for n in found) == text.encode()


def test_only_the_start_of_a_long_text_gets_the_prefix_space(tmp_path, monkeypatch):
    monkeypatch.setattr(byte_bpe, "_BLOCK", 20)
    config = vocabulary(write_model(tmp_path / "m", "gpt2")).to_json()
    pieces = Vocabulary.from_json(config | {"prefix_space": True})
    text = b"the cat\n" * 30
    ids = np.concatenate(list(pieces.encode_long(np.frombuffer(text, np.uint8))))
    assert b"".join(pieces.symbols[n] for n in ids) == b" " + text


def test_every_word_is_read_at_its_first_piece_with_context_on_both_sides(tmp_path):
    pieces = preprocessor(TokenPieces, write_model(tmp_path / "m", "bert"))
    rng = random.Random(0)
    rows = [rng.choices(["cat", "dogs", "running", "abcde", "\u200b"], k=n) for n in range(40)]
    encoded = pieces.encode_sentences(tf.ragged.constant(rows, tf.string)).sequences
    ids, places = encoded["data"], encoded["positions"]
    for words, row, own in zip(rows, ids.to_list(), places.to_list(), strict=True):
        assert [row[n] for n in own] == [(pieces_of("bert", x) or [1])[0] for x in words]
        windows = [row[n : n + POSITIONS] for n in range(0, len(row), POSITIONS)]
        assert all((x[0], x[-1]) == (2, 3) for x in windows) and own == sorted(set(own))
        assert all(n % POSITIONS > 1 for n in own if n >= POSITIONS)
