dropout = config.float("dropout", 0.2)
train, dev = ({"class": "MaskedText", "path": f"{key}.txt"} for key in ("train", "dev"))
network = {
    "words": {"class": "linear", "n_out": 4, "word_dropout": dropout},
    "near": {"class": "conv", "from": "words", "filter_size": 3, "n_out": 4},
    "hidden": {"class": "gather", "from": "near", "position": "data:positions"},
    "output": {"class": "softmax", "from": "hidden", "tie_to": "words", "loss": "sampling_loss"},
}
network["output"]["loss_opts"] = {"num_sampled": 5}
optimizer = {"class": "sgd", "momentum": 0.9}
weight_averaging = "exponential"
