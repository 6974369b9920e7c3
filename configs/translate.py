"""An attention GRU translator, tuned for a corpus of tens of thousands of pairs.

tfseq-train --config configs/translate.py --set train.source=TRAIN.en --set train.target=TRAIN.de \
    --set dev.source=DEV.en --set dev.target=DEV.de

For a TSV, set train.path and dev.path instead. Without dev files, a share of train is held out.
"""

import os

model = "runs/translate"
dropout = config.float("dropout", 0.2)
units, width = config.int("units", 256), config.int("width", 160)

train, dev, test = ({"class": "ParallelText"} for _ in range(3))
for name, data in {"train": train, "test": test}.items():
    if not config.has(f"{name}.path"):
        data.update(source=f"data/{name}.source", target=f"data/{name}.target")
names_files = config.has("train.path") or config.has("train.source") or config.has("dev.path")
if not names_files and os.path.exists("data/dev.source"):
    dev.update(source="data/dev.source", target="data/dev.target")
train["subwords"] = 4000
max_seqs = 64
batch_size = 4000
max_seq_length = 100

drop = {"dropout": dropout, "dropout_noise_shape": {"*": None}}
embedding = {
    "class": "linear",
    "n_out": width,
    "with_bias": False,
    "forward_weights_init": "random_normal(0, 0.1)",
}
encoder = {
    "class": "rec",
    "from": "source_embed",
    "unit": "gru",
    "n_out": units // 4 * 3,
    "unit_opts": {"error_clipping_threshold": 50},
    **drop,
}
step = {"class": "gru_step", "n_out": units, "error_clipping_threshold": 50}

# The first GRU reads the previous symbol and asks the question. It needs no attention, so it
# runs as one fused recurrence; only the second one and its attention form a loop.
decoder = {
    "embed": {**embedding, "from": "prev:output"},
    "reader_in": {
        "class": "linear",
        "from": "embed",
        "n_out": 3 * units,
        "with_bias": False,
        **drop,
    },
    "reader": {**step, "from": "reader_in", "initial_state": "base:start"},
    "question": {"class": "linear", "from": "reader", "n_out": units // 2},
    "memory": {"class": "linear", "from": "prev:writer", "n_out": units // 2, "with_bias": False},
    "query": {"class": "combine", "kind": "add", "from": ["question", "memory"]},
    "context": {
        "class": "additive_attention",
        "from": "query",
        "base": "base:values",
        "base_ctx": "base:keys",
    },
    "from_reader": {"class": "linear", "from": "reader", "n_out": 3 * units, "with_bias": False},
    "from_context": {"class": "linear", "from": "context", "n_out": 3 * units, "with_bias": False},
    "writer_in": {"class": "combine", "kind": "add", "from": ["from_reader", "from_context"]},
    "writer": {**step, "from": "writer_in", "initial_state": "base:start"},
    "readout": {
        "class": "linear",
        "from": ["writer", "reader", "context"],
        "n_out": width,
        "activation": "tanh",
        **drop,
    },
    "prob": {
        "class": "softmax",
        "from": "readout",
        "tie_to": "embed",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1},
        **drop,
    },
    "output": {"class": "choice", "from": "prob", "beam_size": 5},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "source_embed": embedding,
    "ahead": encoder,
    "back": {**encoder, "direction": -1},
    "encoder": {"class": "layer_norm", "from": ["ahead", "back"]},
    "values": {"class": "linear", "from": "encoder", "n_out": units, **drop},
    "keys": {"class": "linear", "from": "encoder", "n_out": units // 2, "with_bias": False},
    "summary": {"class": "reduce", "from": "encoder", "mode": "mean"},
    "start": {"class": "linear", "from": "summary", "n_out": units, "activation": "tanh"},
    "output": {"class": "rec", "from": [], "target": "classes", "unit": decoder},
    "decision": {"class": "decide", "from": "output"},
}

optimizer = {"class": "adam", "epsilon": 1e-8, "beta_2": 0.98}
loss_reduction = "token"
gradient_clip_global_norm = 1.0
learning_rate = 0.0025
learning_rate_schedule = "linear"
warmup = 0.04
num_epochs = 12

eval_steps = 1000
save_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
