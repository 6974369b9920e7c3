model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.02
loss_reduction = "token"
max_seqs = 4
eval_steps = 99
train = {
    "class": "HDFDataset",
    "files": "train.hdf",
    "normalize": True,
    "seq_ordering": "laplace:.6",
}
dev = {"class": "HDFDataset", "files": "dev.hdf"}
lstm = {"class": "rec", "unit": "lstm", "n_out": 2, "dropout": 0.2}
network = {
    "forward": lstm,
    "backward": {**lstm, "direction": -1},
    "output": {
        "class": "softmax",
        "from": ["forward", "backward"],
        "loss": "ctc",
        "loss_opts": {"beam_width": 4},
    },
}
