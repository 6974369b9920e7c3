"""Times whole updates of plain Keras models."""

import time

import keras
import numpy as np
from timing import report, workload

work, rng = workload(), np.random.default_rng(0)
cell = {"lstm": keras.layers.LSTM, "gru": keras.layers.GRU}[work["unit"]]
model = keras.Sequential(
    [
        keras.Input((work["steps"],), work["rows"], "int32"),
        keras.layers.Embedding(205, work["embedding"]),
        *(cell(work["units"], return_sequences=True, stateful=True) for _ in range(work["layers"])),
        keras.layers.Dense(205),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))


class Clock(keras.callbacks.Callback):
    """Times the steps inside one `fit`, so that its start-up does not count."""

    def on_train_begin(self, logs: object = None) -> None:
        self.stamps: list[float] = []

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self.stamps.append(time.perf_counter())
        timed = self.stamps[1:]
        self.model.stop_training = len(timed) > 3 and timed[-1] - timed[0] > work["seconds"]


ids, clock = rng.integers(205, size=(1000 * work["rows"], work["steps"] + 1)), Clock()
model.fit(ids[:, :-1], ids[:, 1:], work["rows"], verbose=0, shuffle=False, callbacks=[clock])
report(np.diff(clock.stamps[1:]).tolist())
