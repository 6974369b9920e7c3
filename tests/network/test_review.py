"""Networks that would run, but not as their dicts say. They build, and a new run refuses them."""

from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Field
from tfseq.layers import Layer, Rec, register_layer
from tfseq.layers.base import LAYERS
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.network.review import layer_that_looks_ahead, review

FIELDS = dict.fromkeys(["data", "classes"], Field("int32", "data", classes=7))
EMBED = {"class": "linear", "n_out": 6}
OUTPUT = {"class": "softmax", "from": "hidden", "loss": "ce"}


class Sound(Layer):
    """Has a fixed table and Keras' dropout, and takes the mean of the real steps."""

    def build(self, input_shape):
        self.table = self.add_weight(input_shape[-1:], "ones", trainable=False)
        self.dropout = keras.layers.Dropout(0.5)

    def call(self, inputs, mask, training):
        real = tf.cast(mask, inputs.dtype)[..., None]
        mean = tf.reduce_sum(inputs * real, 1) / tf.reduce_sum(real, 1)
        return self.dropout(inputs * self.table, training=training) + mean[:, None]


class Unsaved(Layer):
    def build(self, input_shape):
        self.scales = [tf.Variable(2.0)]

    def call(self, inputs):
        return inputs * self.scales[0]


class Penalised(Layer):
    def call(self, inputs, training):
        if training:
            self.add_loss(tf.reduce_sum(inputs**2))
        return inputs + 1


class Normalised(Layer):
    def build(self, input_shape):
        self.norm = keras.layers.BatchNormalization()
        self.norm.build(input_shape)

    def call(self, inputs, training):
        return self.norm(inputs, training=training)


class Unmasked(Layer):
    def call(self, inputs):
        return inputs + tf.reduce_mean(inputs, 1, keepdims=True)


class RunningSum(Layer):
    def call(self, inputs):
        return tf.cumsum(inputs, axis=1)


def built(hidden, **others):
    """`hidden` is a layer dict, or a class of the user's."""
    LAYERS.names()  # Finds the built-in ones, so that only the user's class is forgotten again.
    with mock.patch.dict("tfseq.core.registry._everywhere"), mock.patch.dict(LAYERS._names):
        if isinstance(hidden, type):
            register_layer("mine")(hidden)
            hidden = {"class": "mine"}
        entries = {"embed": EMBED, "hidden": {"from": "embed", **hidden}, "output": OUTPUT}
        entries |= others
        return Network(check_network(entries, FIELDS), FIELDS), entries


def reviewed(hidden, supplied=(), **others):
    network, entries = built(hidden, **others)
    review(network, entries, supplied)
    return network


def test_a_forgotten_from_is_refused_at_the_end_of_the_unused_chain():
    output = {"class": "softmax", "loss": "ce"}
    with pytest.raises(ConfigError, match="^network.hidden: no loss depends .*is_output_layer"):
        reviewed({"class": "copy"}, output=output)
    kept = reviewed({"class": "copy", "is_output_layer": True}, output=output)
    assert set(kept.layers) == {"embed", "hidden", "output"}
    assert set(reviewed({"class": "copy"}, ["embed", "hidden"], output=output).layers) == {"output"}


def test_an_unused_layer_of_a_sub_network_is_refused():
    unit = {"output": {"class": "copy"}, "spare": {"class": "linear", "n_out": 2}}
    with pytest.raises(ConfigError, match="^network.hidden.unit.spare: no loss depends"):
        reviewed({"class": "rec", "unit": unit})


@pytest.mark.parametrize(
    "hidden, option, value",
    [
        ({"class": "linear", "n_out": 3, "with_bias": False}, "bias_init", 1),
        ({"class": "conv", "n_out": 3, "filter_size": 1, "with_bias": False}, "bias_init", 1),
        ({"class": "linear", "n_out": 7, "tie_to": "embed"}, "forward_weights_init", 1),
        ({"class": "gru_step", "n_out": 2, "recurrent_weights_init": 1}, "forward_weights_init", 1),
        ({"class": "copy"}, "L2", 0.1),
        ({"class": "copy"}, "trainable", False),
        ({"class": "copy"}, "updater_opts", {"learning_rate_multiplier": 0.1}),
    ],
)
def test_an_option_without_effect_is_refused(hidden, option, value):
    reviewed(hidden)
    with pytest.raises(ConfigError, match=f"^network.hidden.{option}: has no effect, since"):
        reviewed({**hidden, option: value})


def test_an_initial_output_needs_a_prev():
    step = {"class": "linear", "n_out": 3, "initial_output": 1}
    looped = {"output": {**step, "from": ["data", "prev:output"]}}
    reviewed({"class": "rec", "unit": looped, "L2": 0.1})
    with pytest.raises(ConfigError, match="unit.output.initial_output: has no effect"):
        reviewed({"class": "rec", "unit": {"output": step}})


@pytest.mark.parametrize(
    "options, expected",
    [({}, [0.5] * 4), ({"transform_bias": -2}, [0.5, 0.5, -2, -2])],
)
def test_an_rhn_follows_bias_init(options, expected):
    layer = Rec(2, "rhn", {"depth": 2, "deep_bias": True, **options}, bias_init=0.5)
    layer.build((None, None, 3))
    for bias in (layer.cell.b, *layer.cell.deep_b):
        np.testing.assert_array_equal(bias.numpy(), expected)


@pytest.mark.parametrize(
    "cls, message",
    [
        (Unsaved, "holds a tf.Variable"),
        (Penalised, "calls add_loss"),
        (Normalised, "changes its own weights"),
        (Unmasked, "gives other outputs once its input is padded"),
    ],
)
def test_an_unsound_layer_of_the_users_is_refused(cls, message):
    with pytest.raises(ConfigError, match=f"^network.hidden: {message}"):
        reviewed(cls)


def test_a_sound_layer_passes_with_its_weights_unchanged():
    before = built(Sound)[0].parameters()
    after = reviewed(Sound).parameters()
    for name, weight in before.items():
        np.testing.assert_array_equal(after[name].numpy(), weight.numpy())


@pytest.mark.parametrize(
    "hidden, looks_ahead",
    [
        ({"class": "rec", "unit": "gru", "n_out": 3}, False),
        (RunningSum, False),
        ({"class": "rec", "unit": "gru", "n_out": 3, "direction": -1}, True),
        ({"class": "conv", "n_out": 3, "filter_size": 3}, True),
        ({"class": "linear", "n_out": 3, "from": "data:classes"}, True),
        (Unmasked, True),
    ],
)
def test_the_layer_that_sees_later_symbols_is_found(hidden, looks_ahead):
    node = layer_that_looks_ahead(built(hidden)[0])
    assert (node and node.name) == ("hidden" if looks_ahead else None)
