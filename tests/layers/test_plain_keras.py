"""The layers without the rest of tfseq."""

import keras
import numpy as np
import pytest

from tfseq.layers import Activation, Combine, Copy, LayerNorm, Linear, Rec, Softmax, initializers


def test_fit_masks_and_saving(tmp_path):
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(6, 8, mask_zero=True)(ids)
    ahead = Rec(8, "rhn", {"depth": 2, "dropout": 0.1})(x)
    back = Rec(8, "lstm", direction=-1)(Copy()(Linear(8, "tanh")(x)))
    y = Activation("relu")(LayerNorm()(Combine("add")([ahead, back])))
    model = keras.Model(ids, Softmax(6)(y))
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    data = np.random.default_rng(0).integers(1, 6, (64, 7))
    losses = model.fit(data, np.roll(data, 1, 1), 16, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2

    padded = np.pad(data[:2], [(0, 0), (0, 4)])
    np.testing.assert_allclose(model(padded)[:, :7], model(data[:2]), atol=1e-6)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(data), model(data))


def test_tied_weights_stay_tied_after_saving(tmp_path):
    ids, embedding = keras.Input((None,), dtype="int32"), Linear(4, vocab_size=9, with_bias=False)
    model = keras.Model(ids, Softmax(9, tie_to=embedding)(embedding(ids)))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.count_params() == 9 * 4 + 9
    table = embedding.W.numpy()
    expected = keras.ops.softmax(table[[3, 1]] @ table.T)
    np.testing.assert_allclose(loaded(np.array([[3, 1]]))[0], expected, atol=1e-6)


def test_layer_norm_equals_keras():
    x = np.random.default_rng(0).normal(size=(2, 3, 5)).astype("float32")
    expected = keras.layers.LayerNormalization(epsilon=1e-6)(x)
    np.testing.assert_allclose(LayerNorm()(x), expected, atol=1e-5)


@pytest.mark.parametrize("spec", ["glorot_uniform", "random_normal(0, 0.1)", 0.5])
def test_a_large_weight_is_drawn_as_a_small_one_is(spec, monkeypatch):
    monkeypatch.setattr(initializers, "_LARGE", 1)
    init = initializers.initializer(spec)
    np.testing.assert_allclose(initializers.in_place(init)((3, 4)), init((3, 4)), atol=1e-7)
