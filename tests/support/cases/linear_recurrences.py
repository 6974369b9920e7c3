dropout = config.float("dropout", 0.2)
corpus = {"class": "WordCorpus", "layout": "padded", "seq_len": 4}
train = {**corpus, "path": "train.txt", "layout": "packed"}
dev = {**corpus, "path": "dev.txt"}
heads = {"num_heads": 2, "total_key_dim": 4, "decay_temperature": 2}
network = {
    "embed": {"class": "linear", "n_out": 6},
    "conv": {"class": "short_conv", "from": "embed", "filter_size": 3},
    "vector": {"class": "min_gru", "from": "conv", "n_out": 5, "dropout": dropout},
    "matrix": {"class": "gated_linear_attention", "from": "vector", "n_out": 6, **heads},
    "norm": {"class": "rms_norm", "from": ["embed", "matrix"]},
    "feed": {"class": "gated_feed_forward", "from": "norm", "n_out": 6, "ff_dim": 7},
    "cache": {"class": "neural_cache", "from": ["feed", "embed"], "window": 3, "key_dim": 4},
    "output": {"class": "softmax", "from": ["feed", "cache"], "loss": "ce"},
}
optimizer = {"class": "adam", "epsilon": 1e-3}
