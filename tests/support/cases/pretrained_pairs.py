pretrained, pretrained_opts = "./bert", {"dropout": config.float("dropout", 0.2)}
train, dev = ({"class": "LabelledPieces", "path": f"{key}.scores"} for key in ("train", "dev"))
train.update(labels="number", pair_column="other")
network = {"output": {"class": "linear", "from": "pooled", "loss": "mse"}}
optimizer = {"class": "lazy_adam", "epsilon": 1e-2}
