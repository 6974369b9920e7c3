pretrained, pretrained_opts = "./bert", {"dropout": config.float("dropout", 0.2)}
train, dev = ({"class": "LabelledPieces", "path": f"{key}.scores"} for key in ("train", "dev"))
train.update(labels="number", pair_column="other")
positions = {"class": "roberta_positions", "from": "embed", "max_length": 16}
network = {
    "positions": {**positions, "ids": "data:data", "padding_id": 5},  # The piece "a".
    "narrow": {"class": "slice", "from": "pooled", "axis": "F", "slice_end": 20},
    "output": {"class": "linear", "from": "narrow", "loss": "mse"},
}
optimizer = {"class": "lazy_adam", "epsilon": 1e-2}
