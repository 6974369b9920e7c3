"""The classifier to start with: a linear model of n-grams, blended with a small convolution.

tfseq-train --config configs/classify.py --set train.path=TRAIN   # and perhaps dev.path=DEV

--set fast=True keeps only the n-grams. train.labels may be "multiple" or "number".
"""

model = "runs/classify"
fast = config.bool("fast", False)
if fast and config.float("dropout", 0):
    raise ValueError("dropout has no effect with fast=True; remove one of them")
dropout = config.float("dropout", 0.5)
labels = config.value("train.labels", "single")

train = {
    "class": "LabelledText",
    "path": "data/train.tsv",
    "lowercase": True,
    "vocabulary": {"min_count": 2, "max_size": 200_000},
    "ngrams": {"words": [1, 2], "characters": [2, 3, 4], "min_count": 2} if fast else True,
}
dev = {"class": "LabelledText"}
test = {"class": "LabelledText", "path": "data/test.tsv"}
max_seqs = 128 if fast else 64
batch_size = 20_000

network = {
    "output": {
        "class": "bag",
        "from": "data:ngrams",
        "values": "data:ngram_values",
        "loss": "mse" if labels == "number" else "squared_hinge",
        "bias_init": 0 if labels == "number" else -1,
        "updater_opts": {
            "optimizer": "row_adagrad",
            "learning_rate_multiplier": 40 if labels == "single" else 10,
        },
    },
}
calibration = {"output": 1 if labels == "number" else 3}

if not fast:
    heads = {
        "multiple": {
            "class": "linear",
            "activation": "sigmoid",
            "loss": "bin_ce",
            "loss_opts": {"over_classes": "sum"},
            "bias_init": -3,
        },
        "number": {"class": "linear", "loss": "mse"},
    }
    softmax = {"class": "softmax", "loss": "ce", "loss_opts": {"label_smoothing": 0.1}}
    network["embed"] = {
        "class": "linear",
        "n_out": 64,
        "with_bias": False,
        "forward_weights_init": "random_uniform(-0.05, 0.05)",
    }
    network["pool"] = {
        "class": "sequence_conv_pool",
        "from": "embed",
        "context_len": 3,
        "n_out": 192,
        "activation": "relu",
        "dropout": 0.4 * dropout,
        "dropout_axis": ["B", "T"],
    }
    network["conv"] = {
        **heads.get(labels, softmax),
        "from": "pool",
        "dropout": dropout,
        "dropout_axis": "*",
    }
    calibration["conv"] = calibration["output"] / 5

optimizer = {"class": "lazy_adam", "epsilon": 1e-8}
learning_rate = 0.004
learning_rate_schedule = "linear"
# Pairs of [examples, epochs].
num_epochs = [[500, 8], [10_000, 4], [1e6, 2]] if fast else [[500, 28], [10_000, 11], [1e6, 2.5]]
refit = 0 if config.has("dev.path") else 0.45
eval_steps = 0.9 if fast else 0.19
best_metric = "score"  # On a small dev set, accuracy would pick by luck.

log_steps = 200
save_steps = 5000
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
