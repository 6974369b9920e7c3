"""A word language model of single sentences, which run through slots in masked chunks.

tfseq-train --config configs/lstm_sentences.py --set train.path=TRAIN --set dev.path=DEV

--set layout=packed wastes no work on padding.
"""

import os

model = "runs/lstm_sentences"
dropout = config.float("dropout", 0.1)

# Data: a batch has `max_seqs` rows. A sentence runs through one of them in chunks of `seq_len`
# words, and the next sentence in that row starts from a fresh state.
max_seqs = 32
seq_len = config.int("seq_len", 15)
layout = config.value("layout", "padded")
corpus = {"class": "WordCorpus", "layout": layout, "seq_len": seq_len}
train = {**corpus, "path": "data/ptb.train.txt"}
dev = {**corpus}  # Without a file of its own, a share of train is held out.
test = {**corpus, "path": "data/ptb.test.txt"}
if not config.has("train.path") and os.path.exists("data/ptb.valid.txt"):
    dev["path"] = "data/ptb.valid.txt"  # It belongs to the default training file only.

# Network
drop = {"dropout": dropout, "dropout_noise_shape": {"*": None}}  # Each element drops by itself.
network = {
    "embed": {
        "class": "linear",
        "n_out": 200,
        "with_bias": False,
        "forward_weights_init": "random_uniform(-0.1, 0.1)",
    },
    "hidden": {
        "class": "rec",
        "from": "embed",
        "unit": "lstm",
        "n_out": 200,  # As wide as the embedding, so that the softmax can share that table.
        "unit_opts": {"state_clipping_threshold": 5},  # The toolkit NERV calls this `clip`.
        **drop,
    },
    "output": {"class": "softmax", "from": "hidden", "tie_to": "embed", "loss": "ce", **drop},
}

# Training
optimizer = {"class": "adam"}
learning_rate = 0.005
learning_rate_schedule = "linear"
warmup = 0.02  # A share of the run.
num_epochs = 2

# Logs and checkpoints
log_steps = 200
save_steps = 500
cleanup_old_models = {"keep_best_n": 1}
