model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 5
eval_steps = 99
train = {
    "class": "LabelledText",
    "path": "train.csv",
    "labels": "number",
    "pair_column": "other",
    "held_out": 0.2,
    "split_seed": 2,
    "ngrams": {"words": [1], "characters": [3], "min_count": 3},
}
network = {
    "bag": {"class": "bag", "from": "data:ngrams", "values": "data:ngram_values", "n_out": 1},
    "embed": {"class": "linear", "n_out": 2},
    "mean": {"class": "reduce", "from": "embed", "mode": "mean"},
    "output": {"class": "linear", "from": ["bag", "mean"], "loss": "mse"},
}
