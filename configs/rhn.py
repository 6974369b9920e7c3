"""A byte language model: a recurrent highway network, 1000 wide and 5 deep.

tfseq-train --config configs/rhn.py                   # enwik8, downloaded into ./data
tfseq-train --config configs/rhn.py --set data=PATH   # any file or folder

The sizes are those of RETURNN's demo on enwik8.
"""

model = "runs/rhn"
dropout = config.float("dropout", 0.05)

# Data: three parts of one text. Each is cut into `max_seqs` rows, and a batch has the next
# `seq_len` bytes of each row.
max_seqs = config.int("max_seqs", 48)
seq_len = config.int("seq_len", 64)
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)  # Without dev.path, this means the same as `data`.
if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    folder = config.value("enwik8_dir", "data")
    corpus = {"class": "Enwik8Corpus", "path": folder, "batch_num_seqs": max_seqs}
    num_outputs = {"data": 205, "classes": 205}  # enwik8 has 205 different bytes.
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len, "max_bytes": 200_000}
test = {**corpus, "subset": "test", "seq_len": seq_len}

# Network
network = {
    "input_embed": {
        "class": "linear",
        "n_out": 128,
        "with_bias": False,
        "forward_weights_init": "random_normal(0, 1)",
        "updater_opts": {"learning_rate_multiplier": 10},  # Its weights are that much larger.
    },
    "hidden": {
        "class": "rec",
        "from": "input_embed",
        "unit": "rhn",
        "n_out": 1000,
        "unit_opts": {
            "depth": 5,  # Five highway layers in each time step.
            "deep_bias": True,  # Each of them has a bias.
            "transform_bias": -2,  # Their gates start mostly closed, so the state passes through.
            "dropout": dropout,  # Variational: a row keeps one mask for all its steps.
        },
        "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}

# Training
optimizer = {"class": "muon", "refresh_steps": 10, "weight_decay": 0.3, "adam_beta_2": 0.99}
learning_rate = 0.004
learning_rate_schedule = "linear"
warmup = 0.02  # A share of the run.
max_warmup_steps = 200
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
# Pairs of training bytes and epochs. A small text is read more often than a large one.
num_epochs = [[400_000, 4], [3_600_000, 1.5], [90_000_000, 1]]

# Evaluation and checkpoints
log_steps = 20
save_steps = 100
first_eval_step = 50
eval_steps = 0.2  # A share of the run.
cleanup_old_models = {"keep_best_n": 1}
