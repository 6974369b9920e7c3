model = "run"
save_steps = 13
num_steps = 17
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.05
loss_reduction = "token"
max_seqs = 4
eval_steps = 99
train = {"class": "ReversedDigits", "pairs": 30, "seed": 1}
dev = {"class": "ReversedDigits", "pairs": 3, "seed": 2}
decoder = {
    "embed": {"class": "linear", "from": "prev:output", "n_out": 2},
    "context": {"class": "dot_attention", "from": "embed", "base": "base:embed"},
    "prob": {"class": "softmax", "from": ["embed", "context"], "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "embed": {"class": "linear", "n_out": 2},
    "output": {"class": "rec", "from": [], "unit": decoder, "max_seq_len": 4},
}
