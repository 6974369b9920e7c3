"""Pretrains the encoder of configs/tagger.py on plain text, by guessing hidden words.

tfseq-train --config configs/masked_words.py --set train.path=TEXT --set dev.path=MORE_TEXT
tfseq-train --config configs/tagger.py --set load=runs/masked_words --set model=runs/tuned ...

The tagger takes over the vocabulary, so put the words of its training data into TEXT too.
"""

import os

model = "runs/masked_words"
units = config.int("units", 128)  # Of each direction.
depth = config.int("depth", 2)
residual = config.bool("residual", True)
dropout = config.float("dropout", 0.1)

# Data
train = {
    "class": "MaskedText",
    "path": "data/train.txt",
    "tokenizer": "words",
    "lowercase": True,
    "vocabulary": {"max_size": 20_000, "min_count": 2},  # The softmax's cost grows with its size.
}
dev = {"class": "MaskedText"}  # Without a file of its own, a share of train is held out.
if not config.has("train.path") and os.path.exists("data/dev.txt"):
    dev["path"] = "data/dev.txt"  # It belongs to the default training file only.
max_seqs = 64  # The most sentences in a batch.
batch_size = 2000  # The most words in a batch, padding included.

# Network: the encoder has the tagger's names and sizes, so that `load` finds its weights.
drop = {"dropout": dropout, "dropout_axis": "*"}  # Each element of a layer's input drops by itself.
network = {
    # A linear layer on ids is an embedding.
    "words": {
        "class": "linear",
        "n_out": 100,
        "with_bias": False,
        "forward_weights_init": "random_uniform(-0.05, 0.05)",
        "word_dropout": dropout,  # It makes words unknown at random, which trains that vector.
    },
    # A small RNN over each word's bytes gives even an unknown word a vector of its own.
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 64},
    "level0": {"class": "copy", "from": ["words", "spelling"]},  # `copy` concatenates its sources.
}

# Each further level is a bidirectional LSTM on the level below.
for level in range(1, depth + 1):
    below = f"level{level - 1}"
    lstm = {"class": "rec", "from": below, "unit": "lstm", "n_out": units, **drop}
    network[f"forward{level}"] = lstm
    network[f"backward{level}"] = {**lstm, "direction": -1}
    both = {"class": "copy", "from": [f"forward{level}", f"backward{level}"]}
    if residual and level > 1:  # Level 0 has another width, so it cannot be added.
        network[f"both{level}"] = both
        network[f"level{level}"] = {
            "class": "combine",
            "kind": "add",
            "from": [f"both{level}", below],
        }
    else:
        network[f"level{level}"] = both

# Only the hidden words are guessed. `guess` has the word vectors' width, to share that table.
network["hidden"] = {"class": "gather", "from": f"level{depth}", "position": "data:positions"}
network["guess"] = {"class": "linear", "from": "hidden", "n_out": 100, **drop}
network["output"] = {"class": "softmax", "from": "guess", "tie_to": "words", "loss": "ce"}

# Training
optimizer = {"class": "adam"}
learning_rate = 0.005
learning_rate_schedule = "linear"
warmup = 0.03  # A share of the run.
gradient_clip_global_norm = 200  # It is large because the loss is a sum over the batch's words.
num_epochs = 5

# Evaluation and checkpoints
eval_steps = 1000
log_steps = 200
cleanup_old_models = {"keep_best_n": 1}
