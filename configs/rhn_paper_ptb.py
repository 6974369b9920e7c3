"""The tied Penn Treebank model of Zilly et al. (2017): 23 million parameters, perplexity 65.4.

Not trained to the end with tfseq: that score is the paper's.

tfseq-train --config configs/rhn_paper_ptb.py --set train.path=TRAIN --set dev.path=DEV
"""

import os

model = "runs/rhn_paper_ptb"
dropout = config.float("dropout", 0.75)  # The recipe's other rates are a third of this one.

# Data: the text is cut into `max_seqs` rows, and a batch has the next `seq_len` words of each.
max_seqs = 20
seq_len = config.int("seq_len", 35)
corpus = {"class": "WordCorpus", "layout": "stream", "seq_len": seq_len}
train = {**corpus, "path": "data/ptb.train.txt"}
dev = {**corpus}  # Without a file of its own, a share of train is held out.
test = {**corpus, "path": "data/ptb.test.txt"}
if not config.has("train.path") and os.path.exists("data/ptb.valid.txt"):
    dev["path"] = "data/ptb.valid.txt"  # It belongs to the default training file only.

# Network
# The paper's penalty is 1e-7 / 2 * sum(w^2), and `L2` has no such half.
weights = {"forward_weights_init": "random_uniform(-0.04, 0.04)", "L2": 0.5e-7}
# Its dropout masks differ between rows and features, and are fixed over time.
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
        "n_out": 830,  # As wide as the embedding, so that the softmax can share that table.
        "unit_opts": {
            "depth": 10,  # Ten highway layers in each time step.
            "deep_bias": True,  # Each of them has a bias.
            "transform_bias": -2,  # Their gates start mostly closed, so the state passes through.
            "dropout": dropout / 3,
        },
        "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
        **weights,
        **drop,
    },
    "output": {"class": "softmax", "from": "hidden", "tie_to": "embed", "loss": "ce", **drop},
}

# Training
optimizer = "sgd"
learning_rate = 0.2
# One factor per 500th of the run: 20 at the full rate, then each the one before divided by 1.02.
learning_rate_schedule = [1.0] * 20 + [1.02**-decays for decays in range(1, 481)]
loss_reduction = "sequence"  # The sum over a chunk's steps, and the mean over the batch's rows.
gradient_clip_global_norm = 10
num_epochs = 500

# Checkpoints
save_steps = 500
cleanup_old_models = {"keep_best_n": 1}
