"""A word language model of single sentences, which run through slots in masked chunks.

tfseq-train --config configs/lstm_sentences.py --set train.path=TRAIN --set dev.path=DEV

--set layout=packed wastes no work on padding.
"""

import os

model = "runs/lstm_sentences"
dropout = config.float("dropout", 0.1)

corpus = {
    "class": "WordCorpus",
    "layout": config.value("layout", "padded"),
    "seq_len": config.int("seq_len", 15),
}
max_seqs = 32
train = {**corpus, "path": "data/ptb.train.txt"}
dev = {**corpus}  # Without a file of its own, a share of train is held out.
if not config.has("train.path") and os.path.exists("data/ptb.valid.txt"):
    dev["path"] = "data/ptb.valid.txt"
test = {**corpus, "path": "data/ptb.test.txt"}

drop = {"dropout": dropout, "dropout_noise_shape": {"*": None}}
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
        "n_out": 200,
        "unit_opts": {"state_clipping_threshold": 5},  # NERV's `clip`
        **drop,
    },
    "output": {"class": "softmax", "from": "hidden", "tie_to": "embed", "loss": "ce", **drop},
}

optimizer = {"class": "adam", "epsilon": 1e-8}
learning_rate = 0.005
learning_rate_schedule = "linear"
warmup = 0.02
num_epochs = 2

log_steps = 200
save_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
