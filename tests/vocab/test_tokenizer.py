"""Text of every language, in Python and in a graph."""

import random
import unicodedata

import pytest
import tensorflow as tf

from tfseq.data.cache import Cache
from tfseq.runs.migrate import upgrade_vocabulary
from tfseq.sources.base import Start
from tfseq.sources.words import WordCorpus
from tfseq.vocab.composition import composed
from tfseq.vocab.tokenizer import Tokenizer

TEXT = "It's\u00a0ÉTÉ!\u3000中文，好\te\u0301_1"


def test_the_graph_composes_as_python_does():
    letters = [chr(n) for n in range(0x30000) if not 0xD800 <= n < 0xE000]
    changing = [x for x in letters if unicodedata.normalize("NFD", x) != x]
    marks, rng = [x for x in letters if unicodedata.combining(x)], random.Random(0)
    parts = sorted({*unicodedata.normalize("NFD", "".join(changing))})
    pools = changing[:1500], marks, marks[:60], parts, "aeoAS\n\0 가\u1100\u1161\u11a8"
    texts = [unicodedata.normalize("NFD", x) for x in changing] + changing + marks + [""]
    texts += ["".join(rng.choice(rng.choice(pools)) for _ in range(6)) for _ in range(20_000)]
    in_graph = tf.function(composed, input_signature=[tf.TensorSpec([None], tf.string)])
    expected = [unicodedata.normalize("NFC", x).encode() for x in texts]
    assert in_graph(tf.constant(texts)).numpy().tolist() == expected
    for odd in ([b"e\xcc\x81\xff"], []):
        odd = tf.constant(odd, tf.string)
        assert (
            in_graph(odd).numpy().tolist() == composed(odd).numpy().tolist() == odd.numpy().tolist()
        )


@pytest.mark.parametrize(
    "kind, edition, text, expected",
    [
        ("whitespace", 1, TEXT, "it's été! 中文，好 e\u0301_1"),
        ("words", 1, TEXT, "it ' s été ! 中文 ， 好 e\u0301_1"),
        ("characters", 1, TEXT, "i t ' s é t é ! 中 文 ， 好 e\u0301 _ 1"),
        ("words", 2, TEXT, "it ' s été ! 中 文 ， 好 é_1"),
        ("spelling", 2, TEXT, "it's\u00a0été! 中文，好 é_1"),
        ("words", 2, "Ab\u00adend \u200fمی\u200cروم İZMİR I\u0307", "abend می\u200cروم izmir i"),
        ("words", 2, "กินข้าว カメラ2台 한국어", "กิ น ข้ า ว カ メ ラ 2 台 한국어"),
        ("words", 2, "É\0 After", "é after"),
        ("words", 2, "Only ASCII, here", "only ascii , here"),
    ],
)
def test_training_and_the_export_split_alike(kind, edition, text, expected):
    stored = {"kind": "words", "tokenizer": {"kind": kind, "lowercase": True, "edition": edition}}
    tokenizer = Tokenizer(**upgrade_vocabulary(stored)["tokenizer"])
    assert (tokenizer == Tokenizer.of(kind, lowercase=True)) == (edition == 2)
    in_graph = tf.function(tokenizer.spaced, autograph=False)(tf.constant([text]))[0].numpy()
    assert in_graph.split() == tokenizer.spaced_lines([text]).split() == expected.encode().split()


@pytest.mark.parametrize(
    "text, word",
    [
        ("今天的天气真是好极了\n", "气"),
        ("今天 天气 很好\n", "天气"),
        ("cafe\u0301 au lait\n", "café"),
        ('{"id": 1, "text": "one"}', "one"),
    ],
)
def test_a_word_corpus_follows_its_script(lab, text, word):
    source = WordCorpus(path=str(lab.write("corpus", text)), seq_len=3)
    assert word in source.fit(Cache(), Start()).vocabularies["data"].names()


@pytest.mark.parametrize(
    "content", ['word,count\na,9\n",",3\n', "a;9.0;\n,;3.0;\n", "a 9\n, 3\n", "a\n,\n"]
)
def test_a_vocabulary_file_as_people_save_it(lab, content):
    limits = {"file": str(lab.write("words", content))}
    source = WordCorpus(path="text.txt", seq_len=3, vocabulary=limits)
    assert source.fit(Cache(), Start()).vocabularies["data"].names() == ["a", ",", "<eos>", "<unk>"]


@pytest.mark.parametrize("kind", ["spelling", "whitespace", "ideographs", "words", "characters"])
def test_ascii_takes_a_faster_way_to_the_same_tokens(kind):
    text, tokenizer = (
        bytes(random.Random(0).choices(range(1, 128), k=5000)),
        Tokenizer.of(kind, lowercase=True),
    )
    assert tokenizer.spaced_bytes(text).split() == tokenizer.spaced(text).numpy().split()
