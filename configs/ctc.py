"""A bidirectional LSTM with CTC, from ready float features to labels, as for handwriting.

tfseq-train --config configs/ctc.py --set train.files=TRAIN.hdf --set dev.files=DEV.hdf

The files are RETURNN's HDF or NumPy's .npz, and may be lists. Without dev.files, a share of the
training data is held out.
"""

model = "runs/ctc"
units = config.int("units", 96)  # Of each direction.
num_layers = config.int("num_layers", 2)
dropout = config.float("dropout", 0.2)
beam_width = config.int("beam_width", 8)

# Data
train = {
    "class": "Arrays",
    "normalize": True,
    # Shuffled bins of 64 sequences are each sorted by length, so that batches need little padding.
    "seq_ordering": "laplace:.64",
}
dev = {"class": "Arrays"}
test = {"class": "Arrays"}
max_seqs = 16  # The most sequences in a batch.
batch_size = 20_000  # The most frames in a batch, padding included.

# Network: each level has an LSTM for each direction, and both read both of the level below.
network = {}
below = ["data"]
for level in range(num_layers):
    lstm = {
        "class": "rec",
        "from": below,
        "unit": "lstm",
        "n_out": units,
        "dropout": dropout,
        "dropout_axis": "*",  # Each element of the input drops by itself.
    }
    network[f"forward{level}"] = {**lstm, "direction": 1}
    network[f"backward{level}"] = {**lstm, "direction": -1}
    below = [f"forward{level}", f"backward{level}"]

# CTC sums over all alignments, so the labels need not say which frames they belong to.
network["output"] = {
    "class": "softmax",
    "from": below,
    "loss": "ctc",
    "loss_opts": {"beam_width": beam_width},
}

# Training
optimizer = {"class": "adam"}
learning_rate = 0.005
learning_rate_schedule = "linear"
loss_reduction = "token"  # The mean over the batch's labels, in place of their sum.
gradient_clip_global_norm = 5.0
num_epochs = 12

# Evaluation and checkpoints
best_metric = "error"
cleanup_old_models = {"keep_best_n": 1}
