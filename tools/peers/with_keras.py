"""Times whole updates of plain Keras models, inside one `fit`."""

import keras
import numpy as np
from keras import layers
from timing import Turns, workload

work, rng = workload(), np.random.default_rng(0)
ids = keras.Input((work["steps"],), work["rows"], "int32")
if "unit" in work:
    data = rng.integers(205, size=(1000 * work["rows"], work["steps"] + 1))
    inputs, targets = data[:, :-1], data[:, 1:]
    cell = {"lstm": layers.LSTM, "gru": layers.GRU}[work["unit"]]
    x = layers.Embedding(205, work["embedding"])(ids)
    for _ in range(work["layers"]):
        x = cell(work["units"], return_sequences=True, stateful=True)(x)
    logits = layers.Dense(205)(x)
else:  # The classifier, spared the L2, clipping and averaging that tfseq does.
    inputs = rng.integers(work["words"], size=(1000 * work["rows"], work["steps"]))
    targets = rng.integers(work["classes"], size=len(inputs))
    x = layers.Embedding(work["words"], 128)(ids)
    maps = [layers.Conv1D(128, width, padding="same", activation="tanh")(x) for width in (2, 3, 4)]
    x = layers.Concatenate()([layers.GlobalMaxPooling1D()(y) for y in maps])
    logits = layers.Dense(work["classes"])(layers.Dropout(0.5)(x))

model, turns = keras.Model(ids, logits), Turns(work["seconds"])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: turns.tick())
model.fit(inputs, targets, work["rows"], epochs=1000, verbose=0, shuffle=False, callbacks=[clock])
