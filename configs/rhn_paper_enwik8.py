"""The large enwik8 model of Zilly et al. (2017): 46 million parameters, 1.27 bits per byte.

Not trained to the end with tfseq: that score is the paper's.

tfseq-train --config configs/rhn_paper_enwik8.py                   # downloads enwik8
tfseq-train --config configs/rhn_paper_enwik8.py --set data=PATH   # any file or folder
"""

model = "runs/rhn_paper_enwik8"
dropout = config.float("dropout", 0.4)  # The recipe's other rates are a quarter of this one.

# Data: three parts of one text
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)  # Without dev.path, this means the same as `data`.
if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    corpus = {"class": "Enwik8Corpus", "path": config.value("enwik8_dir", "data")}
    num_outputs = {"data": 205, "classes": 205}  # enwik8 has 205 different bytes.

# Each part is cut into `max_seqs` rows, and a batch has the next `seq_len` bytes of each.
max_seqs = config.int("max_seqs", 128)
seq_len = config.int("seq_len", 50)
corpus["batch_num_seqs"] = max_seqs
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}

# Network
# The paper's penalty is 1e-7 / 2 * sum(w^2), and `L2` has no such half.
weights = {"forward_weights_init": "random_uniform(-0.04, 0.04)", "L2": 0.5e-7}
# Its dropout masks differ between rows and features, and are fixed over time.
drop = {"dropout": dropout, "dropout_axis": ["B", "F"]}
network = {
    "embed": {
        "class": "linear",
        "n_out": 205,
        "with_bias": False,
        "embedding_dropout": dropout / 4,
        **weights,
    },
    "hidden": {
        "class": "rec",
        "from": "embed",
        "unit": "rhn",
        "n_out": 1500,
        "unit_opts": {
            "depth": 10,  # Ten highway layers in each time step.
            "deep_bias": True,  # Each of them has a bias.
            "transform_bias": -4,  # Their gates start nearly closed, so the state passes through.
            "dropout": dropout / 4,
        },
        "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
        **weights,
        **drop,
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce", **weights, **drop},
}

# Training
optimizer = "sgd"
learning_rate = 0.2
# One factor per 500th of the run: five at the full rate, then each the one before divided by 1.03.
learning_rate_schedule = [1.0] * 5 + [1.03**-decays for decays in range(1, 496)]
loss_reduction = "sequence"  # The sum over a chunk's steps, and the mean over the batch's rows.
gradient_clip_global_norm = 10
num_epochs = 500

# Checkpoints
save_steps = 1000
cleanup_old_models = {"keep_best_n": 1}
