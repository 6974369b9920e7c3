model = "run"
save_steps = 9
num_steps = 20
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
learning_rate = 0.02
learning_rate_schedule = "linear"
max_seqs = 6
eval_steps = 4
best_metric = "score"
refit = 0.4
calibration = {"output": 3, "conv": 0.6}
train = {
    "class": "LabelledText",
    "path": "train.csv",
    "lowercase": True,
    "held_out": 0.25,
    "ngrams": {"words": [1, 2], "characters": [3], "min_count": 2},
}
test = {"class": "LabelledText", "path": "test.csv"}
network = {
    "output": {
        "class": "bag",
        "from": "data:ngrams",
        "values": "data:ngram_values",
        "loss": "squared_hinge",
        "bias_init": -1,
        "updater_opts": {"optimizer": "row_adagrad", "learning_rate_multiplier": 10},
    },
    "embed": {"class": "linear", "n_out": 2, "with_bias": False},
    "pool": {"class": "sequence_conv_pool", "from": "embed", "context_len": 3, "n_out": 3},
    "conv": {"class": "softmax", "from": "pool", "loss": "ce", "dropout": 0.2},
}
