"""The best recipe for a few megabytes of any text: an LSTM on subwords, with a neural cache.

tfseq-train --config configs/lstm_cache.py --set data=PATH
"""

model = "runs/lstm_cache"
width = config.int("width", 192)  # Of the embeddings.
units = config.int("units", 512)
dropout = config.float("dropout", 0.1)

# Data: three parts of one text
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)  # Without dev.path, this means the same as `data`.
if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    corpus = {"class": "PythonDocs"}  # The text behind Python's help(), which every machine has.

# Each part is cut into `max_seqs` rows, and a batch has the next `seq_len` pieces of each.
max_seqs = 24
seq_len = config.int("seq_len", 96)
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}
train["subwords"] = config.int("subwords", 2000) or None  # The pieces to learn; 0 means bytes.

# Network
drop = {"dropout": dropout, "dropout_axis": ["B", "F"]}  # A row keeps one mask for all its steps.
network = {
    "embed": {
        "class": "linear",
        "n_out": width,
        "with_bias": False,
        "forward_weights_init": "random_normal(0, 0.1)",
    },
    "lstm": {
        "class": "rec",
        "from": "embed",
        "unit": "lstm",
        "n_out": units,
        "unit_opts": {"weight_dropout": dropout},  # It drops elements of the recurrent matrix.
        "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
        **drop,
    },
    # This narrows the LSTM's output to the embeddings' width, so the softmax can share them.
    "readout": {"class": "linear", "from": "lstm", "n_out": width, **drop},
    # This recalls what followed similar contexts in the text just before.
    "cache": {"class": "neural_cache", "from": ["lstm", "embed"], "window": 512},
    "sum": {"class": "combine", "kind": "add", "from": ["readout", "cache"]},
    "output": {"class": "softmax", "from": "sum", "tie_to": "embed", "loss": "ce"},
}

# Training
optimizer = {
    "class": "muon",
    "refresh_steps": 8,
    "weight_decay": 0.2,
    "adam_beta_2": 0.99,
    "adam_weight_decay": 0.1,
}
learning_rate = 0.008
learning_rate_schedule = "linear"
warmup = 0.01  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
# Pairs of training bytes and epochs. A small text is read more often than a large one.
num_epochs = [[400_000, 6], [3_600_000, 3]]

# Logs and checkpoints
log_steps = 200
save_steps = 500
cleanup_old_models = {"keep_best_n": 1}
