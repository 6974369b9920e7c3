"""Learns in a minute, with no download, to name digits in reverse.

tfseq-train --config configs/translate_toy.py
echo 3 1 4 1 5 | tfseq-predict --config configs/translate_toy.py
"""

model = "runs/translate_toy"
dropout = config.float("dropout", 0.0)

# Data: the pairs are generated, and each seed gives other ones.
train = {"class": "ReversedDigits", "pairs": 20_000, "seed": 1}
dev = {"class": "ReversedDigits", "pairs": 200, "seed": 2}
test = {"class": "ReversedDigits", "pairs": 200, "seed": 3}
max_seqs = 32  # The most pairs in a batch.

# Network
# The decoder is one step of a loop. In it, "prev:NAME" is a layer's output at the step before, and
# "base:NAME" is a layer of the network outside.
decoder = {
    "embed": {"class": "linear", "from": "prev:output", "n_out": 16},
    # Dot attention compares the state with the encoder's output, so both are 48 wide.
    "state": {"class": "rnn_cell", "from": ["embed", "prev:context"], "unit": "gru", "n_out": 48},
    "context": {"class": "dot_attention", "from": "state", "base": "base:encoder"},
    "prob": {"class": "softmax", "from": ["state", "context"], "loss": "ce", "dropout": dropout},
    # In training this is the true symbol, and in search the beam's choice.
    "output": {"class": "choice", "from": "prob", "beam_size": 3},
    "end": {"class": "compare", "from": "output", "value": 0},  # Symbol 0 ends a sentence.
}
network = {
    # The encoder is a bidirectional GRU, and `copy` concatenates its two directions.
    "embed": {"class": "linear", "n_out": 16},
    "ahead": {"class": "rec", "from": "embed", "unit": "gru", "n_out": 24},
    "back": {"class": "rec", "from": "embed", "unit": "gru", "n_out": 24, "direction": -1},
    "encoder": {"class": "copy", "from": ["ahead", "back"]},
    # This runs the decoder's loop, once for each symbol of the target.
    "output": {"class": "rec", "from": [], "target": "classes", "unit": decoder},
}

# Training
optimizer = {"class": "adam"}
learning_rate = 0.01
learning_rate_schedule = "linear"
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 2

# Evaluation
log_steps = 250
eval_steps = 250
