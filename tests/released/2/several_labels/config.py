model = "run"
save_steps = 15
num_steps = 20
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
learning_rate = 0.1
learning_rate_schedule = "linear"
max_seqs = 6
eval_steps = 6
best_metric = "score"
refit = 0.4
calibration = True
train = {
    "class": "LabelledText",
    "path": "train.csv",
    "labels": "multiple",
    "class_weights": "balanced",
    "held_out": 0.25,
    "ngrams": {"words": [1], "characters": [4], "min_count": 2},
}
test = {"class": "LabelledText", "path": "test.csv"}
network = {
    "output": {
        "class": "bag",
        "from": "data:ngrams",
        "values": "data:ngram_values",
        "loss": "bin_ce",
    },
}
