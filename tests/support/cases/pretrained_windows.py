pretrained, pretrained_opts = "./bert", {"dropout": config.float("dropout", 0.2)}
train, dev = ({"class": "LabelledPieces", "path": f"{key}.labels"} for key in ("train", "dev"))
train["window"] = 8
network = {"output": {"class": "softmax", "from": "pooled", "loss": "ce"}}
optimizer = {"class": "lazy_adam", "epsilon": 1e-2}
