"""Each vocabulary gives the same ids and texts in plain Python as in ops."""

import concurrent.futures
import functools
import random
import sys
import unicodedata

import numpy as np
import pytest
import small_vocabularies as small
import tensorflow as tf
from plain_forms import SCALE, assert_rows_equal, in_graph, mixed_texts, plain_vocabulary

from tfseq.vocab.closed import ByteVocabulary, LabelVocabulary
from tfseq.vocab.composition import composed, composition_data
from tfseq.vocab.numbers import FeatureScale, NumberScale
from tfseq.vocab.plain import word_cache
from tfseq.vocab.plain.fingerprint import fingerprint64
from tfseq.vocab.plain.patterns import CLASSES
from tfseq.vocab.plain.tokenizer import PlainTokenizer
from tfseq.vocab.tokenizer import Tokenizer

QUICK = {
    "bytes": lambda: ByteVocabulary(range(9, 200)),
    "words": lambda: small.words(lowercase=True),
    "subwords": small.subwords,
    "wordpiece": small.word_pieces,
    "gpt2": small.byte_pairs,
    "unigram": small.unigram,
    "listed words": lambda: small.listed(words=True, brackets=True, unknown=2),
}
SLOW = {
    "byte pieces": small.byte_pieces,
    "cased wordpiece": lambda: small.word_pieces(False, False, False),
    "wordpiece with accents": lambda: small.word_pieces(True, False, normalized=True),
    "prefix space": lambda: small.byte_pairs(prefix_space=True, lowercase=True, normalized=True),
    "digits": lambda: small.byte_pairs("gpt2 after digits"),
    "qwen2": lambda: small.byte_pairs("qwen2", composes=True, normalized=True),
    "llama3": lambda: small.byte_pairs("llama3", whole_words=True),
    "lowered unigram": lambda: small.unigram(lowercase=True, normalized=True),
    "listed characters": lambda: small.listed(words=False, brackets=True, unknown=None),
    "listed without brackets": lambda: small.listed(words=True, brackets=False, unknown=None),
}
CASES = [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]


@pytest.fixture(scope="module")
def unicode(tmp_path_factory):
    return plain_vocabulary(ByteVocabulary(), tmp_path_factory.mktemp("plain")).unicode


@pytest.mark.parametrize("name", CASES)
def test_both_forms_encode_and_decode_alike(tmp_path, name):
    vocabulary = (QUICK | SLOW)[name]()
    plain = plain_vocabulary(vocabulary, tmp_path)
    for attribute in "kind unit lossless symbols unknown_id start_id end_id other_id".split():
        assert getattr(plain, attribute) == getattr(vocabulary, attribute)
    assert len(plain) == len(vocabulary) and plain.names() == vocabulary.names()

    texts = mixed_texts(name)
    expected = in_graph(vocabulary.encode, texts).to_list()
    assert_rows_equal(texts, plain.id_lists(texts), expected)
    assert_rows_equal(texts, [row.tolist() for row in plain.encode(texts)], expected)  # Now cached.
    tokens = np.array(texts + vocabulary.symbols, object)
    expected = in_graph(vocabulary.encode_tokens, tokens).numpy()
    assert_rows_equal(tokens, plain.encode_tokens(tokens), expected)

    if vocabulary.kind != "wordpiece":  # Only encoders have it, and those write no text.
        rng = random.Random(0)
        choices = [*range(len(vocabulary)), *[vocabulary.end_id or 0] * (len(vocabulary) // 5)]
        ids = [rng.choices(choices, k=rng.randrange(8)) for _ in texts]
        expected = vocabulary.decode(tf.constant(texts), tf.ragged.constant(ids)).numpy()
        assert_rows_equal(texts, plain.decode(texts, map(np.array, ids)), expected)


@pytest.mark.parametrize("kind", ["spelling", "whitespace", "ideographs", "words", "characters"])
@pytest.mark.parametrize("lowercase, normalize", [(False, True), (True, True), (True, False)])
def test_both_tokenizers_space_alike(unicode, kind, lowercase, normalize):
    tokenizer = Tokenizer.of(kind, lowercase, normalize)
    texts = mixed_texts(kind, count=50)
    spaced = map(PlainTokenizer(tokenizer, unicode).spaced, texts)
    assert_rows_equal(texts, spaced, in_graph(tokenizer.spaced, texts).numpy())


def test_the_plain_form_composes_as_the_graph_and_as_python(unicode):
    data = composition_data()
    rng = random.Random(0)
    parts = [*data.parts.values(), [0x1112, 0x1161, 0x11AB], [0xAC00], [0x1161], [0x11A8]]
    texts = list(map(chr, data.parts))
    for _ in range(2000 * SCALE):
        points = sum(rng.choices(parts, k=2), [])
        for _ in range(rng.randrange(3)):
            points.insert(rng.randrange(len(points)), rng.choice(list(data.classes)))
        texts.append("".join(map(chr, points)))
    encoded = [text.encode() for text in texts]
    expected = [unicodedata.normalize("NFC", text).encode() for text in texts]
    assert_rows_equal(texts, map(unicode.composed, encoded), expected)
    assert_rows_equal(texts, in_graph(composed, encoded).numpy(), expected)


@pytest.mark.slow
def test_every_character_has_the_class_and_the_case_that_the_ops_give_it(unicode):
    characters = [chr(point) for point in range(1, 0x110000) if not 0xD800 <= point < 0xE000]
    text = "".join(characters).encode()
    for name in CLASSES:
        for pattern in (rf"\p{{{name}}}+", rf"[^\P{{{name}}}a]+", rf"\P{{{name}}}+"):
            for sample in (text, text[:127]):
                expected = tf.strings.regex_replace(sample, pattern, "").numpy()
                assert (unicode.patterns.replace(sample, pattern, "") == expected) is True, pattern
    assert (unicode.upper(text) == tf.strings.upper(text, "utf-8").numpy()) is True
    text = " ".join(f"{x}Σ aΣ{x} a{x}Σ" for x in characters[:0x20000] + characters[::97]).encode()
    assert (unicode.lower(text) == tf.strings.lower(text, "utf-8").numpy()) is True


def test_fingerprints_are_those_of_tensorflow():
    rng = random.Random(0)
    data = [rng.randbytes(size) for size in range(300) for _ in range(3)]
    expected = tf.fingerprint(data).numpy().view("<u8")[:, 0].tolist()
    assert_rows_equal(data, map(fingerprint64, data), expected)


def test_labels_and_scales(tmp_path):
    labels = plain_vocabulary(LabelVocabulary(["a", "né", ""]), tmp_path)
    tokens = np.array([["né".encode(), b"x"], [b"", b"a"]], object)
    assert labels.encode_tokens(tokens).tolist() == [[1, -1], [2, 0]]

    values = np.array([[0.1, -3.0], [7.0, 2.5]], np.float32)
    numbers = NumberScale(2.1, 0.3)
    restored = plain_vocabulary(numbers, tmp_path).restored(values)
    np.testing.assert_array_equal(
        restored, numbers.restored(tf.constant(values)).numpy(), strict=True
    )
    features = FeatureScale([1.0, 0.2], [3.0, 0.7])
    scaled = plain_vocabulary(features, tmp_path).encode_tokens(values)
    np.testing.assert_allclose(scaled, features.encode_tokens(tf.constant(values)), rtol=1e-6)


def test_threads_share_a_vocabulary_whose_cache_stays_bounded(tmp_path, monkeypatch, request):
    monkeypatch.setattr(word_cache, "MAX_WORDS", 20)
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    vocabulary = small.subwords()
    texts = mixed_texts(0, count=20)
    expected = plain_vocabulary(vocabulary, tmp_path).id_lists(texts)

    fresh = plain_vocabulary(vocabulary, tmp_path)
    sys.setswitchinterval(1e-5)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fresh.id_lists, [texts] * 4)) == [expected] * 4
    assert 0 < len(fresh.word_ids) <= 20 + 4
    assert b"ab" * 700 not in fresh.word_ids
