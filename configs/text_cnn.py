"""A text classifier: convolutions of widths 2, 3 and 4 over word embeddings, max-pooled.

tfseq-train --config configs/text_cnn.py --set train.path=TRAIN --set dev.path=DEV

train.labels may be "multiple" or "number".
"""

model = "runs/text_cnn"
labels = config.value("train.labels", "single")
dropout = config.float("dropout", 0.5)

# Data
train = {
    "class": "LabelledText",
    "path": "data/train.tsv",
    "tokenizer": "words",
    "vocabulary": {"max_size": 640_000},  # Up to this size, no word is dropped for being rare.
}
dev = {"class": "LabelledText"}  # Without a file of its own, a share of train is held out.
test = {"class": "LabelledText", "path": "data/test.tsv"}
max_seqs = 64  # The most texts in a batch.
batch_size = 20_000  # The most words in a batch, padding included.

# Network: each convolution reads `context_len` words at a time, and keeps its maximum over time.
conv_pool = {"class": "sequence_conv_pool", "from": "embed", "n_out": 128, "L2": 1e-4}
network = {
    # A linear layer on ids is an embedding.
    "embed": {
        "class": "linear",
        "n_out": 128,
        "with_bias": False,
        "forward_weights_init": "random_uniform(-0.01, 0.01)",
        "embedding_dropout": dropout / 5,  # Whole words drop, so this rate is lower.
        "L2": 1e-4,
    },
    "conv2": {**conv_pool, "context_len": 2},
    "conv3": {**conv_pool, "context_len": 3},
    "conv4": {**conv_pool, "context_len": 4},
    "output": {
        "class": "softmax",
        "from": ["conv2", "conv3", "conv4"],
        "loss": "ce",
        "dropout": dropout,
        "dropout_noise_shape": {"*": None},  # Each element drops by itself.
        "L2": 1e-4,
    },
}

# Variant: a text has any number of labels, so each label gets a sigmoid of its own.
if labels == "multiple":
    network["output"]["class"] = "linear"
    network["output"]["activation"] = "sigmoid"
    network["output"]["loss"] = "bin_ce"
    network["output"]["loss_opts"] = {"over_classes": "sum"}

# Variant: the label is a number.
if labels == "number":
    network["output"]["class"] = "linear"
    network["output"]["loss"] = "mse"

# Training
optimizer = {"class": "lazy_adam"}  # It updates only the embeddings that a batch uses.
learning_rate = 0.001
gradient_clip_global_norm = 100  # It is large because the loss is a sum over the batch's texts.
# Evaluation and prediction use the mean of the weights over a window of the latest updates.
weight_averaging = {"class": "window", "average_window": 0.5}
num_epochs = 20
early_stopping = 4  # The run ends after four evaluations without a new best.

# Logs and checkpoints
log_steps = 500
save_steps = 10_000
cleanup_old_models = {"keep_best_n": 1}
