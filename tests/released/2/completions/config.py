model = "run"
save_steps = 4
num_steps = 7
optimizer = {"class": "adam", "epsilon": 1e-2}
learning_rate = 0.05
eval_steps = 99
max_seqs = 2
train = {"class": "Completions", "path": "train.csv"}
dev = {"class": "Completions", "path": "dev.csv"}
network = {
    "embed": {"class": "linear", "n_out": 4},
    "hidden": {"class": "rec", "unit": "lstm", "from": "embed", "n_out": 6},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
