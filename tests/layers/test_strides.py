"""Strided convolutions, pooling over time and SpecAugment."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Field
from tfseq.layers.noise import Noise
from tfseq.layers.spec_augment import SpecAugment
from tfseq.network.graph import check_network
from tfseq.network.lengths import tightest_limit
from tfseq.network.model import Network

FIELDS = {"data": Field("float32", "data", (2,)), "classes": Field("int32", "classes", classes=2)}
LENGTHS = [9, 8, 4, 1, 0]


def network_of(**layers):
    entries = layers | {"output": {"class": "softmax", "from": list(layers)[-1], "loss": "ctc"}}
    return Network(check_network(entries, FIELDS), FIELDS)


def windows_of(row, size, strides, dilation, padding):
    """Yields the (index in the window, step) pairs that are real, for each output step."""
    extent = (size - 1) * dilation
    shift = extent // 2 if padding == "same" else 0
    for start in range(0, len(row) - (padding == "valid") * extent, strides):
        places = enumerate(range(start - shift, start - shift + extent + 1, dilation))
        yield [(k, row[t]) for k, t in places if 0 <= t < len(row)]


@pytest.mark.parametrize("kind", ["conv", "max", "avg"])
def test_each_row_gets_its_own_windows_whatever_the_padding_holds(kind):
    x = np.random.default_rng(0).normal(-1, 1, (len(LENGTHS), 11, 2)).astype("f")
    x[np.arange(11) >= np.array(LENGTHS)[:, None]] = np.nan
    shapes = [(3, 2, 1), (4, 3, 1), (2, 1, 3), (1, 2, 1), (12, 5, 1)]
    for (size, strides, dilation), padding in itertools.product(shapes, ["same", "valid"]):
        entry = {"class": "pool", "mode": kind, "pool_size": [size]}
        if kind == "conv":
            entry = {"class": "conv", "n_out": 3, "filter_size": size}
        network = network_of(
            y=entry | dict(strides=strides, dilation_rate=dilation, padding=padding)
        )
        forward = network.run(Batch({"data": x}, {"data": np.int32(LENGTHS)}), {})
        found = forward.whole.values["y"].numpy()
        mask = forward.masks[network.fields["y"].time].numpy()
        assert mask.shape == found.shape[:2]
        for row, length in enumerate(LENGTHS):
            expected = []
            for window in windows_of(x[row, :length], size, strides, dilation, padding):
                if kind == "conv":
                    filters = network.layers["y"].W.numpy()
                    expected.append(sum((step @ filters[k] for k, step in window), np.zeros(3)))
                else:
                    steps = [step for _, step in window] or [np.zeros(2)]
                    expected.append(np.max(steps, 0) if kind == "max" else np.mean(steps, 0))
            np.testing.assert_allclose(found[row, mask[row]].ravel(), np.ravel(expected), atol=1e-5)


def test_only_equal_strides_share_a_time_axis():
    halved = {"class": "conv", "n_out": 2, "filter_size": 3, "strides": 2}
    pooled = {"class": "pool", "mode": "avg", "pool_size": 2, "padding": "same"}
    network_of(a=halved, b=pooled, both={"class": "copy", "from": ["a", "b"]})
    with pytest.raises(ConfigError, match="different time axes"):
        network_of(a=halved, both={"class": "copy", "from": ["a", "data"]})


def test_a_limit_after_a_stride_counts_in_steps_of_the_data():
    pooled = {"class": "pool", "mode": "max", "pool_size": 4, "strides": 3}
    network = network_of(a=pooled, b={"class": "learned_positions", "from": "a", "max_length": 5})
    _, limit = tightest_limit(network, "data", stepwise=False)
    steps = network.steps_along(network.fields["b"].time, np.array([limit.steps, limit.steps + 1]))
    assert steps.numpy().tolist() == [5, 6]


def test_spec_augment_depends_on_neither_padding_nor_replicas():
    layer = SpecAugment(time_share=0.2)
    lengths = np.array([50, 31, 40, 12])
    x = np.random.default_rng(0).normal(size=(4, 50, 20)).astype("f")
    mask = np.arange(50) < lengths[:, None]

    def augmented(x, mask, step=3, first_row=0):
        noise = Noise(1, tf.constant(step, tf.int64), first_row)
        return layer(x, mask=mask, training=True, noise=noise).numpy()

    whole = augmented(x, mask)
    for row, length in enumerate(lengths):
        real = x[row, :length]
        alone = augmented(real[None], mask[row : row + 1, :length], first_row=row)[0]
        np.testing.assert_allclose(whole[row, :length], alone, atol=1e-6)
        is_hidden = alone != real
        assert 0 < is_hidden.all(axis=1).mean() < 1 and is_hidden.all(axis=0).mean() <= 0.4
        np.testing.assert_allclose(alone[is_hidden], real.mean(), atol=1e-6)
    assert not np.array_equal(whole, augmented(x, mask, step=4))
    np.testing.assert_array_equal(layer(x, mask=mask), x)
