"""What every data source must keep to. A new one gets a line in OPTIONS."""

import numpy as np
import pytest
from small_models import start_from, stored, write_model
from small_t5 import write_t5
from sounds import write_recordings, write_whisper
from tiny import recordings, write_case, write_hdf

from tfseq.config.loader import load_config
from tfseq.core.structs import NO_TARGET
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.sources.base import SOURCES, Start
from tfseq.sources.data_dicts import make_source

OPTIONS = {
    "ByteCorpus": {"path": "train.txt", "seq_len": 9},
    "Enwik8Corpus": {"path": "train.txt", "seq_len": 9, "subset": "training"},
    "PythonDocs": {"seq_len": 999, "subset": "test"},
    "WordCorpus": {"path": "train.txt", "seq_len": 4, "layout": "packed"},
    "LabelledText": {"path": "train.labels"},
    "TaggedText": {"path": "train.tags"},
    "MaskedText": {"path": "train.txt"},
    "ParallelText": {"path": "train.pairs"},
    "ParallelPieces": {"path": "train.pairs"},
    "ReversedDigits": {"pairs": 30},
    "Records": {"path": "train.jsonl", "keys": {"data": {"dtype": "float32", "time": "data"}}},
    "NoisyWaves": {"count": 30},
    "LabelledPieces": {"path": "train.labels"},
    "TaggedPieces": {"path": "train.tags"},
    "TextPairs": {"path": "train.scores"},
    "Completions": {"path": "answers.csv", "subwords": 280},
    "PieceCorpus": {"path": "train.txt"},
    "HDFDataset": {"files": "train.hdf", "normalize": True, "seq_ordering": "random"},
    "Arrays": {"files": "train.hdf"},
    "Audio": {"path": "train.tsv", "symbols": 8},
    "AudioPieces": {"path": "train.tsv", "language": "de"},
    "Task12AXDataset": {"num_seqs": 9, "fixed_random_seed": 3, "chunking": "20"},
    "LmDataset": {"corpus_file": "train.txt", "orth_symbols_file": "symbols"},
}
FAMILIES = {"LabelledPieces": "bert", "TaggedPieces": "roberta", "PieceCorpus": "gpt2"}
FAMILIES["TextPairs"] = "bert"


def test_no_source_is_left_out():
    built_in = {x for x in SOURCES.names() if SOURCES.get(x, "").__module__.startswith("tfseq.")}
    assert built_in - OPTIONS.keys() == set()


@pytest.mark.parametrize("name", OPTIONS)
def test_batches_fit_the_fields_and_follow_from_their_place(lab, name):
    write_case(lab.folder, "generic")
    load_config("config.py")
    lab.write("train.jsonl", "".join(f'{{"data": {[0.5] * n}}}\n' for n in range(9)))
    lab.write("answers.csv", "".join(f"is it {n},{'yes ' * n}\n" for n in range(1, 9)))
    lab.write("symbols", "\n".join(["[END]", *" .Racdefghilmnorstuxé"]))
    write_hdf("train.hdf", *recordings(9, 0))
    start = Start()
    if name in FAMILIES:
        start = start_from(write_model(lab.folder / "model", FAMILIES[name]))
    if name.startswith("Audio"):
        write_recordings(lab.folder / "train.tsv", 9)
        write_whisper(lab.folder / "model")
        start = start_from(lab.folder / "model")
    if name == "ParallelPieces":
        write_t5(lab.folder / "model", is_flan=False)
        start = start_from(lab.folder / "model")

    def opened(cache):
        source, cache = make_source({"class": name, **OPTIONS[name]}, "train"), Cache(cache)
        preprocessor = source.fit(cache, start)
        batching = Batching("train", True, 4)
        data = source.open(preprocessor, batching, cache)
        again = source.open(stored(preprocessor), batching, cache)
        assert again.digest == data.digest
        return source, preprocessor.vocabularies, data

    (source, vocabularies, data), (*_, again) = opened("one"), opened("another")
    assert data.digest == again.digest
    steps = [0, 0]
    for epoch, index in reversed(list(np.ndindex(2, data.num_batches))):
        batch = data.batch(epoch, index)
        np.testing.assert_equal(batch, again.batch(epoch, index))
        assert batch.values.keys() == batch.lengths.keys() == source.fields().keys()
        assert batch.reset.keys() == source.cuts().keys()
        steps[epoch] += batch.lengths["data"].sum()
        for key, field in source.fields().items():
            x, lengths = batch.values[key], batch.lengths[key]
            assert (x.dtype, x.ndim) == (field.dtype, len(field.batch_shape))
            assert lengths.max() <= (x.shape[1] if field.time else 1)
            if field.is_ids:
                x = x[x != NO_TARGET]
                assert 0 <= x.min() <= x.max() < (field.classes or len(vocabularies[key]))
    assert steps[0] == steps[1] > 0
