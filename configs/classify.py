"""The classifier to start with: a linear model of n-grams, blended with a small convolution.

tfseq-train --config configs/classify.py --set train.path=TRAIN   # and perhaps dev.path=DEV

The file first describes this model for one label per text. Three variants at its end adjust it:
--set train.labels=multiple, --set train.labels=number, and --set fast=True for the n-grams alone.
"""

model = "runs/classify"
labels = config.value("train.labels", "single")
fast = config.bool("fast", False)
if fast and config.float("dropout", 0):
    raise ValueError("dropout has no effect with fast=True; remove one of them")
dropout = config.float("dropout", 0.5)

# Data
train = {
    "class": "LabelledText",
    "path": "data/train.tsv",
    "lowercase": True,
    "vocabulary": {"min_count": 2, "max_size": 200_000},  # The words that the convolution reads.
    "ngrams": True,  # This adds the data keys `ngrams` and `ngram_values`.
}
dev = {"class": "LabelledText"}  # Without a file of its own, a share of train is held out.
test = {"class": "LabelledText", "path": "data/test.tsv"}
max_seqs = 64  # The most texts in a batch.
batch_size = 20_000  # The most words in a batch, padding included.

# Network: two classifiers side by side, each with its own loss.
network = {
    # The first is a linear SVM on the tf-idf values of word and character n-grams.
    "output": {
        "class": "bag",
        "from": "data:ngrams",
        "values": "data:ngram_values",
        "loss": "squared_hinge",
        "bias_init": -1,  # The hinge wants -1 for a wrong label, and most labels are wrong.
        # Most n-grams are rare, and so need large steps. Adagrad slows the frequent ones down.
        "updater_opts": {"optimizer": "row_adagrad", "learning_rate_multiplier": 40},
    },
    # The second embeds the words, convolves each three of them, and takes the maximum over time.
    "embed": {
        "class": "linear",
        "n_out": 64,
        "with_bias": False,
        "forward_weights_init": "random_uniform(-0.05, 0.05)",
    },
    "pool": {
        "class": "sequence_conv_pool",
        "from": "embed",
        "context_len": 3,
        "n_out": 192,
        "activation": "relu",
        "dropout": 0.4 * dropout,
        "dropout_axis": ["B", "T"],  # Whole words drop, so this rate is lower.
    },
    "conv": {
        "class": "softmax",
        "from": "pool",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1},
        "dropout": dropout,
        "dropout_axis": "*",  # Each element drops by itself.
    },
}
# The answer is a weighted sum of the two layers' logits. The weights are fitted on dev, starting
# from these. The SVM's is larger, since its scores lie near -1 and 1.
calibration = {"output": 3, "conv": 0.6}

# Training
optimizer = {"class": "lazy_adam"}  # It updates only the embeddings that a batch uses.
learning_rate = 0.004
learning_rate_schedule = "linear"
num_epochs = [[500, 28], [10_000, 11], [1_000_000, 2.5]]  # Pairs of [examples, epochs].
refit = 0.45  # The last 45% of the run also trains on the held-out share.
if config.has("dev.path"):
    refit = 0  # Nothing is held out then.
cross_validation = True  # It replaces the held-out share and the refit, if the data is small.

# Evaluation and checkpoints
eval_steps = 0.19  # A share of the run: dev is scored twice, and again where the refit begins.
best_metric = "score"  # On a small dev set, accuracy would pick by luck.
log_steps = 200
save_steps = 5000
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}

# Variant: a text has any number of labels, so each label gets a sigmoid of its own.
if labels == "multiple":
    network["output"]["updater_opts"]["learning_rate_multiplier"] = 10
    network["conv"]["class"] = "linear"
    network["conv"]["activation"] = "sigmoid"
    network["conv"]["loss"] = "bin_ce"
    network["conv"]["loss_opts"] = {"over_classes": "sum"}
    network["conv"]["bias_init"] = -3  # Each label starts at a probability of 5%.

# Variant: the label is a number, so both models become regressions.
if labels == "number":
    network["output"]["loss"] = "mse"
    network["output"]["bias_init"] = 0  # The numbers are scaled to a mean of 0.
    network["output"]["updater_opts"]["learning_rate_multiplier"] = 10
    network["conv"]["class"] = "linear"
    network["conv"]["loss"] = "mse"
    del network["conv"]["loss_opts"]
    calibration = {"output": 1, "conv": 0.2}

# Variant: only the linear model, on fewer n-grams and for fewer epochs.
if fast:
    network = {"output": network["output"]}
    calibration = {"output": calibration["output"]}
    train["ngrams"] = {"words": [1, 2], "characters": [2, 3, 4], "min_count": 2}
    max_seqs = 128
    num_epochs = [[500, 8], [10_000, 4], [1_000_000, 2]]
    eval_steps = 0.9
