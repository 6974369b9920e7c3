"""A tagger: word vectors and a byte-level word encoder under stacked bidirectional LSTMs.

tfseq-train --config configs/tagger.py --set train.path=TRAIN --set dev.path=DEV

It predicts UPOS from CoNLL-U, and the last column from a plain column file. Further choices:
--set train.label_column=xpos, --set crf=True, --set network.words.trainable=False
"""

import os

model = "runs/tagger"
units = config.int("units", 128)  # Of each direction.
depth = config.int("depth", 2)
residual = config.bool("residual", True)
dropout = config.float("dropout", 0.33)

# Data: the vocabulary is in lower case, and the layer `spelling` still sees the capitals.
train = {"class": "TaggedText", "path": "data/train.conllu", "lowercase": True}
dev = {"class": "TaggedText"}  # Without a file of its own, a share of train is held out.
test = {"class": "TaggedText", "path": "data/test.conllu"}
if not config.has("train.path") and os.path.exists("data/dev.conllu"):
    dev["path"] = "data/dev.conllu"  # It belongs to the default training file only.
max_seqs = 32  # The most sentences in a batch.
batch_size = 1000  # The most words in a batch, padding included.

# Network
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

network["output"] = {"class": "softmax", "from": f"level{depth}", "loss": "ce", **drop}
if config.bool("crf", False):  # A CRF also learns which tags follow each other.
    network["output"]["class"] = "crf"

# Training
optimizer = {"class": "lazy_adam"}  # It updates only the word vectors that a batch uses.
learning_rate = 0.005
learning_rate_schedule = "linear"
warmup = 0.03  # A share of the run.
gradient_clip_global_norm = 200  # It is large because the loss is a sum over the batch's words.
num_epochs = 15

# Logs and checkpoints
log_steps = 200
save_steps = 1000
cleanup_old_models = {"keep_best_n": 1}
