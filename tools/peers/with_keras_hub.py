"""Times KerasHub's BERT classifier at MiniLM's sizes: an update, or a prediction.

It is spared the tokenizer, and its weights are random.
"""

import keras
import keras_hub
import numpy as np
from timing import take_turns, workload

work = workload()
ROWS = work["rows"]
PIECES = 22  # A text has 20 words, between [CLS] and [SEP].
VOCAB_SIZE = 30522


def update() -> None:
    model.train_on_batch(batch, np.arange(ROWS) % 5)


def predict() -> None:
    for _ in range(len(work["texts"]) // ROWS):
        model.predict_on_batch(batch)


ids = np.random.default_rng(0).integers(VOCAB_SIZE, size=(ROWS, PIECES), dtype=np.int32)
batch = {"token_ids": ids, "segment_ids": np.zeros_like(ids), "padding_mask": np.ones_like(ids)}
backbone = keras_hub.models.BertBackbone(
    VOCAB_SIZE, num_layers=6, num_heads=12, hidden_dim=384, intermediate_dim=1536
)
model = keras_hub.models.BertTextClassifier(backbone, num_classes=5, preprocessor=None)
optimizer = keras.optimizers.AdamW(1e-5, global_clipnorm=1.0)
model.compile(optimizer, jit_compile=work.get("compile", False))
take_turns(work, predict if work["predict"] else update)
