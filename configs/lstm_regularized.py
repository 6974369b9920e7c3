"""A word language model for a small corpus, with the regularisers of Merity et al. (2017).

tfseq-train --config configs/lstm_regularized.py --set train.path=TRAIN --set dev.path=DEV
tfseq-eval --config configs/lstm_regularized.py --dynamic
"""

import os

model = "runs/lstm_regularized"
dropout = config.float("dropout", 0.3)
width, units = config.int("width", 256), config.int("units", 512)

corpus = {"class": "WordCorpus", "layout": "stream", "seq_len": config.int("seq_len", 35)}
max_seqs = 32
train = {**corpus, "path": "data/ptb.train.txt"}
dev = {**corpus}  # Without a file of its own, a share of train is held out.
if not config.has("train.path") and os.path.exists("data/ptb.valid.txt"):
    dev["path"] = "data/ptb.valid.txt"
test = {**corpus, "path": "data/ptb.test.txt"}

per_row = {"dropout_axis": ["B", "F"]}
network = {
    "embed": {
        "class": "linear",
        "n_out": width,
        "with_bias": False,
        "forward_weights_init": "random_normal(0, 0.1)",
        "embedding_dropout": dropout / 6,
    },
    "lstm": {
        "class": "rec",
        "from": "embed",
        "unit": "lstm",
        "n_out": units,
        "unit_opts": {"weight_dropout": dropout},
        "initial_state": "keep_over_epoch",
        "dropout": dropout,
        **per_row,
        "activation_penalty": 1.0,
        "change_penalty": 1.0,
    },
    "readout": {"class": "linear", "from": "lstm", "n_out": width, "dropout": dropout, **per_row},
    "output": {
        "class": "softmax",
        "from": "readout",
        "tie_to": "embed",
        "loss": "sampling_loss",
        "loss_opts": {"num_sampled": 1536, "sampler": "ranges"},
    },
}

optimizer = {"class": "adam", "epsilon": 1e-8, "beta_2": 0.99, "weight_decay": 0.1}
loss_reduction = "token"
gradient_clip_global_norm = 1.0
learning_rate = 0.004
learning_rate_schedule = "linear"
warmup = 0.01
num_epochs = 14
dynamic_evaluation = {"epsilon": 0.004, "segment": 10}

log_steps = 200
save_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
