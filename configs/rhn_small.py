"""A byte language model sized for minutes on a laptop.

tfseq-train --config configs/rhn_small.py                   # Python's own help text
tfseq-train --config configs/rhn_small.py --set data=PATH   # any file or folder
"""

model = "runs/rhn_small"
dropout = config.float("dropout", 0.0)

# Data: three parts of one text
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)  # Without dev.path, this means the same as `data`.
if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    corpus = {"class": "PythonDocs"}  # The text behind Python's help(), which every machine has.

# Each part is cut into `max_seqs` rows, and a batch has the next `seq_len` bytes of each.
max_seqs = 48
seq_len = config.int("seq_len", 50)
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}

# Network: an embedding, a recurrent highway network, and a softmax over the next byte.
network = {
    "input_embed": {
        "class": "linear",
        "n_out": 64,
        "forward_weights_init": "random_normal(0, 1)",
        "updater_opts": {"learning_rate_multiplier": 8},  # Its weights are that much larger.
    },
    "hidden": {
        "class": "rec",
        "from": "input_embed",
        "unit": "rhn",
        "n_out": 304,
        "unit_opts": {
            "depth": 2,  # Two highway layers in each time step.
            "deep_bias": True,  # Each of them has a bias.
            "transform_bias": -1,  # Their gates start mostly closed, so the state passes through.
            "dropout": dropout,
        },
        "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}

# Training
optimizer = {"class": "muon", "refresh_steps": 4, "weight_decay": 0.2, "adam_beta_2": 0.99}
learning_rate = 0.008
learning_rate_schedule = "linear"
warmup = 0.02  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 2

# Evaluation and checkpoints
log_steps = 100
eval_steps = 500
cleanup_old_models = {"keep_best_n": 1}
