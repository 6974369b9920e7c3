"""A language model of gated linear recurrences, with carried state, sized for a laptop.

tfseq-train --config configs/linear_rnn_lm.py                   # Python's own help text
tfseq-train --config configs/linear_rnn_lm.py --set data=PATH   # any file or folder

It reads bytes, or with --set subwords=2000 that many learned pieces.
"""

model = "runs/linear_rnn_lm"
width = config.int("width", 128)
depth = config.int("depth", 3)
dropout = config.float("dropout", 0.0)

# Data: three parts of one text
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)  # Without dev.path, this means the same as `data`.
if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    corpus = {"class": "PythonDocs"}  # The text behind Python's help(), which every machine has.

# Each part is cut into `max_seqs` rows, and a batch has the next `seq_len` symbols of each.
max_seqs = 32
seq_len = config.int("seq_len", 64)
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}
train["subwords"] = config.int("subwords", 0) or None  # The pieces to learn; 0 means bytes.

# Network
drop = {"dropout": dropout, "dropout_axis": "*"}
recurrence = {
    "class": "gated_linear_attention",
    "num_heads": 4,
    "total_key_dim": width // 2,
    "n_out": width,
    "decay_temperature": 2,  # The paper has 16, with which a model of bytes learns more slowly.
}
feed_forward = {"class": "gated_feed_forward", "ff_dim": 2 * width, "n_out": width}
add = {"class": "combine", "kind": "add"}

network = {
    "embed": {
        "class": "linear",
        "n_out": width,
        "forward_weights_init": "random_normal(0, 1)",
        "updater_opts": {"learning_rate_multiplier": 8},  # Its weights are that much larger.
    },
}
x = "embed"
for n in range(1, depth + 1):
    # The first half of a block mixes the steps, and the second works on each step alone.
    network[f"norm_{n}"] = {"class": "rms_norm", "from": x}
    network[f"conv_{n}"] = {"class": "short_conv", "from": f"norm_{n}"}
    network[f"recurrence_{n}"] = {**recurrence, **drop, "from": f"conv_{n}"}
    network[f"mixed_{n}"] = {**add, "from": [x, f"recurrence_{n}"]}
    network[f"feed_norm_{n}"] = {"class": "rms_norm", "from": f"mixed_{n}"}
    network[f"feed_{n}"] = {**feed_forward, **drop, "from": f"feed_norm_{n}"}
    network[f"block_{n}"] = {**add, "from": [f"mixed_{n}", f"feed_{n}"]}
    x = f"block_{n}"
network["last_norm"] = {"class": "rms_norm", "from": x}
network["output"] = {"class": "softmax", "from": "last_norm", "loss": "ce"}

# Training
optimizer = {"class": "muon", "refresh_steps": 4, "weight_decay": 0.2, "adam_beta_2": 0.99}
learning_rate = 0.008
learning_rate_schedule = "linear"
warmup = 0.02  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 3

# Evaluation and checkpoints
log_steps = 100
eval_steps = 500
cleanup_old_models = {"keep_best_n": 1}
