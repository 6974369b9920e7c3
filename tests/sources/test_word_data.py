"""Word corpora: reading, vocabularies, and sentences in slots."""

import gzip
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tfseq.core.errors import DataError
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.data.streams import Slots
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.sources.base import Start
from tfseq.sources.words import WordCorpus

CLEAN = "the café is open\nthe end\nis the café\n"


def read(path, **options):
    source, cache = WordCorpus(path=str(path), seq_len=4, layout="stream", **options), Cache()
    preprocessor = source.fit(cache, Start())
    vocabularies = preprocessor.vocabularies
    dataset = source.open(preprocessor, Batching("dev", max_seqs=1), cache)
    words = [symbol.decode() for symbol in vocabularies["data"].symbols]
    return words, " ".join(words[i] for b in dataset for i in b.values["classes"][0]), dataset


@pytest.mark.parametrize("block", [5, 1 << 20])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-32"),
        ("\ufeff" + CLEAN).encode("utf-32-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", " \n\n \n").replace(" is", "\t is").encode(),
        CLEAN.strip().encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_files_as_people_save_them(lab, monkeypatch, content, block):
    monkeypatch.setattr("tfseq.formats.files.BLOCK", block)
    words, text, _ = read(lab.write("words", content))
    assert words == ["<eos>", "<unk>", "the", "café", "is", "end", "open"]
    assert text == CLEAN.replace("\n", " <eos> ").strip()


def test_a_glob_reads_as_one_corpus(lab):
    lab.write("part1.gz", gzip.compress(b"a b"))
    lab.write("part2", "c\rd\r")
    assert read(lab.folder / "part*")[1] == "a b <eos> c <eos> d <eos>"


@pytest.mark.parametrize(
    "content, message",
    [
        (b"a\nb\ncaf\xe9\n", "words:3: byte 0xE9 is not utf-8.*`encoding`"),
        (b"a\n\0\1", "words:2: holds a NUL"),
        (b" \n\n", "holds no words"),
    ],
)
def test_bad_text_is_refused_with_its_line(lab, content, message):
    with pytest.raises(DataError, match=message):
        read(lab.write("words", content))


def test_another_encoding_can_be_named(lab):
    assert "café" in read(lab.write("words", CLEAN.encode("latin-1")), encoding="latin-1")[0]


def test_vocabulary_limits_and_files(lab):
    path = lab.write("words", CLEAN)
    assert read(path, vocabulary={"max_size": 3})[0] == ["<eos>", "<unk>", "the"]
    words, text, dataset = read(path, vocabulary={"min_count": 2})
    assert len(words) == 5 and text.startswith("the café is <unk> <eos>")
    assert "unknown-word rate 22.22%" in dataset.description
    file = str(lab.write("list", "\ufeffopen 3\r\n\r\nthe 1\r\n"))
    assert read(path, vocabulary={"file": file})[0] == ["open", "the", "<eos>", "<unk>"]
    with pytest.raises(DataError, match="list:3: 'a' is on line 1 too"):
        read(path, vocabulary={"file": str(lab.write("list", "a\nb\na\n"))})


def sentences_in(slots, epoch):
    """Follows each slot through the batches, and cuts at the resets."""
    batches, found = [slots.batch(epoch, index) for index in range(slots.num_batches)], []
    for row in range(slots.rows):
        for batch in batches:
            for t in range(batch.lengths["data"][row]):
                found += [[]] if batch.reset["data"][row, t] else []
                assert batch.values["data"][row, t] == (found[-1] or [0])[-1]
                found[-1].append(batch.values["classes"][row, t])
    return found, batches


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_slots_hold_every_sentence_once(monkeypatch, seed, packed):
    monkeypatch.setattr("tfseq.data.streams._BLOCK", 4)
    rng = np.random.default_rng(seed)
    count, rows, length = map(int, rng.integers(1, [60, 9, 12]))
    sentences = [[n + 1] * int(rng.integers(1, 20)) + [0] for n in range(count)]
    ids = np.array([0, *(i for sentence in sentences for i in sentence)])
    arguments = (Sequences(ids, np.flatnonzero(ids == 0)), rows, length, "", packed)
    assert sentences_in(Slots(*arguments), 0)[0] == sentences
    (first, batches), (second, _) = (sentences_in(Slots(*arguments, seed), e) for e in (0, 1))
    assert sorted(first) == sorted(second) == sentences
    assert first != second or count < 3 * rows
    assert packed or not any(batch.reset["data"][:, 1:].any() for batch in batches)
    short = sentences_in(Slots(*arguments, seed, max_length=15), 0)[0]
    assert sorted(short) == [sentence for sentence in sentences if len(sentence) <= 15]


def test_a_line_on_a_pipe_is_read_before_the_next_is_sent(monkeypatch):
    reading, writing = os.pipe()
    with open(reading) as stdin, ThreadPoolExecutor(1) as pool, open(writing, "wb", 0) as sender:
        monkeypatch.setattr("sys.stdin", stdin)
        sender.write(b"first\n")
        assert pool.submit(lambda: next(read_lines(STDIN))).result(60) == b"first"
