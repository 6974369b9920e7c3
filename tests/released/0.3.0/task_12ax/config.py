model = "run"
save_steps = 5
num_steps = 9
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 2
eval_steps = 99
train = {"class": "Task12AXDataset", "num_seqs": 6}
dev = {"class": "Task12AXDataset", "num_seqs": 2, "fixed_random_seed": 7}
network = {
    "hidden": {"class": "rec", "unit": "lstm", "n_out": 2},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
