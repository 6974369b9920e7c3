"""The architecture of PaddlePaddle's translation demo, at its own sizes.

Not trained to the end with tfseq.

tfseq-train --config configs/translate_paddle.py --set train.source=TRAIN.fr \
    --set train.target=TRAIN.en --set dev.source=DEV.fr --set dev.target=DEV.en
"""

import os

model = "runs/translate_paddle"
dropout = config.float("dropout", 0.0)
size = config.int("size", 512)

train, dev, test = ({"class": "ParallelText"} for _ in range(3))
for name, data in {"train": train, "test": test}.items():
    if not config.has(f"{name}.path"):
        data.update(source=f"data/{name}.source", target=f"data/{name}.target")
names_files = config.has("train.path") or config.has("train.source") or config.has("dev.path")
if not names_files and os.path.exists("data/dev.source"):
    dev.update(source="data/dev.source", target="data/dev.target")
train["vocabulary"] = {"max_size": 30_000}
max_seqs = 50
max_seq_length = 80


def linear(source, n_out=size, **options):
    return {"class": "linear", "from": source, "n_out": n_out, "with_bias": False, **options}


clipped = {"error_clipping_threshold": 50}
encoder = {"class": "rec", "from": "source_embed", "unit": "gru", "n_out": size}
decoder = {
    "embed": linear("prev:output"),
    "query": linear("prev:state"),
    "context": {
        "class": "additive_attention",
        "from": "query",
        "base": "base:encoder",
        "base_ctx": "base:keys",
    },
    "from_embed": linear("embed", 3 * size),
    "from_context": linear("context", 3 * size),
    "gates": {"class": "combine", "kind": "add", "from": ["from_embed", "from_context"]},
    "state": {
        "class": "gru_step",
        "from": "gates",
        "n_out": size,
        "initial_state": "base:start",
        "gate_dropout": dropout,
        **clipped,
    },
    "prob": {"class": "softmax", "from": "state", "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "beam_size": 3, "length_normalization": False},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "source_embed": linear("data"),
    "ahead": {**encoder, "unit_opts": clipped},
    "back": {**encoder, "unit_opts": clipped, "direction": -1},
    "encoder": {"class": "copy", "from": ["ahead", "back"]},
    "keys": linear("encoder"),
    "first": {"class": "get_last_hidden_state", "from": "back"},
    "start": linear("first", activation="tanh"),
    "output": {
        "class": "rec",
        "from": [],
        "target": "classes",
        "unit": decoder,
        "max_seq_len": 250,
    },
    "decision": {"class": "decide", "from": "output"},
}

optimizer = {"class": "adam", "epsilon": 1e-8}
learning_rate = 5e-4
num_epochs = 16

save_steps = 1000
cleanup_old_models = True
