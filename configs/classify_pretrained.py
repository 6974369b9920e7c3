"""A classifier on a pretrained encoder, such as BERT or XLM-RoBERTa, by hub name or folder.

tfseq-train --config configs/classify_pretrained.py --set train.path=TRAIN

train.labels may be "multiple" or "number", and train.pair_column names a second text.
With --set num_steps=0 and no data, it takes the model as it is.
"""

model = "runs/classify_pretrained"
pretrained = "sentence-transformers/all-MiniLM-L6-v2"
labels = config.value("train.labels", "single")
dropout = config.float("dropout", 0.1)
trains = config.int("num_steps") != 0  # Otherwise the model is taken as it is.
has_pairs = config.typed_value("train.pair_column") is not None
has_classes = labels == "single" and not has_pairs  # Each text alone has one of some classes.

# Data, which the pretrained model's own tokenizer cuts into pieces
train = {"class": "LabelledPieces"}
dev = {"class": "LabelledPieces"}  # Without a file of its own, a share of train is held out.
test = {"class": "LabelledPieces"}
max_seqs = 32  # The most texts in a batch.
batch_size = 1024  # The most pieces in a batch, padding included.
min_update_seqs = 16  # Several batches of long texts make one update.

# Network: the pretrained model adds its own layers, and `pooled` is its vector for the whole text.
network = {
    "output": {
        "class": "softmax",
        "from": "pooled",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.05},
        "forward_weights_init": "random_normal(0, 0.02)",
        "dropout": dropout,
        "dropout_axis": "*",  # Each element drops by itself.
    },
}
calibration = trains  # A temperature for the probabilities is fitted on dev.
familiarity = trains and labels == "single"  # Abstention also looks at how unusual a text is.
# Before the first update, the encoder's frozen vectors show which sentences of a long text count,
# and a softmax starts as the logistic regression on them.
head_start = trains and not has_pairs

# Variant: a text has any number of labels, so each label gets a sigmoid of its own.
if labels == "multiple":
    network["output"]["class"] = "linear"
    network["output"]["activation"] = "sigmoid"
    network["output"]["loss"] = "bin_ce"
    network["output"]["loss_opts"] = {"over_classes": "sum"}
    network["output"]["bias_init"] = -3  # Each label starts at a probability of 5%.

# Variant: the label is a number.
if labels == "number":
    network["output"]["class"] = "linear"
    network["output"]["loss"] = "mse"
    del network["output"]["loss_opts"]

# Variant: the head that `transformers` has, which can be exported in that library's format.
standard_head = config.bool("standard_head", False)
if standard_head:
    train["window"] = False
    head_start = False

# Training
# lazy_adam updates only the embeddings that a batch uses. Biases and norms do not decay.
optimizer = {"class": "lazy_adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.002  # This is the rate of the new layers.
pretrained_opts = {
    "dropout": dropout,
    "rate": "auto",  # The encoder's last block gets a share of it, which is less in larger models.
    "frozen": "auto",  # A multilingual model keeps its huge table of embeddings as it is.
    "layer_decay": 0.9,  # Each level below gets 0.9 of the rate of the level above.
    "unit_length": trains and has_classes and not standard_head,
}
if standard_head:
    pretrained_opts["pooler"] = True
learning_rate_schedule = "linear"
warmup = 0.1  # A share of the run.
loss_reduction = "sequence"  # The mean over the batch's texts, in place of their sum.
gradient_clip_global_norm = 1.0

refit = 0.4  # The last 40% of the run also trains on the held-out share.
if config.has("dev.path") or not trains:
    refit = 0  # Nothing is held out then.
cross_validation = trains  # It replaces the held-out share and the refit, if the data is small.

# More examples need fewer epochs. A run with a refit is longer, to leave time for both parts.
epochs_by_examples = {10_000: 5, 50_000: 2, 1_000_000: 1}
num_epochs = [[examples, epochs * (1 + refit)] for examples, epochs in epochs_by_examples.items()]
if has_classes and not standard_head:  # The head has already learned from the examples.
    num_epochs += [[100, 8], [700, 4], [2000, 4]]
else:
    num_epochs += [[500, 12]]

# Evaluation and checkpoints
eval_steps = 0.2  # A share of the run.
save_steps = 500
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}
