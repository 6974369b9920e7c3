"""`rec` with a network dict as its unit, the GRU step, and attention."""

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same
from weights import randomized, sigmoid

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Field
from tfseq.layers import AdditiveAttention, DotAttention, GRUStep
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training
from tfseq.network.graph import check_network
from tfseq.network.model import Network

SPECS = dict.fromkeys(["data", "classes"], Field("int32", "data", classes=7))
IDS = np.random.default_rng(0).integers(7, size=(3, 6)).astype(np.int32)
LENGTHS, RESET = [6, 0, 4], np.isin(np.arange(6), [0, 2]) & [[True], [False], [True]]
BATCH = Batch(
    {"data": tf.constant(IDS)}, {"data": tf.constant(LENGTHS)}, {"data": tf.constant(RESET)}
)
ELMAN = {
    "in": {"class": "linear", "n_out": 5},
    "back": {"class": "linear", "from": "prev:h", "n_out": 5},
    "h": {"class": "combine", "kind": "add", "from": ["in", "back"], "activation": "tanh"},
    "output": {"class": "copy", "from": ["h", "prev:in"]},
}


def build(unit, **options):
    layers = {
        "rec": {"class": "rec", "unit": unit, **options},
        "output": {"class": "softmax", "from": "rec", "loss": "ce"},
    }
    return Network(check_network(layers, SPECS), SPECS)


def test_an_explicit_rnn_follows_its_equations_and_loops_only_over_the_cycle():
    network = build({**ELMAN, "h": {**ELMAN["h"], "initial_output": 0.5}})
    assert network.looped == {"rec/h", "rec/prev:h", "rec/back"}
    w = {name: weight.numpy() for name, weight in network.parameters().items()}
    out = network.run(BATCH, {}).whole
    for row, length in enumerate(LENGTHS):
        h, before = np.full(5, 0.5), np.zeros(5)
        for t in range(length):
            h, before = (np.full(5, 0.5), np.zeros(5)) if RESET[row, t] else (h, before)
            x = w["rec/in/W"][IDS[row, t]]
            h = np.tanh(x + h @ w["rec/back/W"])
            np.testing.assert_allclose(out.values["rec/output"][row, t], [*h, *before], atol=1e-6)
            before = x
        np.testing.assert_allclose(out.state["rec/prev:h"][row], h, atol=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        pytest.param(
            {"class": "gru_step", "error_clipping_threshold": 0.3, "state_dropout": 0.3},
            marks=pytest.mark.slow,
        ),
        {"class": "gru_step", "error_clipping_threshold": 0.3, "gate_dropout": 0.3},
        {"class": "rnn_cell", "unit": "lstm", "unit_opts": {"state_clipping_threshold": 0.3}},
    ],
)
def test_a_step_gives_the_same_in_the_loop_and_outside_it(step):
    results = []
    for extra in ([], ["nothing"]):
        zero = {"forward_weights_init": 0, "with_bias": False, "trainable": False}
        unit = {
            "in": {"class": "linear", "n_out": 12},
            "sum": {"class": "combine", "kind": "add", "from": ["in", *extra]},
            "output": {**step, "from": "sum", "n_out": 4},
            **{
                name: {"class": "linear", "from": "prev:output", "n_out": 12, **zero}
                for name in extra
            },
        }
        network, tally = build(unit), tf.zeros([2])
        assert ("rec/output" in network.looped) == bool(extra)

        def run(network=network, tally=tally):
            weights = {k: w.value for k, w in network.parameters().items() if w.trainable}
            with tf.GradientTape() as tape:
                tape.watch(tally)
                out = network.run(BATCH, {}, Training(Noise(1, 2), {"rec/output": tally})).whole
                y = out.logits["output"] * tf.sequence_mask(LENGTHS, dtype=tf.float32)[..., None]
            gradients = tape.gradient(y, {**weights, "tally": tally})
            return {"y": y, **{k: tf.convert_to_tensor(g) for k, g in gradients.items()}}

        results.append(tf.function(run)())
    assert_same(*results, 1e-5)
    assert 0 < results[0]["tally"][0] < results[0]["tally"][1]


@pytest.mark.parametrize(
    "changes, message",
    [
        (
            {"back": {**ELMAN["back"], "from": "h"}},
            "form a cycle, (h -> back|back -> h).*'prev:NAME'",
        ),
        ({"back": {**ELMAN["back"], "from": "prev:g"}}, "rec.unit.back.from: unknown layer 'g'"),
        ({"in": {**ELMAN["in"], "from": "base:outpt"}}, "rec.unit.in.from: .*'output'"),
        ({"in": {"class": "rec", "n_out": 5}}, "rec.unit.in.class: .*use 'rnn_cell'"),
        ({"h": {"class": "copy", "from": ["in", "prev:h"]}}, "n_out: cannot be inferred"),
        ({"h": {"class": "gru_step", "from": "back", "n_out": 5}}, "h.from: is 5 wide; .* = 15"),
        ({"h": {"class": "dot_attention", "from": "in"}}, "h.base: is missing"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(ConfigError, match=message):
        build({**ELMAN, **changes})


@pytest.mark.slow
def test_a_language_model_with_a_sub_network_does_not_depend_on_chunks(lab):
    unit = {**ELMAN, "output": {"class": "rnn_cell", "from": ["h", "prev:in"], "n_out": 3}}
    hidden = {"class": "rec", "from": "embed", "unit": unit, "initial_state": "keep_over_epoch"}
    lab.extend_config(f"network['hidden'] = {hidden}")
    lab.train()
    lab.write("line", "abcdefghij" * 3)
    lab.write("stream", "\n" + "abcdefghij" * 3)
    found = lab.evaluate("--data=stream", max_seqs=1, seq_len=4)
    [line] = lab.predict("--score", "--input=line")
    assert float(line.split()[0]) == pytest.approx(-found["score"] * 30, rel=1e-5)


@pytest.mark.slow
def test_any_layer_can_clip_its_errors(lab):
    settings = dict(network__embed__error_clipping_threshold=0.01, log_steps=1, num_steps=1)
    lab.train(optimizer="sgd", learning_rate=1, replicas=2, **settings)
    lab.train(model="alone", optimizer="sgd", learning_rate=1, **settings)
    assert_same(lab.weights(), lab.weights("alone"), 1e-5)
    assert 0 < np.abs(lab.weights()["embed/b"]).max() <= 55 * 0.01
    shares = [lab.metrics("train", model)[0]["clipped_errors/embed"] for model in ("run", "alone")]
    assert 0.1 < shares[0] == shares[1] < 1


@pytest.mark.parametrize("kernel", ["plain", "portable", "auto"])
def test_clipped_gradients_follow_the_equations(kernel):
    layer, rng = GRUStep(3, error_clipping_threshold=0.5, kernel=kernel), np.random.default_rng(0)
    w, x, dy = randomized(layer, 9), rng.normal(size=(5, 9)), 2 * rng.normal(size=(5, 3))
    h, notes = np.zeros(3), []
    for frame in x + w["b"]:
        u, r = np.split(sigmoid(frame[:6] + h @ w["R"]), 2)
        c = np.tanh(frame[6:] + (r * h) @ w["R_c"])
        notes.append((h, u, r, c))
        h = (1 - u) * h + u * c
    dh, dx, dR, dR_c = np.zeros(3), np.zeros_like(x), 0, 0
    for t, (h, u, r, c) in reversed(list(enumerate(notes))):
        dh = dh + dy[t]
        dx[t, 6:] = np.clip(dh * u, -0.5, 0.5) * (1 - c**2)
        d_product = w["R_c"] @ dx[t, 6:]
        dx[t, :3] = np.clip(dh * (c - h), -0.5, 0.5) * u * (1 - u)
        dx[t, 3:6] = np.clip(d_product * h, -0.5, 0.5) * r * (1 - r)
        dR, dR_c = dR + np.outer(h, dx[t, :6]), dR_c + np.outer(r * h, dx[t, 6:])
        dh = dh * (1 - u) + d_product * r + w["R"] @ dx[t, :6]

    inputs = tf.constant(x[None], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        loss = tf.reduce_sum(layer(inputs, training=True) * dy)
    found = tape.gradient(loss, [inputs, *layer.weights])
    for gradient, expected in zip(found, [dx[None], dx.sum(0), dR, dR_c], strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-5)


def test_an_exploding_gru_needs_error_clipping():
    """At rest, this cell triples the error at each of 200 steps."""
    x, results = np.zeros((1, 200, 6), np.float32), {}
    x[0, -3:] = np.random.default_rng(0).normal(size=(3, 6)) / 20
    for threshold in (0, 50):
        layer = GRUStep(2, error_clipping_threshold=threshold, recurrent_weights_init=5.0)
        with tf.GradientTape() as tape:
            y = layer(x, training=True)
        clipped, _ = tf.clip_by_global_norm(tape.gradient(y, layer.weights), 1.0)
        results[threshold] = y.numpy(), all(np.isfinite(g).all() for g in clipped)
    np.testing.assert_array_equal(results[0][0], results[50][0])
    assert results[0][0].any() and not results[0][1] and results[50][1]


def test_gate_dropout_scales_the_gates_outside_training():
    layer, x = GRUStep(200, gate_dropout=0.25), np.ones((1, 1, 600), np.float32)
    full = sigmoid(1) * np.tanh(1)
    np.testing.assert_allclose(layer(x), 0.75**2 * full, rtol=1e-5)
    dropped = layer(x, training=True, noise=Noise(1, 1)).numpy()
    np.testing.assert_allclose(dropped[dropped > 0], full, rtol=1e-5)
    assert np.mean(dropped > 0) == pytest.approx(0.75**2, abs=0.1)


@pytest.mark.parametrize("layer", [DotAttention(0.5), AdditiveAttention()], ids=["dot", "additive"])
def test_attention_covers_only_real_steps(layer):
    rng, lengths = np.random.default_rng(0), [5, 2, 0]
    shapes = [(3, 2, 4), (3, 5, 6), (3, 5, 4)]
    queries, values, keys = (rng.normal(size=shape).astype("f") for shape in shapes)
    masks = [None, tf.sequence_mask(lengths), None]
    found = layer([queries, values, keys], mask=masks).numpy()
    for row, t in np.ndindex(2, 2):
        q, k = queries[row, t], keys[row, : lengths[row]]
        e = np.exp(np.tanh(q + k) @ layer.v.numpy()[:, 0] if layer.weights else k @ q / 2)
        np.testing.assert_allclose(found[row, t], e / e.sum() @ values[row, : len(e)], atol=1e-5)
    assert not found[2].any()
    flat = layer([queries.reshape(6, 4), values, keys], mask=masks)
    np.testing.assert_allclose(flat, found.reshape(6, 6), atol=1e-6)
