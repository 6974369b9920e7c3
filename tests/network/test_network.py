"""What a network dict computes."""

import numpy as np
import pytest
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Field
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training
from tfseq.network.graph import check_network
from tfseq.network.model import Network

SPECS = dict.fromkeys(["data", "classes"], Field("int32", "data", classes=7))
IDS = np.random.default_rng(0).integers(7, size=(6, 8)).astype(np.int32)
BATCH = Batch({"data": tf.constant(IDS)}, {"data": tf.fill([6], 8)})


def build(source, seed=1, **layers):
    layers.setdefault("embed", {"class": "linear", "n_out": 20})
    layers["output"] = {
        "class": "softmax",
        "from": source,
        "loss": "ce",
        **layers.get("output", {}),
    }
    return Network(check_network(layers, SPECS), SPECS, seed=seed)


def test_lists_combination_and_tying():
    network = build(
        "sum",
        a={"class": "linear", "from": ["embed", "data"], "n_out": 20, "activation": "tanh"},
        b={"class": "linear", "from": ["a", "data"], "n_out": 20, "activation": "tanh"}
        | {"reuse_params": "a"},
        sum={"class": "combine", "from": ["b", "embed"], "kind": "sub"},
        output={"tie_to": "embed", "bias_init": 0.5},
    )
    w = {name: weight.numpy() for name, weight in network.parameters().items()}
    assert sorted(w) == ["a/W", "a/b", "embed/W", "embed/b", "output/b"]
    x = embedded = w["embed/W"][IDS]
    for _ in "ab":
        x = np.tanh(np.concatenate([x, np.eye(7)[IDS]], -1) @ w["a/W"])
    expected = (x - embedded) @ w["embed/W"].T + 0.5
    np.testing.assert_allclose(network.run(BATCH, {}).whole.logits["output"], expected, atol=1e-5)


@pytest.mark.parametrize(
    "options, varying",
    [
        ({}, "F"),
        ({"dropout_noise_shape": {"*": None}}, "BTF"),
        ({"dropout_axis": ["B", "F"]}, "BF"),
    ],
)
def test_dropout_varies_along_the_chosen_axes(options, varying):
    network = build("drop", drop={"class": "copy", "from": "embed", "dropout": 0.5, **options})

    def mask(training):
        values = network.run(BATCH, {}, training).whole.values
        return (values["drop"] / values["embed"]).numpy()

    first, again, later = (mask(Training(Noise(1, step), {})) for step in (0, 0, 1))
    assert set(first.flat) == {0, 2} and set(mask(None).flat) == {1}
    assert "".join(name for i, name in enumerate("BTF") if first.std(i).any()) == varying
    assert (first == again).all() and (first != later).any()


def test_embedding_dropout_drops_an_id_throughout_a_row():
    network = build("embed", embed={"class": "linear", "n_out": 4, "embedding_dropout": 0.5})
    kept = network.run(BATCH, {}, Training(Noise(1, 0), {})).whole.values["embed"].numpy().any(-1)
    assert 0 < kept.mean() < 1
    for ids, row in zip(IDS, kept, strict=True):
        assert not set(ids[row]) & set(ids[~row])


def test_initial_weights_follow_the_seed_and_the_layer_name():
    def table(**arguments):
        return build("embed", **arguments).parameters()["embed/W"].numpy()

    extra = {"class": "linear", "n_out": 2, "is_output_layer": True}
    assert (table() == table(aside=extra)).all() and (table() != table(seed=2)).all()


def test_initial_state_from_another_layer():
    rec = {"class": "rec", "from": "embed", "unit": "gru", "n_out": 3}
    network = build("b", a=rec, b={**rec, "initial_state": "a"})
    out = network.run(BATCH, {}).whole
    expected = network.layers["b"](out.values["embed"], state=out.values["a"][:, -1])
    np.testing.assert_allclose(out.values["b"], expected, atol=1e-6)
    with pytest.raises(ConfigError, match=r"network.b.initial_state: needs \[B, 4\]"):
        build("b", a=rec, b={**rec, "initial_state": "a", "n_out": 4})
