"""Learns in a minute, with no download, to name digits in reverse.

tfseq-train --config configs/translate_toy.py
echo 3 1 4 1 5 | tfseq-predict --config configs/translate_toy.py
"""

model = "runs/translate_toy"
dropout = config.float("dropout", 0.0)

train = {"class": "ReversedDigits", "pairs": 20_000, "seed": 1}
dev = {"class": "ReversedDigits", "pairs": 200, "seed": 2}
test = {"class": "ReversedDigits", "pairs": 200, "seed": 3}
max_seqs = 32

decoder = {
    "embed": {"class": "linear", "from": "prev:output", "n_out": 16},
    "state": {"class": "rnn_cell", "from": ["embed", "prev:context"], "unit": "gru", "n_out": 48},
    "context": {"class": "dot_attention", "from": "state", "base": "base:encoder"},
    "prob": {"class": "softmax", "from": ["state", "context"], "loss": "ce", "dropout": dropout},
    "output": {"class": "choice", "from": "prob", "beam_size": 3},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "embed": {"class": "linear", "n_out": 16},
    "ahead": {"class": "rec", "from": "embed", "unit": "gru", "n_out": 24},
    "back": {"class": "rec", "from": "embed", "unit": "gru", "n_out": 24, "direction": -1},
    "encoder": {"class": "copy", "from": ["ahead", "back"]},
    "output": {"class": "rec", "from": [], "target": "classes", "unit": decoder},
}

optimizer = {"class": "adam", "epsilon": 1e-8}
loss_reduction = "token"
gradient_clip_global_norm = 1.0
learning_rate = 0.01
learning_rate_schedule = "linear"
num_epochs = 2

log_steps = 250
eval_steps = 250
