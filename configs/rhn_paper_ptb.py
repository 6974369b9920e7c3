"""The tied Penn Treebank model of Zilly et al. (2017): 23 million parameters, perplexity 65.4.

Not trained to the end with tfseq: that score is the paper's.

tfseq-train --config configs/rhn_paper_ptb.py --set train.path=TRAIN --set dev.path=DEV
"""

import os

model = "runs/rhn_paper_ptb"
dropout = config.float("dropout", 0.75)

corpus = {"class": "WordCorpus", "layout": "stream", "seq_len": config.int("seq_len", 35)}
max_seqs = 20
train = {**corpus, "path": "data/ptb.train.txt"}
dev = {**corpus}  # Without a file of its own, a share of train is held out.
if not config.has("train.path") and os.path.exists("data/ptb.valid.txt"):
    dev["path"] = "data/ptb.valid.txt"
test = {**corpus, "path": "data/ptb.test.txt"}

# The paper's penalty is 1e-7 / 2 * sum(w^2), and its masks are per row and fixed over time.
weights = {"forward_weights_init": "random_uniform(-0.04, 0.04)", "L2": 0.5e-7}
drop = {"dropout": dropout, "dropout_axis": ["B", "F"]}
network = {
    "embed": {
        "class": "linear",
        "n_out": 830,
        "with_bias": False,
        "embedding_dropout": dropout / 3,
        **weights,
    },
    "hidden": {
        "class": "rec",
        "from": "embed",
        "unit": "rhn",
        "n_out": 830,
        "unit_opts": {"depth": 10, "deep_bias": True, "transform_bias": -2, "dropout": dropout / 3},
        "initial_state": "keep_over_epoch",
        **weights,
        **drop,
    },
    "output": {"class": "softmax", "from": "hidden", "tie_to": "embed", "loss": "ce", **drop},
}

optimizer = "sgd"
loss_reduction = "sequence"
gradient_clip_global_norm = 10
num_epochs = 500
learning_rate = 0.2
learning_rate_schedule = [1.02 ** -max(0, part - 19) for part in range(500)]

save_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
