"""Sentence pairs and subwords."""

import collections
import csv
import gzip
import json

import pytest
import sentencepiece
import tensorflow as tf
from lab import TEXT
from tables import table, workbook

from tfseq.core.errors import DataError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.sources.base import Start
from tfseq.sources.parallel import ParallelText
from tfseq.vocab.subwords import SubwordVocabulary
from tfseq.vocab.tokenizer import Tokenizer

WHITE = Tokenizer.of("whitespace", normalize=False)
PAIRS = [('"Go, now."', '"Geh, jetzt."'), ("a café", "ein Café"), ('5" nail', "Nagel\u2028x y")]
EXPECTED = sorted((a, b.replace("\u2028", " ")) for a, b in PAIRS)
TSV = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


def read(max_length=None, **options):
    source, cache = ParallelText(**options), Cache()
    preprocessor = source.fit(cache, Start())
    vocabularies = preprocessor.vocabularies
    dataset = source.open(preprocessor, Batching("train", True, 2, max_length=max_length), cache)

    def texts(batch, key):
        assert all(batch.values[key][n, size - 1] == 0 for n, size in enumerate(batch.lengths[key]))
        ids = tf.RaggedTensor.from_tensor(batch.values[key], batch.lengths[key] - 1)
        return [
            x.decode() for x in vocabularies[key].decode(tf.fill([ids.nrows()], ""), ids).numpy()
        ]

    for index, batch in enumerate(dataset):
        assert dataset.references(index) == texts(batch, "classes")
    pairs = [
        pair for b in dataset for pair in zip(texts(b, "data"), texts(b, "classes"), strict=True)
    ]
    return sorted(pairs), dataset.description


@pytest.mark.parametrize("options", [{}, {"subwords": 30}, {"subwords": 30, "joint": True}])
def test_two_files(lab, options):
    lab.write("a", gzip.compress("".join(f"{a}\r\n" for a, _ in PAIRS).encode("utf-8-sig")))
    lab.write("b", ("\n".join(b for _, b in PAIRS) + "\n\n\n").encode("utf-16"))
    assert read(source="a", target="b", **options)[0] == EXPECTED


@pytest.mark.parametrize(
    "content, options",
    [
        (TSV, {}),
        ("Target\tSource\n" + "".join(f"{b}\t{a}\n" for a, b in PAIRS), {}),
        (f"My corpus\t\n\nEnglish\tGerman\n{TSV}\t\n", {}),
        (f"English words/sentences\tFrench text\n{TSV}", {}),
        (f"fra\tspa\n{TSV}", {}),
        (f"text_en\ttext_pt-BR\n{TSV}", {}),
        (
            table([("id", "de", "en"), *((n, b, a) for n, (a, b) in enumerate(PAIRS))]),
            {"columns": ["en", "de"]},
        ),
        (
            table([(1, *x) for x in PAIRS], delimiter="\t", quoting=csv.QUOTE_NONNUMERIC),
            {"columns": [1, 2]},
        ),
        ("\n".join(json.dumps({"translation": {"en": a, "de": b}}) for a, b in PAIRS), {}),
        (workbook([("source", "target"), *PAIRS]), {}),
        (f"left\tright\n{TSV}", {"header": True}),
        ("".join(f"1\t{b}\t{a}\n" for a, b in PAIRS), {"columns": [2, 1]}),
        ("".join("\t".join('"' + x.replace('"', '""') + '"' for x in p) + "\n" for p in PAIRS), {}),
    ],
    ids=range(13),
)
def test_a_table(lab, content, options):
    assert read(path=str(lab.write("pairs", content)), **options)[0] == EXPECTED


def test_dropped_pairs_are_counted(lab):
    lab.write("pairs", TSV + "alone\t\n\tallein\n" + "long " * 9 + "\tlang\n")
    pairs, description = read(path="pairs", max_length=5)
    assert pairs == EXPECTED and "dropped 2 with an empty side and 1 over" in description


def test_quotes_across_the_sides_and_a_blank_last_line(lab):
    lab.write("pairs", TSV + '"Go home.\tGeh heim."\n')
    assert ('"Go home.', 'Geh heim."') in read(path="pairs")[0]
    lab.write("a", "a\nb\nc\n")
    lab.write("b", "a\nb\n\n")
    with pytest.raises(DataError, match="a:3: one side ends here"):
        read(source="a", target="b")
    assert "2 pairs; dropped 1 " in read(source="a", target="b", allow="alignment")[1]


def test_only_a_file_like_the_training_file_shares_its_header():
    given = {
        "train": {"path": "a.tsv", "header": True, "encoding": "cp1252"},
        "dev": {"path": "b.tsv.gz"},
        "test": {"path": "c.csv"},
        "other": {"source": "a", "target": "b"},
    }
    found = ParallelText.complete({k: {"class": "ParallelText", **x} for k, x in given.items()})
    assert [key for key in found if "header" in found[key]] == ["train", "dev"]
    assert {options["encoding"] for options in found.values()} == {"cp1252"}


def test_a_first_pair_of_short_words_is_no_header(lab):
    assert ("No", "Da") in read(path=str(lab.write("pairs", "No\tDa\n" + TSV)))[0]


@pytest.mark.parametrize("subwords", [None, 30])
def test_a_target_keeps_the_spaces_of_its_spelling(lab, subwords):
    lab.write("pairs", "5\u00a0kg ?\t5\u00a0kg\u202f?\ngo home\tกลับ\u200bบ้าน\n")
    expected = [("5 kg ?", "5\u00a0kg\u202f?"), ("go home", "กลับ\u200bบ้าน")]
    assert read(path="pairs", subwords=subwords)[0] == expected


@pytest.mark.parametrize(
    "target, name",
    [("guten Tag", "13a"), ("今天很热", "zh"), ("きょうは暑い", "char"), ("วันนี้ร้อน", "char")],
)
def test_dev_follows_the_names_of_train_and_bleu_its_script(lab, target, name):
    lab.write("train", f"en\tzh\na b\t{target}\n")
    lab.write("dev", f"zh\ten\n{target}\ta b\n")
    preprocessor = ParallelText(path="train").fit(Cache(), Start())
    dev = ParallelText(path="dev").open(preprocessor, Batching("dev", max_seqs=2), Cache())
    assert (dev.references(0), dev.bleu_tokenizer) == ([target], name)


def test_bad_files_are_named(lab):
    lab.write("a", "x\n" * 1200)
    lab.write("b", "y\n" * 1199)
    with pytest.raises(DataError, match="has 1,200 lines, but b has 1,199"):
        read(source="a", target="b")
    for line, message in [
        ("a\tb\tc", "got 3"),
        ("a b", "got 1"),
        ("a\t" + "b" * 10001, "limit"),
    ]:
        with pytest.raises(DataError, match=f"pairs:4: .*{message}"):
            read(path=str(lab.write("pairs", TSV + line)))


def test_subwords_equal_sentencepiece_and_lose_nothing(monkeypatch):
    models, load = [], sentencepiece.SentencePieceProcessor
    monkeypatch.setattr(
        sentencepiece, "SentencePieceProcessor", lambda **k: models.append(load(**k)) or models[-1]
    )
    counts = collections.Counter(TEXT[:30000].split())
    vocabulary = SubwordVocabulary.learn(counts, 400, WHITE)
    assert vocabulary.digest() == SubwordVocabulary.learn(counts, 400, WHITE).digest()
    words = sorted(word for word in set(TEXT.split()) if word.isalpha() and word.islower())
    found = vocabulary.encode(tf.constant(words)).to_list()
    expected = [
        [p.replace("▁", " ").encode() for p in models[0].encode(w.decode(), out_type=str)]
        for w in words
    ]
    assert len(words) > 500 and max(map(len, expected)) > 4
    assert [[vocabulary.symbols[n] for n in ids] for ids in found] == expected

    common = [word for word, _ in counts.most_common(20) if word.isalpha()]  # No table borders.
    assert all(len(ids) == 1 for ids in vocabulary.encode(tf.constant(common)).to_list())
    assert len(SubwordVocabulary.learn({"中文".encode() * 1000: 1}, 9, WHITE)) > 257

    texts = ["", "Ünseen ▁ 中文 🙂 text", "x" * 300]
    again = vocabulary.decode(tf.fill([3], ""), vocabulary.encode(tf.constant(texts)))
    assert [text.decode() for text in again.numpy()] == texts
