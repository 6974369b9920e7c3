model, max_seqs, num_steps, optimizer, learning_rate = "run", 2, 3, "lazy_adam", 0.1
train = dev = {"class": "LabelledText", "path": "data.tsv"}
weight_averaging = "window"
network = {
    "embed": {"class": "linear", "n_out": 3},
    "pool": {"class": "sequence_conv_pool", "from": "embed", "n_out": 2, "context_len": 2},
    "output": {"class": "softmax", "from": "pool", "loss": "ce"},
}
