model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 3
eval_steps = 99
train = {"class": "WordCorpus", "path": "train.txt", "seq_len": 4, "vocabulary": {"min_count": 2}}
dev = {"class": "WordCorpus", "path": "dev.txt", "seq_len": 4}
network = {
    "embed": {"class": "linear", "n_out": 2},
    "hidden": {"class": "rec", "from": "embed", "unit": "gru", "n_out": 2},
    "output": {
        "class": "softmax",
        "from": "hidden",
        "loss": "sampling_loss",
        "loss_opts": {"num_sampled": 5},
    },
}
