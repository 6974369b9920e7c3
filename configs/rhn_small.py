"""A byte language model sized for minutes on a laptop.

tfseq-train --config configs/rhn_small.py                   # Python's own help text
tfseq-train --config configs/rhn_small.py --set data=PATH   # any file or folder
"""

model = "runs/rhn_small"
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)
dropout = config.float("dropout", 0.0)

corpus = {"class": "ByteCorpus", "path": data} if data else {"class": "PythonDocs"}
seq_len = config.int("seq_len", 50)
max_seqs = 24
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}

network = {
    "input_embed": {"class": "linear", "n_out": 64, "forward_weights_init": "random_normal(0, 1)"},
    "hidden": {
        "class": "rec",
        "from": "input_embed",
        "unit": "rhn",
        "n_out": 256,
        "unit_opts": {"depth": 3, "dropout": dropout, "deep_bias": True, "transform_bias": -2},
        "initial_state": "keep_over_epoch",
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}

optimizer = {"class": "adam", "epsilon": 1e-8}
learning_rate = 0.003
learning_rate_schedule = "linear"
warmup = 0.02
loss_reduction = "token"
gradient_clip_global_norm = 1.0
num_epochs = 2

log_steps = 100
eval_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
