"""What arrays get by default: their order, their scales, and a held-out share."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from tfseq.config.loader import load_config
from tfseq.core.errors import DataError
from tfseq.core.structs import Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.data.fingerprints import fingerprint_arrays
from tfseq.data.ordered import Corpus, Ordered, Plan
from tfseq.formats import arrays
from tfseq.sources.array_corpus import ArrayCorpus
from tfseq.sources.base import SOURCES, Start
from tfseq.sources.data_dicts import make_source
from tfseq.vocab.numbers import FeatureScale

COUNT = 60
NUMBERS = list(range(COUNT))
# Each of the two steps of sequence n holds n.
DATA = np.arange(COUNT, dtype="f").repeat(2).reshape(COUNT, 2, 1)
SORTED = np.arange(COUNT) // 15
MIXED = np.random.default_rng(0).permutation(SORTED)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hdf(sizes=(), **targets):
    """Each target has one step per sequence."""
    with h5py.File("all.hdf", "w") as file:
        file["inputs"] = DATA.reshape(-1, 1)
        file["seqLengths"] = [[2] + [1] * len(targets)] * COUNT
        for key, values in targets.items():
            file[f"targets/data/{key}"] = values
        file.create_group("targets/size").attrs.update(sizes)


def opened(train, loaded=None, **batching):
    """Returns the vocabularies and the data sets of a config that has only `train`."""
    train = {"class": "Arrays", "files": "all.npz", **train}
    options = SOURCES.get(train["class"], "").complete({"train": train})
    sources = {key: make_source(options[key], key) for key in options}
    cache = Cache("cache")
    preprocessor = sources["train"].fit(cache, Start(loaded or {}))
    datasets = {
        key: source.open(preprocessor, Batching(key, key == "train", 8, **batching), cache)
        for key, source in sources.items()
    }
    return preprocessor.vocabularies, datasets


def column(dataset, key="data", epoch=0):
    """Returns the first number of each row of an epoch."""
    batches = (dataset.batch(epoch, n).values[key] for n in range(dataset.batches_in(epoch)))
    return [row.flat[0] for batch in batches for row in batch]


def order(train, epoch=0, **others):
    return column(opened(train, **others)[1]["train"], epoch=epoch)


def test_arrays_are_shuffled_by_epoch_and_seed():
    np.savez("all.npz", data=DATA, classes=SORTED)
    whole = {"held_out": 0}
    orders = [NUMBERS, order(whole), order(whole, epoch=1), order(whole, seed=5)]
    assert all(sorted(x) == NUMBERS for x in orders)
    assert len(set(map(tuple, orders))) == 4
    assert order(whole) == orders[1]


def test_a_named_order_and_that_of_an_older_run_are_kept():
    np.savez("all.npz", data=DATA, classes=SORTED)
    assert order({"held_out": 0, "seq_ordering": "default"}) == NUMBERS
    assert order({"held_out": 0}, order="sorted") == NUMBERS


def test_the_chunks_of_one_long_sequence_are_shuffled():
    np.savez("all.npz", data=DATA.reshape(1, -1, 1))
    chunks = order({"held_out": 0, "chunking": "2"})
    assert chunks != sorted(chunks) == NUMBERS


@pytest.mark.parametrize(
    "targets, options, keeps_order",
    [
        ({"classes": MIXED}, {}, True),
        ({"classes": MIXED, "speaker": SORTED}, {}, True),
        ({"level": MIXED * 0.5}, {}, True),
        ({"classes": SORTED}, {"seq_ordering": "default"}, True),
        ({"classes": SORTED}, {}, False),
        ({"level": SORTED * 0.5}, {}, False),
        ({"classes": MIXED}, {"labels": list("abcd")}, False),
        ({"classes": MIXED}, {"files": "all.npz"}, False),
    ],
)
def test_returnns_class_trains_on_all_in_any_harmless_order(targets, options, keeps_order):
    write_hdf(**targets)
    np.savez("all.npz", data=DATA, **targets)
    numbers = order({"class": "HDFDataset", "files": "all.hdf", **options})
    assert sorted(numbers) == NUMBERS
    assert (numbers == NUMBERS) == keeps_order


@pytest.mark.parametrize("name", ["Arrays", "HDFDataset"])
def test_a_share_is_held_out_with_its_copies_and_scored_whole(name):
    np.savez("all.npz", data=np.tile(DATA, (2, 1, 1)), classes=np.tile(MIXED, 2))
    options = {"class": name, "held_out": 0.2, "partition_epoch": 2, "chunking": "1"}
    datasets = opened(options)[1]
    dev = column(datasets["dev"])
    train = column(datasets["train"]) + column(datasets["train"], epoch=1)
    assert len(dev) == 24
    assert set(train) == set(NUMBERS) - set(dev)
    expected = fingerprint_arrays(DATA[int(n)] for n in dev)
    assert sorted(datasets["dev"].fingerprints()) == sorted(expected)
    assert set(column(opened({**options, "split_seed": 1})[1]["dev"])) != set(dev)

    trained_on = fingerprint_arrays([DATA[int(dev[0])]])
    assert set(column(opened(options, trained_on=trained_on)[1]["dev"])) == set(dev) - {dev[0]}


def test_a_class_with_one_sequence_is_trained_on():
    np.savez("all.npz", data=DATA, classes=np.minimum(NUMBERS, 40))
    assert set(column(opened({"held_out": 0.2})[1]["dev"], "classes")) == {40}


def test_a_single_sequence_cannot_be_split():
    np.savez("all.npz", data=DATA[:1])
    with pytest.raises(DataError, match="dev data of its own, or set train.held_out to 0"):
        opened({})


def test_every_float_key_is_scaled_by_the_training_part():
    level = np.stack([1000 + 3 * DATA[:, 0, 0], np.full(COUNT, 7)], 1)
    np.savez("all.npz", data=DATA, level=level, weight=DATA[:, 0, 0] / 1e6, classes=MIXED)
    trained = np.array(order({}), int)
    assert len(trained) == 54
    scales, datasets = opened({"normalize": True})
    assert scales.keys() == {"data", "level", "weight"}
    np.testing.assert_allclose(scales["level"].mean, [1000 + 3 * trained.mean(), 7])
    np.testing.assert_allclose(scales["level"].spread, [3 * trained.std(), 1], 1e-6)
    for key in scales:
        values = column(datasets["train"], key)
        np.testing.assert_allclose([np.mean(values), np.std(values)], [0, 1], atol=1e-5)


def test_older_runs_and_loaded_weights_keep_their_scales():
    np.savez("all.npz", data=DATA, level=1000 + DATA[:, 0])
    older = {"data": FeatureScale([5.0], [2.0])}  # Its targets were not scaled.
    assert opened({"normalize": True}, loaded=older)[0] == older
    loaded = {key: FeatureScale([5.0], [2.0], [9.0]) for key in ("data", "level")}
    assert opened({}, loaded=loaded)[0] == loaded
    assert opened({"normalize": False}, loaded=loaded)[0] == {}


def test_the_placeholders_and_texts_of_returnns_writer_are_passed_over():
    texts = np.array(["a transcript"] * COUNT, h5py.string_dtype())
    write_hdf({"classes": (1, 1), "annotation": (1, 1)}, annotation=texts, classes=MIXED)
    with h5py.File("all.hdf", "a") as file:
        file["targets/labels/classes"] = [b"dummy-label"]
    train = {"class": "HDFDataset", "files": "all.hdf"}
    for labels, count in ((None, 4), (list("abcde"), 5)):
        fields = make_source({**train, "labels": labels}, "train").fields()
        assert {key: field.classes for key, field in fields.items()} == {
            "data": None,
            "classes": count,
        }
    assert column(opened(train)[1]["train"], "classes") == list(MIXED)

    write_hdf(classes=texts)
    with pytest.raises(DataError, match="give ids"):
        opened(train)


def test_sequences_are_read_in_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "_NUMBERS_PER_READ", 5)
    lengths = [0, 3, 2, 9, 0, 1, 4]
    np.savez("all.npz", data=np.arange(19), data_length=lengths)
    expected = np.split(np.arange(19), np.cumsum(lengths)[:-1])
    np.testing.assert_equal(list(arrays.ArrayFile("all.npz").sequences("data")), expected)


@pytest.mark.parametrize("count", [11, 2])
@pytest.mark.parametrize("resets", [(), ("data",)])
def test_evaluation_in_streams_drops_no_sequence(count, resets):
    ones = np.ones(count, int)
    corpus = Corpus({"data": ones}, lambda _, n: np.array([n]), str, ones)
    plan = Plan("default_every_n:4", resets=resets)
    batches = list(Ordered(lambda _: corpus, plan, Batching("dev", max_seqs=4), ""))
    rows = [
        [x.values["data"][row, 0] for x in batches if x.lengths["data"][row : row + 1].any()]
        for row in range(4)
    ]
    numbers = sum(rows, [])
    assert (numbers if resets else sorted(numbers)) == list(range(count))


def test_a_config_that_asks_for_the_default_order_gets_that_of_the_files():
    config = {"network": {}, "train": {"class": "HDFDataset", "files": "a.hdf"}}
    assert "seq_ordering" not in load_config(config).train
    assert load_config(config | {"batching": "default"}).train["seq_ordering"] == "default"


def test_each_sequence_lists_its_distinct_labels_across_blocks():
    rng = np.random.default_rng(0)
    targets = [rng.integers(250, size=length, dtype="u1") for length in rng.integers(40, size=600)]
    lengths = list(map(len, targets))
    np.savez("a.npz", data=np.ones(600), classes=np.concatenate(targets), classes_length=lengths)
    fields = {"data": Field("float32"), "classes": Field("int32", "classes", classes=250)}
    labels = ArrayCorpus([Path("a.npz")], fields, Cache()).labels()
    expected = [(n, label) for n, ids in enumerate(targets) for label in sorted(set(ids))]
    assert list(zip(labels.examples, labels.labels, strict=True)) == expected


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, -1e39])
def test_a_number_beyond_float32_is_refused(value):
    np.savez("a.npz", data=[0.5, value, 1.5])
    with pytest.raises(DataError, match="sequence 1 holds .*; give finite numbers"):
        ArrayCorpus([Path("a.npz")], {"data": Field("float32")}, Cache()).fingerprints()
