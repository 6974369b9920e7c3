"""RETURNN's orders, parts, chunks and batches, against plain loops."""

import numpy as np
import pytest

from tfseq.data.dataset import Batching
from tfseq.data.ordered import Corpus, Ordered, Plan, ordered
from tfseq.returnn.datasets.task12ax import answers

SIZES = np.random.default_rng(0).integers(1, 12, 53)


def bins_of(order, count):
    return [order[n * len(order) // count : (n + 1) * len(order) // count] for n in range(count)]


@pytest.mark.parametrize("given, count", [("1", 1), ("7", 7), ("99", 99), (".9", 5), (".99", 2)])
def test_binned_orders(given, count):
    generator, size = np.random.RandomState(3), SIZES.__getitem__
    order = generator.permutation(len(SIZES)).tolist()
    waves = (sorted(x, key=size, reverse=n % 2) for n, x in enumerate(bins_of(order, count)))
    assert ordered(f"laplace:{given}", SIZES, 3).tolist() == sum(waves, [])
    bins = bins_of(sorted(order, key=size), count)
    expected = sum((bins[n] for n in generator.permutation(count)), [])
    assert ordered(f"sort_bin_shuffle:{given}", SIZES, 3).tolist() == expected


def dataset(plan, **batching):
    """Step t of sequence n holds 100 n + t."""
    corpus = Corpus({"data": SIZES}, lambda _, n: 100 * n + np.arange(SIZES[n]), str, SIZES)
    return Ordered(lambda _: corpus, plan, Batching("train", True, **batching), "")


def batches(data, epoch):
    found = (data.batch(epoch, n) for n in range(data.batches_in(epoch)))
    pairs = (zip(x.values["data"], x.lengths["data"], strict=True) for x in found)
    return [[row[:size].tolist() for row, size in own] for own in pairs]


def test_parts_make_up_a_pass_and_batches_are_filled_greedily():
    data = dataset(Plan("random", parts=3), max_seqs=4, max_steps=25, max_length=10)
    for number in (0, 1):
        epochs = [batches(data, 3 * number + part) for part in range(3)]
        order = np.random.RandomState(number + 1).permutation(53)
        for found, part in zip(epochs, np.split(order, [18, 36]), strict=True):
            assert [row[0] // 100 for row in sum(found, [])] == [n for n in part if SIZES[n] <= 10]
            for batch, after in zip(found, found[1:], strict=False):
                fuller = [*batch, after[0]]
                assert len(batch) <= 4 and len(batch) * max(map(len, batch)) <= 25
                assert len(fuller) > 4 or len(fuller) * max(map(len, fuller)) > 25


def test_chunks_overlap_by_their_step():
    rows = sum(batches(dataset(Plan("default", chunking=(4, 3)), max_seqs=5), 0), [])
    whole = (list(range(100 * n, 100 * n + size)) for n, size in enumerate(SIZES))
    assert rows == [x[first : first + 4] for x in whole for first in range(0, len(x), 3)]


def test_streams_keep_their_rows_and_reset_once():
    data = dataset(Plan("default_every_n:5", resets=["data"]), max_seqs=5, max_length=10)
    assert (data.rows, data.num_batches) == (5, 10)
    for index, batch in enumerate(batches(data, 0)):
        numbers = range(index, 50, 10)
        assert [row[:1] for row in batch] == [[100 * n] * int(SIZES[n] <= 10) for n in numbers]
        assert data.batch(0, index).reset["data"].any() == (index == 0)


def test_the_answers_of_12ax():
    assert "".join(map(str, answers("AX1A3XXBY2BCYAYB1AZX"))) == "00000100000010000001"
