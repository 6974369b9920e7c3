"""The large enwik8 model of Zilly et al. (2017): 46 million parameters, 1.27 bits per byte.

Not trained to the end with tfseq: that score is the paper's.

tfseq-train --config configs/rhn_paper_enwik8.py                   # downloads enwik8
tfseq-train --config configs/rhn_paper_enwik8.py --set data=PATH   # any file or folder
"""

model = "runs/rhn_paper_enwik8"
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)
dropout = config.float("dropout", 0.4)

if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    corpus = {"class": "Enwik8Corpus", "path": config.value("enwik8_dir", "data")}
    num_outputs = {"data": 205, "classes": 205}

max_seqs = config.int("max_seqs", 128)
corpus.update(seq_len=config.int("seq_len", 50), batch_num_seqs=max_seqs)
train = {**corpus, "subset": "training"}
dev = {**corpus, "subset": "validation"}
test = {**corpus, "subset": "test"}

# The paper's penalty is 1e-7 / 2 * sum(w^2), and its masks are per row and fixed over time.
weights = {"forward_weights_init": "random_uniform(-0.04, 0.04)", "L2": 0.5e-7}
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
        "unit_opts": {"depth": 10, "deep_bias": True, "transform_bias": -4, "dropout": dropout / 4},
        "initial_state": "keep_over_epoch",
        **weights,
        **drop,
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce", **weights, **drop},
}

optimizer = "sgd"
loss_reduction = "sequence"
gradient_clip_global_norm = 10
num_epochs = 500
learning_rate = 0.2
learning_rate_schedule = [1.03 ** -max(0, part - 4) for part in range(500)]

save_steps = 1000
cleanup_old_models = {"keep_best_n": 1, "keep": []}
