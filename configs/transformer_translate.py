"""A Transformer translator, tuned for a corpus of tens of thousands of pairs.

tfseq-train --config configs/transformer_translate.py \
    --set train.source=TRAIN.en --set train.target=TRAIN.de \
    --set dev.source=DEV.en --set dev.target=DEV.de

For a TSV, set train.path and dev.path instead. Without dev files, a share of train is held out.
"""

import os

model = "runs/transformer_translate"
dropout = config.float("dropout", 0.2)
width = config.int("width", 128)

train, dev, test = ({"class": "ParallelText"} for _ in range(3))
for name, data in {"train": train, "test": test}.items():
    if not config.has(f"{name}.path"):
        data.update(source=f"data/{name}.source", target=f"data/{name}.target")
names_files = config.has("train.path") or config.has("train.source") or config.has("dev.path")
if not names_files and os.path.exists("data/dev.source"):
    dev.update(source="data/dev.source", target="data/dev.target")
train["subwords"] = 4000
max_seqs = 200
batch_size = 1500
max_seq_length = 100

embedding = {
    "class": "linear",
    "n_out": width,
    "with_bias": False,
    "forward_weights_init": f"random_normal(0, {width**-0.5})",
}
positions = {"class": "positional_encoding", "add_to_input": True}
blocks = {
    "class": "transformer",
    "num_layers": 3,
    "num_heads": 4,
    "ff_dim": 3 * width,
    "block_dropout": dropout,
    "dropout": dropout,
    "dropout_axis": "*",
}
decoder = {
    "embed": {**embedding, "from": "prev:output"},
    "scaled": {"class": "layer_norm", "from": "embed"},
    "placed": {**positions, "from": "scaled"},
    "blocks": {**blocks, "from": "placed", "attention_left_only": True, "base": "base:encoder"},
    "prob": {
        "class": "softmax",
        "from": "blocks",
        "tie_to": "embed",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1},
    },
    "output": {"class": "choice", "from": "prob", "beam_size": 5},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "source_embed": embedding,
    "source_scaled": {"class": "layer_norm", "from": "source_embed"},
    "source_placed": {**positions, "from": "source_scaled"},
    "encoder": {**blocks, "from": "source_placed"},
    "output": {"class": "rec", "from": [], "target": "classes", "unit": decoder},
    "decision": {"class": "decide", "from": "output"},
}

optimizer = {"class": "adam", "epsilon": 1e-8, "beta_2": 0.98, "weight_decay": 0.1}
loss_reduction = "token"
gradient_clip_global_norm = 1.0
learning_rate = 0.003
learning_rate_schedule = "linear"
warmup = 0.06
num_epochs = 42

eval_steps = 2000
save_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
