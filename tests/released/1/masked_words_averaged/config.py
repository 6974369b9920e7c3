model, max_seqs, save_steps, num_steps, eval_steps = "run", 3, 18, 23, 99
train = dev = {"class": "MaskedText", "path": "data.txt", "share": 0.3, "tokenizer": "words"}
optimizer, learning_rate = {"class": "lazy_adam", "epsilon": 1e-3}, 0.1
weight_averaging, batching = "exponential", "random"
network = {
    "words": {"class": "linear", "n_out": 2, "with_bias": False, "word_dropout": 0.2},
    "near": {"class": "conv", "from": "words", "filter_size": 2, "n_out": 2, "with_bias": False},
    "hidden": {"class": "gather", "from": "near", "position": "data:positions"},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
