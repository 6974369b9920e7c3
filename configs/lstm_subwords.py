"""The best recipe for a few megabytes of any text: a regularised LSTM on subwords.

tfseq-train --config configs/lstm_subwords.py --set data=PATH
tfseq-eval --model runs/lstm_subwords --dynamic
"""

model = "runs/lstm_subwords"
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)
dropout = config.float("dropout", 0.1)
width, units = config.int("width", 192), config.int("units", 512)

corpus = {"class": "ByteCorpus", "path": data} if data else {"class": "PythonDocs"}
seq_len = config.int("seq_len", 48)
max_seqs = 32
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}
train["subwords"] = config.int("subwords", 2000) or None

per_row = {"dropout": dropout, "dropout_axis": ["B", "F"]}
network = {
    "embed": {
        "class": "linear",
        "n_out": width,
        "with_bias": False,
        "forward_weights_init": "random_normal(0, 0.1)",
    },
    "lstm": {
        "class": "rec",
        "from": "embed",
        "unit": "lstm",
        "n_out": units,
        "unit_opts": {"weight_dropout": dropout},
        "initial_state": "keep_over_epoch",
        **per_row,
    },
    "readout": {"class": "linear", "from": "lstm", "n_out": width, **per_row},
    "output": {"class": "softmax", "from": "readout", "tie_to": "embed", "loss": "ce"},
}

optimizer = {"class": "adam", "epsilon": 1e-8, "beta_2": 0.99, "weight_decay": 0.1}
loss_reduction = "token"
gradient_clip_global_norm = 1.0
learning_rate = 0.005
learning_rate_schedule = "linear"
warmup = 0.01
num_epochs = 6

log_steps = 200
save_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
