dropout = config.float("dropout", 0.2)
train, dev = ({"class": "TaggedText", "path": f"{key}.tags"} for key in ("train", "dev"))
network = {
    "words": {"class": "linear", "n_out": 4, "word_dropout": dropout},
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 3, "embedding": 4},
    "output": {"class": "crf", "from": ["words", "spelling"], "loss": "ce", "dropout": dropout},
}
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
loss_reduction = "sequence"
