"""Requests that are long, uneven or empty."""

import numpy as np
import pytest
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.layers import CRF, SequenceConvPool
from tfseq.serving.groups import GROUP_STEPS, in_groups
from tfseq.serving.limits import limited_bytes, limited_tokens


def test_a_long_row_is_not_padded_to_and_every_row_keeps_its_place():
    def run(batch):
        ids, lengths = batch.values["ids"], batch.lengths["ids"]
        return {"twice": 2 * ids, "cost": tf.size(ids) + 0 * lengths, "length": lengths}

    def run_rows(values, lengths):
        rows = tf.RaggedTensor.from_row_lengths(values, lengths)
        return in_groups(run, {"ids": rows}, lengths, GROUP_STEPS)

    grouped = traced(run_rows, *[tf.TensorSpec([None], tf.int32)] * 2)
    for lengths in ([3, 40_000, 0, 2, 9000, 3], [0], []):
        rows = tf.RaggedTensor.from_row_lengths(tf.range(sum(lengths)), np.int32(lengths))
        found = grouped(rows.values, np.int32(lengths))
        padded = rows.to_tensor(shape=[len(lengths), max([1, *lengths])])
        np.testing.assert_equal(found["twice"].numpy(), 2 * padded.numpy())
        assert found["length"].numpy().tolist() == lengths and all(found["cost"] <= 40_000)


def test_the_limits_hold_inside_a_graph():
    check = traced(
        lambda text: limited_tokens(tf.strings.split(limited_bytes(text, 300_000))).values,
        tf.TensorSpec([None], tf.string),
    )
    assert len(check(["a " * 100_000])) == 100_000
    for text, limit in (("a " * 100_001, "100,000 tokens"), ("a" * 300_001, "300,000 bytes")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=limit):
            check(["short", text])


@pytest.mark.parametrize("mode", ["max", "min", "mean", "sum"])
def test_pooling_block_by_block_equals_one_pass(monkeypatch, mode):
    monkeypatch.setattr(f"{SequenceConvPool.__module__}._STEPS_PER_BLOCK", 4)
    layer, x = (
        SequenceConvPool(5, 4, pool_type=mode),
        tf.random.stateless_normal([4, 13, 3], [1, 2]),
    )
    mask = tf.sequence_mask([13, 0, 4, 9])
    whole, blocks = (layer(x, mask=mask, training=training) for training in (True, False))
    np.testing.assert_allclose(blocks, whole, atol=1e-5)


def test_the_best_path_row_by_row_equals_that_of_the_batch(monkeypatch):
    crf, x = CRF(7), tf.random.stateless_normal([3, 6, 4], [1, 2])
    logits, mask = crf(x, logits=True), tf.sequence_mask([6, 1, 4])
    crf.transitions.assign(tf.random.stateless_normal([7, 7], [3, 4]))
    expected = crf.best_path(logits, mask)
    monkeypatch.setattr("tfseq.layers.crf._MAX_LABELS_FOR_BATCHED_VITERBI", 2)
    np.testing.assert_equal(crf.best_path(logits, mask).numpy(), expected.numpy())
