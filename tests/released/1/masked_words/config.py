model, max_seqs, num_steps, optimizer, learning_rate = "run", 2, 3, "adam", 0.1
train = dev = {"class": "MaskedText", "path": "data.txt"}
network = {
    "words": {"class": "linear", "n_out": 2},
    "near": {"class": "conv", "from": "words", "filter_size": 3, "n_out": 2},
    "hidden": {"class": "gather", "from": "near", "position": "data:positions"},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
