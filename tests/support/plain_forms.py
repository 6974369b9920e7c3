"""Texts and checks that hold the plain forms equal to the forms in ops. FUZZ=20 tries more."""

import os
import random

import numpy as np
import tensorflow as tf
from lab import TEXT

from tfseq.core.graphs import traced
from tfseq.preprocess import plain
from tfseq.preprocess.base import Preprocessor

SCALE = int(os.environ.get("FUZZ", 1))
LINES = [line for line in TEXT[:20_000].splitlines() if line.strip()]

_WORDS = """the The cat dog DOGS running an aaaaa it's I'LL 'ſ don't e-mail 3.5 1,000 12345 Dr. e.g.
etc. Inc. A. am 3. Mai http://a.b/c me@x.org ... ?! " ) ( [a b] [[x]] { ## [SEP] [mask] <mask> <s>
<|endoftext|> né café cafe\u0301 İ I\u0307 ı ß ẞ ǅ ΟΔΟΣ Σ Σ' ς ﬁ ½ ① Ａ ｶﾞ ™ ▁
中文 。 ！ 」 と ガ 한국 ำ กำ क़ । \u0600 😀 👍🏽 👩\u200d💻 🇩🇪
\u1112\u1161\u11ab \u0344 \u0323\u0307 \u212b \u0bc6\u0bbe""".split()
_MARKS = (
    "\t\n\r\v\f\0\x01\x1c\x1f\x7f\x85\xa0\xad\u0301\u0323\u0345\u2003\u200b\u200c\u200d\u2019"
    "\u2028\u2029\u3000\ue000\ufe0f\ufeff\ufffd\U000e0020\U000e0100\U0010fffd.,!?"
)
# Stray, cut-off, overlong and too large sequences, and a surrogate.
_BAD_BYTES = b"\xff \x80 \xc3 \xe2\x82 \xf0\x9f \xc0\xaf \xe0\x80\x80 \xf4\x90\x80\x80 \xed\xa0\x80"
_PARTS = [
    *(word.encode() for word in _WORDS),
    *(mark.encode() for mark in _MARKS),
    *[b" "] * 40,
    *[b". ", b"  ", b"\r\n", b"\n\n", b" \x1f "] * 3,
]
_BLOCKS = [(0, 0x250), (0x300, 0x370), (0x250, 0x3400), (0xE000, 0x20000), (0xE000, 0x110000)]


def random_character(rng):
    return chr(rng.randrange(*rng.choice(_BLOCKS))).encode()


def mixed_texts(seed, count=100):
    """Returns so many each of real lines, awkward texts, random characters and invalid UTF-8."""
    rng = random.Random(seed)
    texts = [b"", b" ", b"\n", b"a" * 101, "é".encode() * 100, b"ab" * 700, b" " * 300 + b"x"]
    for _ in range(count * SCALE):
        size = rng.randint(1, 30)
        characters = [random_character(rng) for _ in range(size)]
        texts.append(rng.choice(LINES))
        texts.append(b"".join(rng.choices(_PARTS, k=size)))
        texts.append(b"".join(rng.choices(characters + rng.choices(_PARTS, k=size), k=size)))
        texts.append(b"".join(rng.choices(_BAD_BYTES.split() + rng.choices(_PARTS, k=30), k=size)))
    return texts


def in_graph(function, texts):
    """Calls a function of strings [B] in a graph, as an export does."""
    return traced(function, tf.TensorSpec([None], tf.string))(tf.constant(texts, tf.string))


def plain_form(preprocessor, folder):
    preprocessor.save_plain(folder)
    return plain.load(folder)


def plain_vocabulary(vocabulary, folder):
    return plain_form(Preprocessor(vocabularies={"data": vocabulary}), folder).vocabularies["data"]


def assert_rows_equal(texts, rows, expected):
    """Shows the shortest text that differs."""
    different = [x for x in zip(texts, rows, expected, strict=True) if x[1] != x[2]]
    assert not different, min(different, key=lambda x: len(x[0]))


def assert_encodes_alike(preprocessor, folder, texts):
    """Returns the plain form."""
    ours = plain_form(preprocessor, folder)
    encoded = ours(texts)
    expected = in_graph(preprocessor, texts)
    assert encoded.sequences.keys() == expected.sequences.keys()
    for key, rows in encoded.sequences.items():
        ragged = expected.sequences[key]
        assert {row.dtype for row in rows} == {np.dtype(ragged.dtype.name)}
        assert_rows_equal(texts, map(len, rows), ragged.row_lengths().numpy())
        if ragged.dtype.is_floating:
            np.testing.assert_allclose(np.concatenate(rows), ragged.values, rtol=1e-5)
        else:
            assert_rows_equal(texts, [row.tolist() for row in rows], ragged.to_list())
    assert encoded.notes.keys() == expected.notes.keys()
    for name, values in encoded.notes.items():
        np.testing.assert_array_equal(values, expected.notes[name].numpy(), strict=True)
    np.testing.assert_array_equal(ours.costs(encoded), preprocessor.costs(expected))
    assert ours.max_length == preprocessor.max_length
    assert ours.input_format == preprocessor.input_format
    assert all(rows == [] for rows in ours([]).sequences.values())
    return ours
