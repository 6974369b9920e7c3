dropout = config.float("dropout", 0.2)
corpus = {"class": "WordCorpus", "layout": "packed", "seq_len": 5}
train, dev = {**corpus, "path": "train.txt"}, {**corpus, "path": "dev.txt"}
unit = {
    "looped": {"class": "causal_attention", "from": ["data:source", "prev:output"], "window": 2},
    "output": {"class": "linear", "from": "looped", "n_out": 3, "activation": "tanh"},
}
network = {
    "embed": {"class": "linear", "n_out": 4},
    "mixer": {"class": "causal_attention", "from": "embed", "window": 3, "dropout": dropout},
    "loop": {"class": "rec", "from": "mixer", "unit": unit},
    "elman": {"class": "rec", "from": "loop", "unit": "elman", "n_out": 4},
    "output": {"class": "softmax", "from": "elman", "loss": "focal", "loss_opts": {"gamma": 1}},
}
optimizer = {"class": "adam", "epsilon": 1e-3}
callbacks = [{"class": "budget", "limit": 10_000}]
