"""Wrote the files beside it, with the release of this format."""

import json
from pathlib import Path

import keras
import numpy as np

from tfseq import LazyAdam, layers

HERE = Path(__file__).parent
INPUTS = {
    "ids": [[1, 2, 3], [3, 1, 0]],
    "bytes": [[[1, 2], [3, 0], [2, 2]], [[3, 1], [1, 0], [0, 0]]],
}
assert not (HERE / "model.keras").exists(), "what is pinned must not change"

keras.utils.set_random_seed(0)
ids, spelling = keras.Input((None,), dtype="int32"), keras.Input((None, 2), dtype="int32")
x = keras.layers.Embedding(4, 2, mask_zero=True)(ids)
ahead = layers.Rec(2, "rhn", {"depth": 2})(x)
back = layers.Rec(2, "lstm", direction=-1)(layers.Copy()(x))
stepped = layers.GRUStep(2)(layers.Linear(6, "tanh")(x))
y = layers.Activation("tanh")(layers.Combine("add")([ahead, back, stepped]))
near = layers.Conv(3, 2)(y)
outputs = {
    "next": layers.Softmax(4)(layers.LayerNorm(0.1)(near)),
    "tags": layers.CRF(2)(y),
    "mean": layers.Reduce("mean")(layers.DotAttention(0.5)([ahead, y, back])),
    "pooled": layers.SequenceConvPool(2, 2)(layers.AdditiveAttention()([back, y, ahead])),
    "spelled": layers.WordEncoder(1, 1, "gru")(spelling),
}
model = keras.Model({"ids": ids, "bytes": spelling}, outputs)
inputs = {name: np.int32(value) for name, value in INPUTS.items()}
# One step moves the biases off zero, and fills the optimizer's slots.
model.compile(LazyAdam(0.1, epsilon=1e-3), dict.fromkeys(outputs, "mse"))
model.train_on_batch(inputs, {name: np.ones(x.shape) for name, x in model(inputs).items()})
model.save(HERE / "model.keras")


def rounded(values):
    return np.asarray(values, float).round(7).tolist()


expected = {
    "layers": sorted({type(layer).__name__ for layer in model.layers} & set(layers.__all__)),
    "inputs": INPUTS,
    "outputs": {name: rounded(x) for name, x in model(inputs).items()},
    "slots": rounded(np.concatenate([np.ravel(x) for x in model.optimizer.variables])),
}
(HERE / "expected.json").write_text(json.dumps(expected) + "\n")
