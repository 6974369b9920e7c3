"""Data that reads without an error, but would teach the wrong thing, and data that is fine."""

import random
from unittest import mock

import numpy as np
import pytest
from lab import TEXT
from tables import read, table

from tfseq.core.errors import DataError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.sources.base import Start
from tfseq.sources.parallel import ParallelText

TEXTS = [f"a text about thing {n}" for n in range(40)]


def labelled(labels, *more, header=("text", "label")):
    columns = ([x[n % len(x)] for n in range(40)] for x in (labels, *more))
    return [header, *zip(TEXTS, *columns, strict=True)]


CLEAN = labelled(["red", "green", "blue"])


@pytest.mark.parametrize(
    "rows, check, message",
    [
        (labelled([n / 7 for n in range(20)]), "numeric_labels", "data:3: .*labels to 'number'"),
        (labelled(["a", "b", "a|b", "b|c", "c"]), "several_labels", "data:4: 40%.*'multiple'"),
        (labelled(["['a']", "['a', 'b']", "['b']"]), "several_labels", "several labels"),
        (labelled([f"x{n}" for n in range(37)]), "distinct_labels", "label of its own"),
        ([*CLEAN, ("Sum", 40)], "lone_row", "data:42: .'Sum', '40'. is unlike"),
        ([CLEAN[0], ("string", "[enum]"), *CLEAN[1:]], "lone_row", "data:2: "),
        ([("satz", "farbe"), *CLEAN[1:]], "lone_row", "data:1: .*set `header`"),
        (labelled("ab", "xxy", header=("text", "intent", "mood")), "columns", "'mood' could be"),
        (labelled("ab", ["Hi"], header=("story", "label", "title")), "columns", "'story' could"),
        ([("What did you think of it?", "rating"), *CLEAN[1:]], "lone_row", "data:1: "),
        ([*labelled([0, 1]), ("Total", 20)], "lone_row", "data:42: "),
        (labelled(["a|b", "b|c", "a|c"]), "several_labels", "100%"),
        (labelled("ab", "xxy", header=("Tweet", "Target", "Stance")), "columns", "'Stance' could"),
    ],
    ids=range(13),
)
def test_a_refusal_names_the_place_and_its_override(lab, rows, check, message):
    path = lab.write("data", table(rows))
    with pytest.raises(DataError, match=f"{message}.*train.allow to '{check}'"):
        read(path)
    assert len(read(path, allow=check)) >= 40


@pytest.mark.parametrize(
    "rows",
    [
        labelled([0.5, 1, 1.5, 2, 2.5]),
        labelled(["Paris, France", "Lyon, France", "Rome, Italy"]),
        labelled(["very good", "good", "bad", "very bad"]),
        labelled(["Arts, Crafts & Sewing", "Books", "Sci/Tech"]),
        [*CLEAN[:9], ("thanks", "pink"), *CLEAN[9:]],
        labelled(["Yes", "No", "Yes, partly", "No, partly"]),
        labelled(
            "ab", "01", ["train", "test", "test"], header=("text", "topic", "topic_no", "split")
        ),
        labelled("ab", "xxy", header=("text", "label", "mood")),
    ],
    ids=range(8),
)
def test_clean_data_raises_no_alarm(lab, rows):
    with mock.patch("tfseq.formats.checks.log") as log:
        assert len(read(lab.write("data", table(rows)))) == len(rows) - 1
    assert not log.warning.called


@pytest.mark.parametrize(
    "folders, message",
    [("train/a train/b test/a", "are no classes"), ("a b unlabeled", "'unlabeled'")],
)
def test_folders_that_are_no_classes(lab, folders, message):
    for folder in folders.split():
        lab.write(f"data/{folder}/1.txt", "some text")
    with pytest.raises(DataError, match=message):
        read(lab.folder / "data")


def test_dev_data_that_training_says_nothing_about(lab):
    train = lab.write("train", table(CLEAN))
    with pytest.raises(DataError, match="100% of its labels .*'RED'.*dev.allow"):
        read(lab.write("dev", table(labelled(["RED", "BLUE"]))), train)
    with pytest.raises(DataError, match="100% of its words .*'unknown_words'"):
        read(lab.write("dev", "red\tein ganz anderer Satz\nblue\tund noch einer\n" * 20), train)


@pytest.mark.parametrize("seed", range(3))
def test_a_missing_line_shows_in_the_lengths(lab, seed):
    rng = random.Random(seed)
    sizes = [rng.randint(3, 30) for _ in range(1500)]
    sources, targets = (["w " * max(1, n + rng.randint(-2, 2)) for n in sizes] for _ in range(2))

    def opened(targets):
        lab.write("a", "\n".join(sources))
        lab.write("b", "\n".join(targets))
        source = ParallelText(source="a", target="b")
        with mock.patch("tfseq.formats.checks.log") as log:
            source.open(source.fit(Cache(), Start()), Batching("train", True, 4), Cache())
        return [call.args[1] for call in log.warning.call_args_list]

    assert opened(targets) == opened(rng.sample(targets, len(targets))) == []
    with pytest.raises(DataError, match="a:641: .*neighbour's translation"):
        opened(targets[:640] + targets[641:] + ["one more"])
    with pytest.raises(DataError, match="a:641: .*no longer agree"):
        opened(targets[:640] + targets[700:] + targets[:60])


def test_a_column_of_language_codes_is_no_side(lab):
    source = ParallelText(path=str(lab.write("pairs", "".join(f"en\t{x}\n" for x in TEXTS))))
    with pytest.raises(DataError, match="nearly always 'en'; set `columns`"):
        source.open(source.fit(Cache(), Start()), Batching("train", True, 4), Cache())


def test_an_array_is_no_text(lab):
    np.save("ids.npy", np.frombuffer(TEXT[:3000], np.uint8))
    paths = dict(train__path="ids.npy", dev__path="ids.npy")
    assert "NumPy array" in lab.refusal("train", "--dry_run", **paths)
    assert lab.train("--dry_run", train__allow="binary", **paths).out
