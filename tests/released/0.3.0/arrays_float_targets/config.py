model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.1
loss_reduction = "token"
max_seqs = 4
eval_steps = 99
# With no order given, this release reads the file in its own order, and scales only the input.
train = {"class": "Arrays", "files": "train.npz", "normalize": True}
dev = {"class": "Arrays", "files": "dev.npz"}
network = {
    "hidden": {"class": "linear", "n_out": 3, "activation": "tanh"},
    "output": {"class": "linear", "from": "hidden", "loss": "mse"},
}
