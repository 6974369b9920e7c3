dropout = config.float("dropout", 0.2)
pretrained = "./bert"
pretrained_opts = {"dropout": dropout, "frozen": 2}
train = {"class": "TextPairs", "path": "train.scores"}
dev = {"class": "TextPairs", "path": "dev.scores"}
block = {"class": "transformer", "num_layers": 1, "num_heads": 2, "ff_dim": 4}
block |= {"block_dropout": dropout, "attention_dropout": dropout}
network = {
    "distances": {"class": "distance_bias", "from": "encoder", "num_heads": 2, "num_buckets": 8},
    "relative": {**block, "from": "encoder", "bias": "distances"},
    "reduced": {"class": "reduce", "from": "relative"},
    "output": {"class": "copy", "from": "sentence", "loss": "cosine"},
}
network["output"]["loss_opts"] = {"sharpness": 3}
optimizer = {"class": "lazy_adam", "epsilon": 1e-2}
