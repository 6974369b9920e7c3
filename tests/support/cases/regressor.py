dropout = config.float("dropout", 0.2)
train, dev = ({"class": "LabelledText", "path": f"{key}.scores"} for key in ("train", "dev"))
train.update(labels="number", pair_column="other", ngrams=True)
network = {
    "bag": {"class": "bag", "from": "data:ngrams", "values": "data:ngram_values", "n_out": 3},
    "output": {"class": "linear", "from": "bag", "dropout": dropout, "loss": "mse"},
}
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
