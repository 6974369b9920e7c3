dropout = config.float("dropout", 0.2)
train, dev = ({"class": "LabelledText", "path": f"{key}.labels"} for key in ("train", "dev"))
network = {
    "embed": {"class": "linear", "n_out": 6, "word_dropout": dropout, "L2": 0.01},
    "conv": {"class": "conv", "from": "embed", "filter_size": 3, "n_out": 4},
    "mean": {"class": "reduce", "from": "conv", "mode": "mean"},
    "pool": {"class": "sequence_conv_pool", "from": "embed", "context_len": 2, "n_out": 4},
    "back": {"class": "rec", "from": "embed", "n_out": 4, "direction": -1},
    "last": {"class": "get_last_hidden_state", "from": "back"},
    "all": {"class": "copy", "from": ["mean", "pool", "last"], "dropout": dropout},
    "output": {"class": "softmax", "from": "all", "loss": "ce"},
}
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
weight_averaging = "window"
learning_rate_plateau = {"patience": 1, "factor": 0.9}
