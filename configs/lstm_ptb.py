"""A word language model on a continuous stream: the small LSTM of Zaremba et al. (2014).

tfseq-train --config configs/lstm_ptb.py --set train.path=TRAIN --set dev.path=DEV

The sizes, the initial weights and the schedule are those of that recipe.
"""

import os

model = "runs/lstm_ptb"
dropout = config.float("dropout", 0.0)

# Data: the text is cut into `max_seqs` rows, and a batch has the next `seq_len` words of each.
max_seqs = 20
seq_len = config.int("seq_len", 20)
corpus = {"class": "WordCorpus", "layout": "stream", "seq_len": seq_len}
train = {**corpus, "path": "data/ptb.train.txt"}
dev = {**corpus}  # Without a file of its own, a share of train is held out.
test = {**corpus, "path": "data/ptb.test.txt"}
if not config.has("train.path") and os.path.exists("data/ptb.valid.txt"):
    dev["path"] = "data/ptb.valid.txt"  # It belongs to the default training file only.

# Network
uniform = "random_uniform(-0.1, 0.1)"
weights = {"forward_weights_init": uniform, "bias_init": uniform}
drop = {"dropout": dropout, "dropout_noise_shape": {"*": None}}  # Each element drops by itself.
lstm = {
    "class": "rec",
    "unit": "lstm",
    "n_out": 200,
    "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
}
network = {
    "embed": {"class": "linear", "n_out": 200, "with_bias": False, "forward_weights_init": uniform},
    "lstm1": {**lstm, "from": "embed", **weights, **drop},
    "lstm2": {**lstm, "from": "lstm1", **weights, **drop},
    "output": {"class": "softmax", "from": "lstm2", "loss": "ce", **weights, **drop},
}

# Training
optimizer = "sgd"
learning_rate = 1.0
# One factor per thirteenth of the run: four at the full rate, then each half the one before.
learning_rate_schedule = [1.0] * 4 + [0.5**halvings for halvings in range(1, 10)]
loss_reduction = "sequence"  # The sum over a chunk's steps, and the mean over the batch's rows.
gradient_clip_global_norm = 5
num_epochs = 13

# Logs and checkpoints
log_steps = 200
save_steps = 500
cleanup_old_models = {"keep_best_n": 1}
