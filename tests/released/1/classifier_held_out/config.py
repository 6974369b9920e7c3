model, max_seqs, save_steps, num_steps = "run", 2, 9, 40
train = {
    "class": "LabelledText",
    "path": "data.csv",
    "held_out": 0.25,
    "split_seed": 3,
    "lowercase": True,
}
optimizer, learning_rate = {"class": "lazy_adam", "epsilon": 1e-3}, 0.05
weight_averaging = {"class": "window", "max_average_window": 4}
eval_steps, early_stopping, learning_rate_plateau = 7, 1, {"patience": 1}
network = {
    "embed": {"class": "linear", "n_out": 2, "with_bias": False, "word_dropout": 0.2},
    "mean": {"class": "reduce", "from": "embed", "mode": "mean"},
    "output": {
        "class": "softmax",
        "from": "mean",
        "loss": "ce",
        "dropout": 0.2,
        "dropout_noise_shape": {"*": None},
    },
}
