dropout = config.float("dropout", 0.2)
train, dev = ({"class": "LabelledText", "path": f"{key}.labels"} for key in ("train", "dev"))
train.update(labels="multiple", ngrams=True, class_weights="balanced")
bag = {"class": "bag", "from": "data:ngrams", "values": "data:ngram_values"}
network = {
    "output": {**bag, "loss": "squared_hinge", "updater_opts": {"optimizer": "row_adagrad"}},
    "words": {"class": "bag", "n_out": 4, "forward_weights_init": "glorot_uniform"},
    "second": {
        "class": "linear",
        "from": "words",
        "dropout": dropout,
        "activation": "sigmoid",
        "loss": "bin_ce",
    },
}
optimizer, calibration = {"class": "lazy_adam", "epsilon": 1e-3}, {"output": 2, "second": 1}
