"""Placeholders and marks of other tools are refused, and real classes and texts are not."""

import collections
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from tables import read, table

import tfseq
from tfseq.core.errors import DataError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.formats.checks import Checks
from tfseq.formats.marks import files_of_several_splits, padding_id
from tfseq.formats.odd_labels import placeholders
from tfseq.jobs.experiment import Experiment
from tfseq.sources.arrays import Arrays
from tfseq.sources.base import Start
from tfseq.sources.labelled import LabelledText
from tfseq.sources.masked import MaskedText
from tfseq.sources.parallel import ParallelText
from tfseq.sources.words import WordCorpus

TEXTS = [f"a text about thing {n}" for n in range(30)]
PADDED = np.array([[1, 2, 0, 0], [3, 0, 0, 0], [2, 2, 1, 3], [3, 1, 2, 0]])
FRAMES = np.random.default_rng(0).normal(size=(4, 9, 2))


def opened(source, preprocessor=None):
    preprocessor = preprocessor or source.fit(Cache(), Start())
    return source.open(preprocessor, Batching("train", True, 4), Cache())


@pytest.mark.parametrize(
    "counts, expected",
    [
        ({"0": 40, "1": 40, "2": 38, "-1": 2}, ["-1"]),
        ({"0.0": 99, "1.0": 99, "-1.0": 2}, ["-1.0"]),
        ({"yes": 40, "no": 40, "-": 2, "?": 1}, ["-", "?"]),
        ({"0.5": 40, "3.5": 40, "-999": 3}, ["-999"]),
        ({"0": 45, "1": 45, "-1": 10}, []),
        ({"1": 99, "-1": 1}, []),
        ({"-2": 9, "-1": 1, "0": 40, "1": 40}, []),
        ({"+": 90, "-": 10}, []),
        ({"x": 40, "-": 60}, []),
    ],
)
def test_a_placeholder_is_rare_and_unlike_the_classes(counts, expected):
    assert placeholders(counts) == expected


@pytest.mark.parametrize("placeholder", ["-1", "-"])
def test_a_placeholder_is_neither_learned_nor_scored(lab, placeholder):
    rows = [("text", "label"), *((text, n % 3) for n, text in enumerate(TEXTS))]
    clean = lab.write("clean", table(rows))
    path = lab.write("data", table([*rows[:5], ("a text", placeholder), *rows[5:]]))
    with pytest.raises(DataError, match=f"data:6: '{placeholder}' would be learned"):
        read(path)
    with pytest.raises(DataError, match=f"'{placeholder}' would count as an error"):
        read(path, trained=clean)
    assert len(read(path, allow="blank_tags")) == len(read(path, strict=False)) == 31


def test_padding_is_no_tag():
    places = collections.defaultdict(lambda: "data")
    with pytest.raises(DataError, match="'-100' would be learned"):
        Checks("train", "data", None).tags({"0": 5, "1": 3, "-100": 9}, places, ["a"], 9)


@pytest.mark.parametrize(
    "last_row", [("Total", 7), ("Summe", sum(range(30))), ("", sum(range(30)))]
)
def test_a_total_is_no_example(lab, last_row):
    rows = [("text", "price"), *zip(TEXTS, range(30), strict=True)]
    assert opened(LabelledText(path=str(lab.write("clean", table(rows))), labels="number"))
    with pytest.raises(DataError, match="data:32: .*looks like a total"):
        opened(LabelledText(path=str(lab.write("data", table([*rows, last_row]))), labels="number"))


@pytest.mark.parametrize(
    "labels, last_row, message",
    [("number", ("Total", 99), "looks like a total"), ("multiple", ("a", "[[1]]"), "brackets")],
)
def test_data_that_is_only_scored_is_checked_too(lab, labels, last_row, message):
    rows = [("text", "label"), *((text, n % 3) for n, text in enumerate(TEXTS))]
    train = LabelledText(path=str(lab.write("train", table(rows))), labels=labels)
    dev = LabelledText(path=str(lab.write("dev", table([*rows, last_row]))), labels=labels)
    with pytest.raises(DataError, match=f"dev:32: .*{message}"):
        dev.open(train.fit(Cache(), Start()), Batching("dev", False, 4), Cache())


def test_the_decimal_mark_can_be_set(lab):
    path = str(lab.write("data", "text;price\nsome tea;950\nmore tea;1.250\n"))
    with pytest.raises(DataError, match="data:3: the point in '1.250'"):
        LabelledText(path=path, labels="number").fit(Cache(), Start())
    source = LabelledText(path=path, labels="number", decimal=",")
    assert "from 950 to 1250" in opened(source).description


def test_a_run_that_is_not_strict_keeps_the_columns_that_it_took(lab):
    rows = [(text, "xy"[n % 2], n % 2, n % 3 == 0) for n, text in enumerate(TEXTS)]
    path = str(lab.write("data", table([("text", "mood", "fold", "url"), *rows])))
    options = {"path": path, "labels": "multiple"}
    preprocessor = LabelledText(**options, label_column=["fold", "url"]).fit(Cache(), Start())
    preprocessor = preprocessor.with_format(column_options=[None, None])
    dataset = opened(LabelledText(**options, strict=False), preprocessor)
    assert "label in 'fold' and 'url'" in dataset.formats[0]


@pytest.mark.parametrize(
    "template, mark",
    [
        ("the wal@@ rus {}", "@@"),
        ("the wal ##rus {}", "##"),
        ("\u2581the \u2581wal rus {}", "\u2581"),
        ("<s> the walrus {} </s>", "<s>"),
        ("[start] the walrus {} [end]", r"\[start\]"),
    ],
)
def test_marks_are_not_scored_as_words(lab, template, mark):
    lines = str(lab.write("lines", "\n".join(map(template.format, range(30)))))
    pairs = str(lab.write("pairs", "\n".join(f"{x}\t{template.format(x)}" for x in TEXTS)))
    for cls, options in [
        (WordCorpus, {"path": lines, "seq_len": 9}),
        (MaskedText, {"path": lines}),
        (ParallelText, {"path": pairs}),
    ]:
        with pytest.raises(DataError, match=f":1: 100% of the lines have '{mark}'"):
            opened(cls(**options))
    assert opened(WordCorpus(path=lines, seq_len=9, allow="marks"))


@pytest.mark.parametrize(
    "names, is_mixed",
    [
        ("README.md train.jsonl validation.jsonl test.jsonl", True),
        ("train-00000-of-00002.csv train-00001-of-00002.csv test-00000-of-00001.csv", True),
        ("en-ud-train.conllu en-ud-dev.conllu LICENSE.txt", True),
        ("train/a.txt train/b.txt test/a.txt", True),
        ("data.csv test.csv", True),
        ("train.csv more.csv", False),
        ("test/a.txt test/b.txt", False),
        ("train_1.csv train_2.csv", False),
        ("latest.txt contest.txt strain.txt", False),
        ("night_train.txt test_flight.txt a.txt b.txt c.txt", False),
    ],
)
def test_file_names_show_other_splits(names, is_mixed):
    files = [Path("/dev_box", name) for name in names.split()]
    assert bool(files_of_several_splits(files)) == is_mixed


def test_a_folder_of_splits_is_not_trained_on(lab):
    for name in ("train", "test"):
        lab.write(f"corpus/{name}.csv", table([("text", "label"), ("a b", "x"), ("c d", "y")]))
    experiment = Experiment(tfseq.load_config("text_cnn", {"train.path": "corpus"}))
    with pytest.raises(DataError, match=r"several splits, such as \['test.csv', 'train.csv'\]"):
        experiment.fit_preprocessor()


def test_padding_stands_only_at_one_end():
    assert padding_id(PADDED) == padding_id(PADDED[:, ::-1]) == 0
    assert padding_id(np.where(PADDED, PADDED, 9)) == 9
    assert padding_id(np.array([[1, 0, 2, 0], [0, 1, 0, 0], [2, 2, 1, 0], [1, 2, 1, 1]])) is None
    assert padding_id(np.array([[1, 2, 0], [2, 1, 0], [2, 2, 0]])) is None


def test_padded_labels_need_their_lengths(lab):
    np.savez("padded.npz", data=FRAMES, classes=PADDED)
    with pytest.raises(DataError, match="0 fills up the rows.*'classes_length'"):
        opened(Arrays(files="padded.npz"))
    assert opened(Arrays(files="padded.npz", strict=False))
    np.savez("said.npz", data=FRAMES, classes=PADDED, classes_length=[2, 1, 4, 3])
    assert sum(batch.lengths["classes"].sum() for batch in opened(Arrays(files="said.npz"))) == 10


def train_data(**settings):
    experiment = Experiment(tfseq.load_config("ctc", {"train.held_out": 0, **settings}))
    return experiment.data.open("train", experiment.fit_preprocessor())


@pytest.mark.parametrize("name", ["data_lengths", "input_len", "mask"])
def test_lengths_under_another_name_are_refused(lab, name):
    np.savez("train.npz", data=FRAMES, classes=[1, 2, 0, 1], **{name: [9, 5, 7, 8]})
    with pytest.raises(DataError, match=f"nothing reads .'{name}'.*KEY_length"):
        train_data(**{"train.files": "train.npz"})


def test_keys_that_nothing_reads_do_not_matter(lab):
    unread = {
        "rate": 8000,
        "pitch": np.full(4, np.nan),
        "pictures": np.zeros((4, 2, 2, 2)),
        "speakers": np.arange(7),
        "notes": np.array([{}] * 4),
    }
    np.savez("train.npz", data=FRAMES, classes=[1, 2, 0, 1], **unread)
    batch = next(iter(train_data(**{"train.files": "train.npz"})))
    assert set(batch.values) == {"data", "classes"}


@pytest.mark.slow
def test_an_unread_key_of_another_length_hinders_neither_chunks_nor_a_resume(lab):
    with h5py.File("all.hdf", "w") as file:
        file["inputs"] = FRAMES.reshape(36, 2)
        file["seqLengths"] = [[9, 9, 2]] * 4
        file["targets/data/classes"] = np.arange(36) % 4
        file["targets/data/words"] = np.arange(8) % 5
    config = """
train = {"class": "HDFDataset", "files": ["all.hdf"], "chunking": "6:3"}
network = {"output": {"class": "softmax", "loss": "ce"}}
num_outputs = {"classes": 4, "words": 5}
model = "run"
max_seqs = 4
learning_rate = 0.01
"""
    path = lab.write("chunks.py", config)
    for num_steps in (1, 2):
        tfseq.train(tfseq.load_config(path, {"num_steps": num_steps}))
    assert set(json.loads(Path("run/task.json").read_text())["fields"]) == {"data", "classes"}
