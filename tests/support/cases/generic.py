dropout = config.float("dropout", 0.2)
train, dev = {"class": "NoisyWaves", "count": 30}, {"class": "NoisyWaves", "count": 101, "seed": 1}
network = {
    "hidden": {"class": "rec", "unit": "gru", "n_out": 2, "dropout": dropout},
    "mixed": {"class": "add_mean", "from": "hidden", "of": "data"},
    "output": {"class": "linear", "from": "mixed", "loss": "mse", "target": "clean"},
    "echo": {"class": "linear", "from": "hidden", "loss": "mse", "target": "data"},
}
optimizer, loss_reduction = {"class": "adam", "epsilon": 1e-3}, "token"
