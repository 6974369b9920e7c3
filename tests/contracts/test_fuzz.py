"""Damaged configs and files give a result or a UserError. FUZZ=20 tries 20 times as many."""

import contextlib
import copy
import gzip
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from conll import CONLLU, tag
from lab import ROOT
from suites import slow_except
from tiny import CASES, write_case

from tfseq.config.loader import load_config, make_settings
from tfseq.config.settings import NAMES
from tfseq.core.errors import DataError, UserError
from tfseq.core.options import parameters
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.formats.vectors import read_vectors
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.stored import stored_experiment
from tfseq.jobs.trained_task import open_task
from tfseq.layers.base import LAYERS
from tfseq.network.node import Common
from tfseq.returnn.rate_file import read_rate_file
from tfseq.sources.base import SOURCES, Start
from tfseq.sources.data_dicts import make_source
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

SCALE = int(os.environ.get("FUZZ", 1))
VALUES = [None, True, 0, 1, -1, 3, 0.5, 1e30, float("nan"), 10**30, "", "x", "é\0", "a(", [], [1]]
VALUES += [["x"], [[]], {}, {"x": 1}, {"class": "x"}, "data", "data:classes", "data:bytes", "*"]
VALUES += ["prev:output", "base:x", "output", "embed", "words", "ce", "var", "keep_over_epoch"]
SCRAPS = [
    *(bytes([x]) for x in b'\0\t\n\r ",;#-_19{}[\xff'),
    b"\xef\xbb\xbf",
    b"\n\n",
    b"__label__",
]
FILES = {
    "bytes": ({"class": "ByteCorpus", "seq_len": 5}, b"some text\nand more\n"),
    "words": ({"class": "WordCorpus", "seq_len": 5}, b"some text\nand more\n"),
    "csv": ({"class": "LabelledText"}, b'text,label\n"a, b",x\nc d,y\n"e ""f""",x\n'),
    "tsv": ({"class": "LabelledText"}, b'x\ta b\ny\t"c\nd"\nx\te f\n'),
    "jsonl": (
        {"class": "LabelledText"},
        b'{"text": "a b", "label": 1}\n{"text": "c", "label": 2}\n',
    ),
    "fasttext": ({"class": "LabelledText"}, b"__label__x a b\n__label__y c\n"),
    "pairs": ({"class": "ParallelText"}, b"source\ttarget\na b\tc\nd\te f\n"),
    "conllu": ({"class": "TaggedText"}, CONLLU.encode()),
    "columns": ({"class": "TaggedText"}, b"word tag\na B-X\n# O\n\nb O\n"),
    "masked": ({"class": "MaskedText", "tokenizer": "words"}, b"some text.\nand more\n"),
}


@contextlib.contextmanager
def result_or_message(given):
    try:
        yield
    except UserError as error:
        mistakes = str(error).split("\n  ") if error.others else [str(error)]
        assert max(map(len, mistakes)) < 700, given
    except Exception as error:
        raise AssertionError(f"{error!r} for {given!r}") from error


def damaged(data, rng):
    data = bytearray(gzip.compress(data, mtime=0) if rng.random() < 0.05 else data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 3, 9, len(data)])
        data[start:end] = rng.choice([b"", rng.choice(SCRAPS), rng.choice(SCRAPS), data[:start]])
    return bytes(data)


def dicts_in(value):
    if isinstance(value, dict):
        yield value
        for item in value.values():
            yield from dicts_in(item)


@pytest.mark.parametrize("task", slow_except(CASES, "language_model", "translator"))
def test_configs(lab, task):
    write_case(lab.folder, task)
    rng, settings = random.Random(task), load_config("config.py")
    preprocessor = Experiment(settings).fit_preprocessor()
    # Other tests have registered layers that are faulty on purpose.
    built_in = [x for x in LAYERS.names() if LAYERS.get(x, "").__module__.startswith("tfseq.")]
    for _ in range(40 * SCALE):
        values = copy.deepcopy(settings.values())
        holder = rng.choice(list(dicts_in(values)))
        keys = NAMES if holder is values else [*holder, "x"]
        if isinstance(kind := holder.get("class"), str) and rng.random() < 0.5:
            for registry, common in ((LAYERS, parameters(Common)), (SOURCES, ())):
                if kind in registry.names():
                    keys = [*parameters(registry.get(kind, "")), *common]
        key = rng.choice(keys)
        holder[key] = rng.choice(built_in if key == "class" and rng.random() < 0.7 else VALUES)
        with result_or_message((key, holder[key], holder.get("class"))):
            experiment = Experiment(make_settings(values))
            experiment.build_task(preprocessor)


def read(options, content, folder):
    (folder / "file").write_bytes(content)
    source, cache = (
        make_source({**options, "path": str(folder / "file")}, "train"),
        Cache(str(folder / "c")),
    )
    batching = Batching("train", training=True, max_seqs=64)
    batches = list(source.open(source.fit(cache, Start()), batching, cache))
    assert batches and all(batch.lengths["classes"].any() for batch in batches)
    return batches


@pytest.mark.parametrize("kind", FILES)
def test_corpora(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    (options, content), rng = FILES[kind], random.Random(kind)
    assert read(options, content, tmp_path)  # It is smaller than one batch.
    for _ in range(50 * SCALE):
        with result_or_message(changed := damaged(content, rng)):
            read(options, changed, tmp_path)

    noise, line = rng.randbytes(3000), b"x" * (18 << 20)
    for content in [b""] if kind == "bytes" else [b"", b"\n \n", noise, line]:
        with pytest.raises(DataError, match="file"):
            read(options, content, tmp_path)


def test_other_files(tmp_path):
    path, rng = tmp_path / "file", random.Random(0)
    listed = WordLimits(file=str(path))
    readers = {
        b"2 2\na 0.5 1\nb -1 2e3\n": lambda: read_vectors(path, [b"a", b"b"], np.zeros((2, 2))),
        b"a 3\nb 1\n": lambda: WordVocabulary.build(listed, None, Tokenizer.of("whitespace")),
        b"{1: EpochData(learningRate=0.1, error={'a': 1.0})}": lambda: read_rate_file(path),
        CONLLU.encode(): lambda: tag(path.read_bytes().decode(errors="replace"), 0.5),
        b"a\tX\n#\tX\n\nb c\tNUM\n": lambda: tag(path.read_bytes().decode(errors="replace"), 0.5),
    }
    for content, reader in readers.items():
        for _ in range(200 * SCALE):
            path.write_bytes(changed := damaged(content, rng))
            with result_or_message(changed):
                reader()


def test_run_directories(lab):
    rng, source = random.Random(0), ROOT / "tests/released/1/tagger"
    shutil.copytree(source, lab.folder, dirs_exist_ok=True)
    files = sorted([*Path("run").glob("*.json"), *Path("run").glob("checkpoints/*")])
    for path in files * 5 * SCALE:
        content = path.read_bytes()
        path.write_bytes(changed := damaged(content, rng))
        with result_or_message((path, changed[:2000])):
            open_task(stored_experiment("run", [], "--model"), None)
        path.write_bytes(content)
