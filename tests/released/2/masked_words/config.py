model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 4
eval_steps = 99
train = {"class": "MaskedText", "path": "train.txt"}
dev = {"class": "MaskedText", "path": "dev.txt"}
network = {
    "words": {"class": "linear", "n_out": 2},
    "near": {"class": "conv", "from": "words", "filter_size": 3, "n_out": 2},
    "hidden": {"class": "gather", "from": "near", "position": "data:positions"},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
