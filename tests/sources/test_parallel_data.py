"""Sentence pairs and subwords."""

import collections
import gzip

import pytest
import sentencepiece
import tensorflow as tf
from lab import TEXT

from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.errors import DataError
from tfseq.sources.parallel import ParallelText
from tfseq.vocab.subwords import SubwordVocabulary

PAIRS = [('"Go, now."', '"Geh, jetzt."'), ("a café", "ein Café"), ('5" nail', "Nagel\u2028x y")]
EXPECTED = sorted((a, b.replace("\u2028", " ")) for a, b in PAIRS)
TSV = "".join(f"{a}\t{b}\n" for a, b in PAIRS)


def read(max_length=None, **options):
    source, cache = ParallelText(**options), Cache()
    vocabularies = source.vocabularies(cache, {})
    dataset = source.open(vocabularies, Batching("train", True, 2, max_length=max_length), cache)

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
        (f"left\tright\n{TSV}", {"header": True}),
        ("".join(f"1\t{b}\t{a}\n" for a, b in PAIRS), {"columns": [2, 1]}),
        ("".join("\t".join('"' + x.replace('"', '""') + '"' for x in p) + "\n" for p in PAIRS), {}),
    ],
)
def test_a_tsv(lab, content, options):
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
    assert "2 pairs; dropped 1 " in read(source="a", target="b")[1]


def test_bad_files_are_named(lab):
    lab.write("a", "x\n" * 1200)
    lab.write("b", "y\n" * 1199)
    with pytest.raises(DataError, match="has 1,200 lines, but b has 1,199"):
        read(source="a", target="b")
    for line, message in [
        ("a\tb\tc", "got 3 cells"),
        ("a b", "got 1 cells"),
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
    vocabulary = SubwordVocabulary.learn(counts, 400, lowercase=False)
    assert vocabulary.digest() == SubwordVocabulary.learn(counts, 400, lowercase=False).digest()
    words = sorted(word for word in set(TEXT.split()) if word.isalpha() and word.islower())
    found = vocabulary.encode(tf.constant(words)).to_list()
    expected = [
        [p.replace("▁", " ").encode() for p in models[0].encode(w.decode(), out_type=str)]
        for w in words
    ]
    assert len(words) > 500 and max(map(len, expected)) > 4
    assert [[vocabulary.symbols[n] for n in ids] for ids in found] == expected

    common = [word for word, _ in counts.most_common(20)]
    assert all(len(ids) == 1 for ids in vocabulary.encode(tf.constant(common)).to_list())
    assert len(SubwordVocabulary.learn({"中文".encode() * 1000: 1}, 9, False)) > 257

    texts = ["", "Ünseen ▁ 中文 🙂 text", "x" * 300]
    again = vocabulary.decode(tf.fill([3], ""), vocabulary.encode(tf.constant(texts)))
    assert [text.decode() for text in again.numpy()] == texts
