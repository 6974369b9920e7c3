dropout = config.float("dropout", 0.2)
train = {"class": "Audio", "path": "train.tsv", "num_mels": 6}
dev = {"class": "Audio", "path": "dev.tsv"}
masks = {} if dropout else {"feature_masks": 0, "time_masks": 0}
network = {
    "masked": {"class": "spec_augment", **masks},
    "strided": {"class": "conv", "from": "masked", "n_out": 4, "filter_size": 4, "strides": 2},
    "pooled": {"class": "pool", "from": "strided", "mode": "max", "pool_size": 3, "strides": 2},
    "back": {"class": "rec", "from": "pooled", "n_out": 3, "direction": -1, "dropout": dropout},
    "output": {"class": "softmax", "from": "back", "loss": "ctc", "loss_opts": {"beam_width": 3}},
}
optimizer, loss_reduction = {"class": "adam", "epsilon": 1e-3}, "token"
