"""Every source holds out a share when dev has no data, and keeps it apart from training."""

import dataclasses
import json
import random
import string

import numpy as np
import pytest
from lab import ROOT
from small_models import start_from, write_model

from tfseq import ExampleSource, Field, load_config
from tfseq.core.errors import ConfigError, DataError
from tfseq.core.registry import own_classes
from tfseq.core.seeds import permute
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.data.fingerprints import fingerprint_texts
from tfseq.sources.base import SOURCES, Start
from tfseq.sources.data_dicts import make_source, resolve_source


def sentences(count):
    """Each has common words, and one that no other sentence has."""
    rng = random.Random(0)
    words = "there where which other about".split()
    rare = ("".join(rng.choices(string.ascii_lowercase, k=8)) for _ in range(count))
    return [" ".join([*rng.choices(words, k=rng.randint(4, 6)), word]) for word in rare]


TEXTS = sentences(60)
ROWS = [*TEXTS, *(text.upper() for text in TEXTS), *(text.replace(" ", "  ") for text in TEXTS)]
KEYS = {"data": {"dtype": "int32", "time": "data"}, "classes": {"dtype": "int32"}}
FILES = {
    "labels": lambda n, text: f"__label__{n % 7 % 2} {text}",
    "pairs": lambda n, text: f"{text}\t{'ab'[n % 7 % 2]} {text}",
    "tags": lambda n, text: "".join(f"{word}\t{'XY'[n % 7 % 2]}\n" for word in text.split()),
    "txt": lambda n, text: text,
    "jsonl": lambda n, text: json.dumps({"data": text, "classes": n % 7 % 2}),
}
OPTIONS = {
    "LabelledText": {"path": "train.labels", "lowercase": True},
    "LabelledPieces": {"path": "train.labels"},
    "TaggedText": {"path": "train.tags", "lowercase": True},
    "TaggedPieces": {"path": "train.tags"},
    "MaskedText": {"path": "train.txt", "lowercase": True},
    "ParallelText": {"path": "train.pairs", "lowercase": True},
    "WordCorpus": {"path": "train.txt", "seq_len": 5},
    "Records": {"path": "train.jsonl", "keys": KEYS},
    "LmDataset": {"corpus_file": "train.txt", "orth_symbols_file": "symbols", "held_out": 0.1},
}


def sources(train, dev=None):
    """Makes the sources of a config, as an experiment does."""
    datasets = {"train": train, "dev": dev} if dev else {"train": train}
    datasets = {key: resolve_source(options, key) for key, options in datasets.items()}
    completed = SOURCES.get(train["class"], "").complete(datasets)
    return {key: make_source(options, key) for key, options in completed.items()}


def opened(made, start=None, **settings):
    """Returns the preprocessor, the training data and dev."""
    cache = Cache("cache")
    preprocessor = made["train"].fit(cache, start or Start())
    batchings = (Batching(key, key == "train", 4, **settings) for key in ("train", "dev"))
    return preprocessor, *(made[x.key].open(preprocessor, x, cache) for x in batchings)


def fingerprints(texts):
    return fingerprint_texts([text.encode() for text in texts]).fingerprints


def write_lines(lab, name, lines):
    lab.write(name, "".join(f"{line}\n" for line in lines))


@pytest.fixture
def corpus(lab):
    for suffix, form in FILES.items():
        write_lines(lab, f"train.{suffix}", (form(n, text) for n, text in enumerate(ROWS)))
    write_lines(lab, "symbols", ["[END]", " ", *string.ascii_letters])
    return lab


@pytest.mark.parametrize("name", OPTIONS)
def test_copies_stay_on_one_side(corpus, name):
    start = None
    if name.endswith("Pieces"):
        start = start_from(write_model(corpus.folder / "model", "bert"))
    made = sources(
        {"class": name, **OPTIONS[name]}, {"class": name} if name != "LmDataset" else None
    )
    preprocessor, train, dev = opened(made, start)
    trained, held = train.fingerprints(), dev.fingerprints()
    assert (len(trained), len(held)) == (162, 18) and not set(trained) & set(held)
    assert sorted([*trained, *held]) == sorted(fingerprints(ROWS))  # Whatever the format is.
    if name not in ("WordCorpus", "LmDataset"):
        assert [sum(len(batch.values["data"]) for batch in x) for x in (train, dev)] == [162, 18]

    if not start and name != "LmDataset":
        is_known = [
            text.split()[-1].encode() in preprocessor.vocabularies["data"].symbols for text in TEXTS
        ]
        assert is_known == np.isin(fingerprints(TEXTS), trained).tolist()

    whole = made["train"].with_held_out(made["dev"])
    refitted = whole.open(preprocessor, Batching("train", True, 4), Cache("cache"))
    assert len(refitted.fingerprints()) == 180

    _, same, rest = opened(made, start, trained_on=held[:1])
    assert same.digest == train.digest and rest.digest != dev.digest
    assert set(rest.fingerprints()) == set(held) - {held[0]}
    with pytest.raises(DataError, match="trained on"):
        opened(made, start, trained_on=np.sort(held))


@pytest.mark.parametrize("layout", ["padded", "stream"])
def test_a_word_model_is_scored_on_the_held_out_sentences_alone(lab, layout):
    write_lines(lab, "train.txt", [*TEXTS[:57], TEXTS[0], *TEXTS[57:59]])
    train = {"class": "WordCorpus", "path": "train.txt", "seq_len": 5, "layout": layout}
    _, *datasets = opened(sources(train))
    words = dict(zip(fingerprints(TEXTS), (len(text.split()) for text in TEXTS), strict=True))
    for dataset in datasets:
        targets = sum(batch.lengths["classes"].sum() for batch in dataset)
        assert targets == sum(words[x] + 1 for x in dataset.fingerprints())
    if layout == "stream":  # The last tenth, without the copy.
        np.testing.assert_array_equal(datasets[1].fingerprints(), fingerprints(TEXTS[54:59]))


def test_a_pair_is_a_copy_of_itself_in_the_other_order(lab):
    pairs = list(zip(TEXTS[:30], TEXTS[30:], strict=True))
    rows = [f"{a},{b},{n % 2}" for n, pair in enumerate(pairs) for a, b in (pair, pair[::-1])]
    write_lines(lab, "train.csv", ["text,other,label", *rows])
    _, train, dev = opened(
        sources({"class": "LabelledText", "path": "train.csv", "pair_column": 1})
    )
    assert (len(set(train.fingerprints())), len(set(dev.fingerprints()))) == (27, 3)


@pytest.mark.parametrize("labels", ["single", "multiple"])
def test_rare_classes_stay_in_training(lab, labels):
    rows = [f"{text},{f'c{n}' if n < 20 else 'common'}" for n, text in enumerate(TEXTS)]
    write_lines(lab, "train.csv", ["text,label", *rows])
    train = {"class": "LabelledText", "path": "train.csv", "labels": labels, "held_out": 0.5}
    _, train, dev = opened(sources(train))
    assert min(train.label_counts.values()) == 1 and dev.label_counts["common"] == 30


def test_ngrams_come_from_the_training_side(corpus):
    train = {"class": "LabelledText", "path": "train.labels", "ngrams": {"words": [1]}}
    preprocessor, trained, _ = opened(sources(train))
    kept = np.isin(fingerprints(ROWS), trained.fingerprints())
    write_lines(corpus, "kept", (FILES["labels"](n, ROWS[n]) for n in np.flatnonzero(kept)))
    alone = sources({**train, "path": "kept", "held_out": 0})["train"]
    assert (
        alone.fit(Cache("cache"), Start()).vocabularies["ngrams"].digest()
        == preprocessor.vocabularies["ngrams"].digest()
    )


def test_the_default_share_is_bounded(lab):
    write_lines(lab, "train.txt", (f"a {n % 400} b {n // 400}" for n in range(120_000)))
    _, _, dev = opened(sources({"class": "WordCorpus", "path": "train.txt", "seq_len": 5}))
    assert len(dev.fingerprints()) == 10_000


def test_a_split_by_row_ignores_the_content(corpus):
    _, _, dev = opened(
        sources({"class": "LabelledText", "path": "train.labels", "split_by": "row"})
    )
    rows = np.sort(permute(np.arange(18), 180, 0))
    np.testing.assert_array_equal(dev.fingerprints(), fingerprints(ROWS)[rows])
    assert dev.digest.endswith(":validation:0.1:0")


def test_nothing_is_held_out_unless_it_is_wanted(corpus):
    tags = {"class": "TaggedText", "path": "train.tags"}
    assert list(sources({**tags, "held_out": 0}, {"class": "TaggedText"})) == ["train"]
    assert sources(tags, tags)["train"].subset is None
    assert list(sources({"class": "LmDataset", **OPTIONS["LmDataset"], "held_out": None})) == [
        "train"
    ]
    with pytest.raises(ConfigError, match="dev.path: is missing, but dev.label_column is set"):
        sources(tags, {"class": "TaggedText", "label_column": 1})
    with pytest.raises(ConfigError, match="dev.held_out: says how train is split"):
        sources(tags, {**tags, "held_out": 0.3})


def test_a_split_by_hand_is_cut_at_one_place(corpus):
    tags = {"class": "TaggedText", "path": "train.tags"}
    train = {**tags, "subset": "training", "held_out": 0.2, "split_seed": 3}
    _, train, dev = opened(sources(train, {**tags, "subset": "validation"}))
    assert dev.examples == 36 and not set(train.fingerprints()) & set(dev.fingerprints())


@dataclasses.dataclass
class Points(ExampleSource):
    count: int
    split: str = "a name of the user's own"

    def fields(self):
        return {"data": Field("float32"), "noise": Field("float32")}

    def examples(self):
        return ({"data": n // 2, "noise": n} for n in range(self.count))


def test_a_users_source_holds_out_without_code(lab):
    with own_classes({"data class points": Points}):
        made = sources({"class": "Points", "count": 40, "held_out": 0.2}, {"class": "Points"})
    _, *datasets = opened(made)
    train, dev = (np.concatenate([batch.values["data"] for batch in x]) for x in datasets)
    assert len(dev) == 8 and sorted([*set(train), *set(dev)]) == list(range(20))


def test_held_out_bytes_omit_what_training_has_seen(lab):
    lines = sentences(600)
    train = {"class": "ByteCorpus", "path": "train.txt", "seq_len": 50}
    write_lines(lab, "train.txt", lines)
    _, _, dev = opened(sources(train))
    size = (lab.folder / "train.txt").stat().st_size
    assert sum(batch.lengths["classes"].sum() for batch in dev) == size // 20 - 1
    with pytest.raises(DataError, match="trained on"):
        opened(sources(train), trained_on=np.sort(fingerprints(lines)))

    write_lines(lab, "train.txt", [*lines[:550], *lines[:15], *lines[565:]])
    _, trained, dev = opened(sources(train))
    assert 10 <= len(dev.fingerprints()) <= 15
    assert not set(dev.fingerprints()) & set(trained.fingerprints())

    write_lines(lab, "train.txt", lines[:100] * 3)
    with pytest.raises(DataError, match="copies of lines of the training part.*dev.allow"):
        opened(sources(train))
    assert opened(sources({**train, "allow": "copies"}))[2].num_batches

    write_lines(lab, "train.txt", lines[:1] * 300)  # A trial of the commands.
    assert opened(sources(train))[2].num_batches


CONFIGS = [x for x in sorted(ROOT.glob("configs/*.py")) if x.stem not in ("translate_toy", "ctc")]


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
def test_a_shipped_config_needs_no_dev_file(lab, path):
    config = load_config(path, {"train.path": "text.txt"})
    dev = sources(config.train, config.dev)["dev"]
    assert (dev.path, dev.subset) == (str(lab.folder / "text.txt"), "validation")


def spans(shift):
    return [json.dumps({"text": text, "label": [[0, 5 - shift, "X"]]}) for text in TEXTS]


def conllu(untagged):
    tags = ["_"] * untagged + ["NOUN", "VERB"] * ((len(TEXTS) - untagged) // 2)
    return [
        f"1\t{text[-8:]}\t_\t{tag}" + "\t_" * 6 + "\n"
        for text, tag in zip(TEXTS, tags, strict=True)
    ]


def table(odd_label):
    labels = ["a", "b"] * 15 + [odd_label] + ["a", "b"] * 14
    return ["text,label", *map(",".join, zip(TEXTS, labels, strict=False))]


@pytest.mark.parametrize(
    "name, suffix, good, bad, check",
    [
        ("LabelledText", "csv", table("a & b"), table("a|b"), "several_labels"),
        ("LabelledText", "csv", table("c"), table("NaN"), "blank_tags"),
        ("TaggedText", "conllu", conllu(4), conllu(40), "blank_tags"),
        ("TaggedText", "jsonl", spans(0), spans(1), "span_borders"),
        ("MaskedText", "txt", TEXTS, [f"{text} {text}" for text in TEXTS], "too_long"),
    ],
)
def test_data_that_would_teach_the_wrong_thing_is_refused(lab, name, suffix, good, bad, check):
    def examples(lines, **options):
        write_lines(lab, f"train.{suffix}", lines)
        train = {"class": name, "path": f"train.{suffix}", **options}
        source, cache = make_source(train, "train"), Cache("cache")
        batching = Batching("train", True, 4, max_length=10)
        return source.open(source.fit(cache, Start()), batching, cache).examples

    assert examples(good)
    with pytest.raises(DataError, match=f"train.allow to '{check}'"):
        examples(bad)
    assert examples(bad, allow=check) and examples(bad, strict=False)


def test_a_symbol_file_that_a_glob_names_must_be_the_models(lab):
    lab.write("train.txt", "ab\nba\naab\n")
    lab.write("symbols", "a\nb\n[END]\n[UNKNOWN]\n")
    lab.write("others", "b\na\n[END]\n[UNKNOWN]\n")
    train = {"class": "LmDataset", "corpus_file": "train.txt", "orth_symbols_file": "symbols"}
    opened(sources(train, train | {"orth_symbols_file": "symbol?"}))
    with pytest.raises(DataError, match="has other symbols than the model"):
        opened(sources(train, train | {"orth_symbols_file": "other?"}))


def test_a_file_that_a_users_source_misses_late_is_not_blamed_on_the_cache(lab):
    class Shards(ExampleSource):
        task = "classifier"

        def fields(self):
            return {key: Field(**options) for key, options in KEYS.items()}

        def examples(self):
            for number in range(200):
                yield {"data": f"text {number}", "classes": str(number % 2)}
            yield json.loads((lab.folder / "second.json").read_text())

    with pytest.raises(DataError, match="Shards.examples.*second.json"):
        Shards.from_arguments({}).fit(Cache("cache"), Start())
