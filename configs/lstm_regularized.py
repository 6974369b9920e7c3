"""A word language model for a small corpus, with the regularisers of Merity et al. (2017).

tfseq-train --config configs/lstm_regularized.py --set train.path=TRAIN --set dev.path=DEV
tfseq-eval --config configs/lstm_regularized.py --dynamic
"""

import os

model = "runs/lstm_regularized"
width = config.int("width", 256)  # Of the word vectors.
units = config.int("units", 512)
dropout = config.float("dropout", 0.3)

# Data: the text is cut into `max_seqs` rows, and a batch has the next `seq_len` words of each.
max_seqs = 32
seq_len = config.int("seq_len", 35)
corpus = {"class": "WordCorpus", "layout": "stream", "seq_len": seq_len}
train = {**corpus, "path": "data/ptb.train.txt"}
dev = {**corpus}  # Without a file of its own, a share of train is held out.
test = {**corpus, "path": "data/ptb.test.txt"}
if not config.has("train.path") and os.path.exists("data/ptb.valid.txt"):
    dev["path"] = "data/ptb.valid.txt"  # It belongs to the default training file only.

# Network
drop = {"dropout": dropout, "dropout_axis": ["B", "F"]}  # A row keeps one mask for all its steps.
network = {
    "embed": {
        "class": "linear",
        "n_out": width,
        "with_bias": False,
        "forward_weights_init": "random_normal(0, 0.1)",
        "embedding_dropout": dropout / 6,  # Whole words drop, so this rate is lower.
    },
    "lstm": {
        "class": "rec",
        "from": "embed",
        "unit": "lstm",
        "n_out": units,
        "unit_opts": {"weight_dropout": dropout},  # It drops elements of the recurrent matrix.
        "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
        "activation_penalty": 1.0,  # It keeps the outputs small.
        "change_penalty": 1.0,  # It keeps each output near that of the step before.
        **drop,
    },
    # This narrows the LSTM's output to the word vectors' width, so the softmax can share them.
    "readout": {"class": "linear", "from": "lstm", "n_out": width, **drop},
    "output": {
        "class": "softmax",
        "from": "readout",
        "tie_to": "embed",
        # Training scores only a sample of the vocabulary, which is faster. Dev's score is exact.
        "loss": "sampling_loss",
        "loss_opts": {"num_sampled": 1536, "sampler": "ranges"},
    },
}

# Training
optimizer = {"class": "adam", "beta_2": 0.99, "weight_decay": 0.1}
learning_rate = 0.004
learning_rate_schedule = "linear"
warmup = 0.01  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 14

# With tfseq-eval --dynamic, the model learns from every 10 words once it has scored them. The large
# epsilon spares the weights with small gradients, which suits a model of words.
dynamic_evaluation = {"epsilon": 0.004, "segment": 10}

# Logs and checkpoints
log_steps = 200
save_steps = 500
cleanup_old_models = {"keep_best_n": 1}
