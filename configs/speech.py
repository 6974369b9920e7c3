"""A speech recogniser from audio files: convolutions and bidirectional LSTMs with CTC.

tfseq-train --config configs/speech.py --set train.path=TRAIN.tsv --set dev.path=DEV.tsv

A table has the path of each recording, and its transcript. Without dev.path, a share of the
training data is held out. `--set train.symbols=500` learns subwords in place of characters.
"""

model = "runs/speech"
units = config.int("units", 128)  # Of each direction.
num_layers = config.int("num_layers", 2)
stride = config.int("stride", 3)  # The frames of 10 ms in a step. Each symbol needs a step.
dropout = config.float("dropout", 0.1)
beam_width = config.int("beam_width", 16)

# Data
train = {"class": "Audio", "num_mels": 64}
dev = {"class": "Audio"}
test = {"class": "Audio"}
max_seqs = 16  # The most recordings in a batch.
batch_size = 12_000  # The most frames in a batch, padding included.

# Network
masks = {} if dropout else {"feature_masks": 0, "time_masks": 0}
convolution = {"class": "conv", "n_out": 3 * units // 2, "activation": "gelu"}
network = {
    "masked": {"class": "spec_augment", **masks},
    "conv0": {**convolution, "from": "masked", "filter_size": 7, "strides": stride},
    "norm0": {"class": "layer_norm", "from": "conv0"},
    "conv1": {**convolution, "from": "norm0", "filter_size": 5},
    "norm1": {"class": "layer_norm", "from": "conv1"},
}
# Each level has an LSTM for each direction, and both read both of the level below.
dropped = {"dropout": dropout, "dropout_axis": "*"}  # Each element drops by itself.
below = ["norm1"]
for level in range(num_layers):
    lstm = {"class": "rec", "from": below, "unit": "lstm", "n_out": units, **dropped}
    network[f"forward{level}"] = {**lstm, "direction": 1}
    network[f"backward{level}"] = {**lstm, "direction": -1}
    below = [f"forward{level}", f"backward{level}"]

# CTC sums over all alignments, so a transcript need not say when its words are spoken.
network["output"] = {
    "class": "softmax",
    "from": below,
    "loss": "ctc",
    "loss_opts": {"beam_width": beam_width},
    **dropped,
}

# Training
optimizer = {"class": "adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.003
learning_rate_schedule = "linear"
warmup = 0.05  # A share of the run.
loss_reduction = "token"  # The mean over the batch's symbols, in place of their sum.
gradient_clip_global_norm = 2.0
num_epochs = 16

# Evaluation and checkpoints
eval_steps = 0.1
cleanup_old_models = {"keep_best_n": 1}
