"""Layers with a state of their own, positions, and the check of steps against whole sequences."""

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same
from suites import slow_except
from tiny import EXAMPLES, write_case

from tfseq.network.state import count_positions, pack, unpack

FORGETFUL = """
import tensorflow as tf
from tfseq import Layer, register_layer

@register_layer("running_sum")
class RunningSum(Layer):
    def call(self, inputs):
        return tf.cumsum(inputs, axis=-2)

@register_layer("blind_to_padding")
class BlindToPadding(Layer):
    def state_spec(self):
        return tf.TensorSpec([None, 6])

    def call(self, inputs, state):
        sums = state[:, None] + tf.cumsum(inputs, axis=1)
        return sums, sums[:, -1]

@register_layer("long_sighted")
class LongSighted(Layer):
    max_state_steps = 20

    def state_spec(self):
        return tf.TensorSpec([None, None, 6])

    def call(self, inputs, state):
        past = tf.concat([state, inputs], 1)
        return tf.cumsum(past, axis=1)[:, tf.shape(state)[1] :], past
"""


@pytest.mark.parametrize("seed", range(5))
def test_positions_count_from_the_last_reset(seed):
    rng = np.random.default_rng(seed)
    lengths, before = rng.integers(8, size=6), rng.integers(50, size=6, dtype="i")
    mask = np.arange(7) < lengths[:, None]
    reset = (rng.random(mask.shape) < 0.3) & mask
    found, after = count_positions(before, mask, reset)
    for row, count in enumerate(before):
        for t in range(lengths[row]):
            count = 0 if reset[row, t] else count
            assert found[row, t] == count
            count += 1
        assert after[row] == count


@pytest.mark.parametrize(
    "kind", slow_except(["running_sum", "blind_to_padding", "long_sighted"], "running_sum")
)
def test_a_layer_that_steps_wrongly_trains_but_is_not_served(lab, kind):
    lab.extend_config(FORGETFUL + f"network['mixer'] = {{'class': {kind!r}, 'from': 'embed'}}")
    lab.extend_config("network['hidden']['from'], num_steps = 'mixer', 1")
    assert "cannot be served: network.mixer" in lab.train().log
    assert "cannot be served" in lab.run("eval").log
    for command in (["predict"], ["export", "--output=served"]):
        message = lab.refusal(*command)
        assert "network.mixer: gives other outputs step by step" in message
        assert "state_spec" in message and "causal = False" in message
    assert not list(lab.folder.glob("served/*"))


def test_packed_sentences_need_a_layer_that_sees_where_they_start(lab):
    write_case(lab.folder, "language_model")
    lab.extend_config(FORGETFUL + "network['gru'] = {'class': 'blind_to_padding', 'from': 'rhn'}")
    assert "take `reset` or `positions`" in lab.refusal("train", train__layout="packed")


@pytest.mark.slow
def test_a_cache_carries_along_a_stream_and_through_long_texts(lab):
    own = EXAMPLES[: EXAMPLES.index("train = ")]
    mixer = {"class": "causal_attention", "from": "embed", "window": 9}
    lab.extend_config(f"{own}network['mixer'], network['hidden']['from'] = {mixer}, 'mixer'")
    lab.train(network__embed__forward_weights_init="random_normal(0, 1)")
    assert {name: x.shape for name, x in lab.checkpoint()["state"].items()} == {
        "mixer/keys": (5, 9, 6),
        "mixer/values": (5, 9, 6),
        "mixer:positions": (5,),
        "hidden": (5, 9),
    }
    text = "a long text, " * 12
    lab.write("lines", f"{text}\nshort\n")
    lab.write("stream", f"\n{text}")
    scored = float(lab.predict("--score", "--input=lines")[0].split()[0])
    for seq_len in (4, 200):
        found = lab.evaluate("--data=stream", max_seqs=1, seq_len=seq_len)
        assert -found["score"] * len(text) == pytest.approx(scored, rel=1e-5)
    assert "add --config FILE" in lab.refusal("predict", "--model=run", network__mixer__class="x")


def test_a_decoder_that_steps_wrongly_is_refused_before_training(lab):
    write_case(lab.folder, "translator")
    lab.extend_config(
        FORGETFUL
        + """
unit = next(x["unit"] for x in network.values() if isinstance(x.get("unit"), dict))
softmax = next(x for x in unit.values() if x.get("loss"))
unit["summed"], softmax["from"] = {"class": "running_sum", "from": softmax["from"]}, "summed"
"""
    )
    assert ".unit.summed: gives other outputs" in lab.refusal("train")
    assert not lab.steps()


def test_a_state_must_say_how_far_it_grows(lab):
    lab.extend_config(FORGETFUL + "LongSighted.max_state_steps = None")
    lab.extend_config("network['hidden'] = {'class': 'long_sighted', 'from': 'embed'}")
    assert "set the layer's max_state_steps" in lab.refusal("train")


@pytest.mark.slow
def test_a_plain_keras_layer_can_be_registered(lab):
    lab.extend_config("""
import keras
from tfseq import register_layer
register_layer("normed")(keras.layers.LayerNormalization)
network["hidden"] = {"class": "normed", "from": "embed"}
""")
    lab.train(num_steps=1)
    assert "hidden/gamma" in lab.weights()
    assert tf.saved_model.load(lab.export()).signatures["start"](text=tf.constant(["a"]))


@pytest.mark.parametrize(
    "call, message",
    [
        ("inputs, state): return inputs", "network.hidden: call() returns the shapes"),
        ("inputs, state): return inputs, (state['a'], state['b'])", "state like state_spec()"),
        ("inputs, state): return inputs, {'a': inputs, 'b': inputs}", "state like state_spec()"),
        ("inputs, state, position): return inputs, state", "did you mean 'positions'"),
    ],
)
def test_a_call_that_breaks_the_contract_is_named(lab, call, message):
    lab.extend_config(f"""{FORGETFUL}
@register_layer("own")
class Own(Layer):
    def state_spec(self): return dict.fromkeys("ab", tf.TensorSpec([None, 6]))
    def call(self, {call}
network["hidden"] = {{"class": "own", "from": "embed"}}
""")
    assert message in lab.refusal("train")


@pytest.mark.slow
def test_the_documented_running_mean_does_not_depend_on_chunks(lab):
    lab.extend_config(EXAMPLES[: EXAMPLES.index("train = ")])
    lab.extend_config("network['hidden'] = {'class': 'running_mean', 'from': 'embed'}")
    assert "warning" not in lab.train(num_steps=2).log
    assert lab.evaluate(seq_len=3)["score"] == pytest.approx(lab.metrics("dev")[-1]["score"])


def test_packing_keeps_every_integer():
    specs = {"a": tf.TensorSpec([None, 2], tf.int32), "b": tf.TensorSpec([None])}
    state = {"a": tf.constant([[2**31 - 1, -(2**24) - 1]]), "b": tf.constant([0.5])}
    assert_same(unpack(pack(state, specs), specs), state)
