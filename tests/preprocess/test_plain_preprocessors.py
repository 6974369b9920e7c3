"""Each preprocessor gives the same tensors in plain Python as in ops."""

import ast
import dataclasses
import random
import subprocess
import sys

import numpy as np
import pytest
import small_vocabularies as small
import tensorflow as tf
from initials import InitialsVocabulary
from lab import ROOT
from plain_forms import (
    assert_encodes_alike,
    assert_rows_equal,
    in_graph,
    mixed_texts,
    plain_form,
)

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.registry import is_user_class
from tfseq.preprocess import plain
from tfseq.preprocess.base import PREPROCESSORS
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.plain import texts as plain_texts
from tfseq.preprocess.plain.sentences import PlainSentenceSplitter
from tfseq.preprocess.running_text import RunningText
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.preprocess.texts import TextPieces, TextWords, join_pairs
from tfseq.preprocess.tokens import MaskedTokens, TokenPieces, TokenWords
from tfseq.preprocess.translation import PromptedTranslation, Translation
from tfseq.vocab.base import VOCABULARIES
from tfseq.vocab.closed import ByteVocabulary
from tfseq.vocab.splitting import learn_rules
from tfseq.vocab.tokenizer import Tokenizer

FRAMING = Framing([2], [3, 3], [3], max_length=17)
FROM_THE_LEFT = dataclasses.replace(FRAMING, prompt="the cat: ", truncation_side="left")
SENTENCES = [
    "I do n't like e - mail , Dr. Who ...",
    "It 's 3.5 or 1,000 at http://a.b/c ?!",
    "Mail me@x.org , e.g. né 中文 #tag",
]


def with_ngrams(pairs=False, **options):
    vocabularies = {"data": small.words(), "ngrams": small.ngrams(pairs, **options)}
    layout = InputFormat(separator=";", column_names={"text": ["a"]})
    return TextWords(vocabularies=vocabularies, pairs=pairs, input_format=layout)


def pieces(framing=FRAMING, **fields):
    return TextPieces(vocabularies={"data": small.word_pieces()}, framing=framing, **fields)


def translation(cls, vocabulary, **fields):
    return cls(vocabularies={"data": vocabulary, "classes": vocabulary}, **fields)


QUICK = {
    "n-grams": with_ngrams,
    "pieces": pieces,
    "tokens": lambda: TokenWords(vocabularies={"data": small.words("whitespace", lowercase=True)}),
    "masked": lambda: MaskedTokens(
        vocabularies={"data": small.words()}, tokenizer=Tokenizer.of("words", lowercase=True)
    ),
    "running text": lambda: RunningText(vocabularies={"data": ByteVocabulary()}, window=5),
    "translation": lambda: translation(Translation, small.words("spelling")),
}
SLOW = {
    "n-gram pairs": lambda: with_ngrams(pairs=True),
    "equal n-grams": lambda: with_ngrams(words=[], characters=[4, 1, 4], weighting="equal"),
    "word n-grams": lambda: with_ngrams(pairs=True, characters=[]),
    "pieces from the left": lambda: pieces(FROM_THE_LEFT, limit=12),
    "pairs": lambda: pieces(pairs=True),
    "pairs from the left": lambda: pieces(FROM_THE_LEFT, pairs=True, limit=40),
    "windows": lambda: pieces(window=9, limit=25),
    "windows from the left": lambda: pieces(FROM_THE_LEFT, window=12, limit=25),
    "token pieces": lambda: TokenPieces(
        vocabularies={"data": small.word_pieces()}, framing=FRAMING
    ),
    "token byte pairs": lambda: TokenPieces(
        vocabularies={"data": small.byte_pairs()},
        framing=FRAMING,
        tokenizer=Tokenizer.of("ideographs"),
    ),
    "prompted": lambda: translation(PromptedTranslation, small.unigram(), prompt="the cat: "),
}
CASES = [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]


def documents(seed):
    texts = mixed_texts(seed, count=60)
    rng = random.Random(seed)
    return texts + [b" ".join(rng.choices(texts, k=6)) for _ in texts[::4]]


@pytest.mark.parametrize("name", CASES)
def test_both_forms_encode_alike(tmp_path, name):
    preprocessor = (QUICK | SLOW)[name]()
    texts = mixed_texts(name, count=60)
    if getattr(preprocessor, "pairs", False):
        others = [*texts[:20], *reversed(texts[20:])]
        joined = plain_texts.join_pairs(texts, others)
        assert joined == join_pairs(texts, others).numpy().tolist()
        texts = joined
    ours = assert_encodes_alike(preprocessor, tmp_path, texts)

    together = ours(texts).sequences
    for row in range(0, len(texts), 9):
        for key, [alone] in ours([texts[row]]).sequences.items():
            np.testing.assert_array_equal(alone, together[key][row])


@pytest.mark.parametrize(
    "splitter",
    [
        SentenceSplitter(),
        SentenceSplitter(["cat", "né"], max_length=30),
        SentenceSplitter(max_length=250, passage_length=60),
    ],
)
def test_both_forms_cut_the_same_sentences(tmp_path, splitter):
    unicode = plain_form(QUICK["running text"](), tmp_path).unicode
    texts = documents(splitter.max_length)
    sentences = PlainSentenceSplitter(splitter, unicode)(texts)
    assert_rows_equal(texts, sentences, splitter(tf.constant(texts)).to_list())


@pytest.mark.parametrize("sentences", [SENTENCES, ["中 文 的 字"]], ids=["words", "characters"])
def test_both_forms_split_documents_by_learned_rules(tmp_path, sentences):
    rules = learn_rules([sentence.split() for sentence in sentences])
    preprocessor = TokenWords(vocabularies={"data": small.words()}, splitting_rules=rules)
    ours = plain_form(preprocessor, tmp_path)
    texts = documents(0)
    expected = preprocessor.split_documents(tf.constant(texts)).to_list()
    assert_rows_equal(texts, ours.split_documents(texts), expected)
    assert_rows_equal(
        texts, ours.split_raw(texts), in_graph(preprocessor.split_raw, texts).to_list()
    )


@pytest.mark.parametrize("registry", [VOCABULARIES, PREPROCESSORS])
def test_every_built_in_class_names_its_own_plain_form(registry):
    classes = [registry.get(name, "") for name in registry.names()]
    built_in = [cls for cls in classes if not is_user_class(cls)]
    assert len(built_in) > 8
    assert [cls for cls in built_in if "plain_class" not in vars(cls)] == []


def test_a_class_of_the_users_is_refused(tmp_path):
    class Shouting(RunningText):
        pass

    with pytest.raises(ConfigError, match="the preprocessor Shouting has no form without Tensor"):
        Shouting(vocabularies={}).save_plain(tmp_path)
    with pytest.raises(ConfigError, match="the vocabulary InitialsVocabulary has no form"):
        RunningText(vocabularies={"data": InitialsVocabulary(["a"], [])}).save_plain(tmp_path)


def test_damaged_files_are_reported(tmp_path):
    QUICK["running text"]().save_plain(tmp_path)
    config = tmp_path / "preprocessor.json"
    config.write_text(config.read_text().replace("plain.closed", "plain.later"))
    with pytest.raises(DataError, match="plain.later.PlainBytes', which this runtime lacks"):
        plain.load(tmp_path)
    (tmp_path / "preprocessor.bin").write_bytes(b"cut")
    with pytest.raises(DataError, match="has 3 bytes in place of"):
        plain.load(tmp_path)
    config.unlink()
    with pytest.raises(DataError, match="its preprocessor cannot be read"):
        plain.load(tmp_path)


def test_the_plain_forms_need_neither_tensorflow_nor_the_unicode_of_their_python():
    paths = list((ROOT / "tfseq").glob("**/plain/*.py"))
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    script = f"import sys, {', '.join(modules)}; print(list(sys.modules))"
    imported = ast.literal_eval(subprocess.check_output([sys.executable, "-c", script], text=True))
    assert len(modules) > 20 and not {"tensorflow", "keras"} & set(imported)
    assert [path for path in paths if "unicodedata" in path.read_text("utf-8")] == []
