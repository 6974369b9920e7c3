"""A Transformer translator, tuned for a corpus of tens of thousands of pairs.

tfseq-train --config configs/transformer_translate.py \
    --set train.source=TRAIN.en --set train.target=TRAIN.de \
    --set dev.source=DEV.en --set dev.target=DEV.de

For a TSV, set train.path and dev.path instead.
"""

import os

model = "runs/transformer_translate"
width = config.int("width", 128)
dropout = config.float("dropout", 0.2)

# Data
train = {"class": "ParallelText"}
dev = {"class": "ParallelText"}  # Without files of its own, a share of train is held out.
test = {"class": "ParallelText"}

# The default files. A data set is either a `source` and a `target` file, or one TSV in `path`.
if not config.has("train.path"):
    train.update(source="data/train.source", target="data/train.target")
if not config.has("test.path"):
    test.update(source="data/test.source", target="data/test.target")
has_own_files = config.has("train.path") or config.has("train.source") or config.has("dev.path")
if not has_own_files and os.path.exists("data/dev.source"):
    dev.update(source="data/dev.source", target="data/dev.target")

train["subwords"] = 4000  # The pieces to learn. With few of them, each is frequent enough to train.
max_seqs = 200  # The most pairs in a batch.
batch_size = 1500  # The most rows times their longest length.
max_seq_length = 100  # Training leaves out longer pairs.
if config.value("train.subwords") == "characters":
    max_seq_length = 400

# Network: the encoder and the decoder are built from the same three kinds of layer.
embedding = {
    "class": "linear",
    "n_out": width,
    "with_bias": False,
    # Each vector starts with a length of about 1, which suits the softmax that shares the table.
    # A layer norm then scales it up to the size of the positional encoding.
    "forward_weights_init": f"random_normal(0, {width**-0.5})",
}
positions = {"class": "positional_encoding", "add_to_input": True}
blocks = {
    "class": "transformer",
    "num_layers": 3,
    "num_heads": 4,
    "ff_dim": 3 * width,
    "block_dropout": dropout,  # This one acts within the blocks, and the next on their input.
    "dropout": dropout,
    "dropout_axis": "*",  # Each element drops by itself.
}

# The decoder is one step of a loop. In it, "prev:NAME" is a layer's output at the step before, and
# "base:NAME" is a layer of the network outside.
decoder = {
    "embed": {**embedding, "from": "prev:output"},
    "scaled": {"class": "layer_norm", "from": "embed"},
    "placed": {**positions, "from": "scaled"},
    # With a `base`, each block also attends to the encoder's output.
    "blocks": {**blocks, "from": "placed", "attention_left_only": True, "base": "base:encoder"},
    "prob": {
        "class": "softmax",
        "from": "blocks",
        "tie_to": "embed",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1},
    },
    # In training this is the true symbol, and in search the beam's choice.
    "output": {"class": "choice", "from": "prob", "beam_size": 5},
    "end": {"class": "compare", "from": "output", "value": 0},  # Symbol 0 ends a sentence.
}
network = {
    "source_embed": embedding,
    "source_scaled": {"class": "layer_norm", "from": "source_embed"},
    "source_placed": {**positions, "from": "source_scaled"},
    "encoder": {**blocks, "from": "source_placed"},
    "output": {"class": "rec", "from": [], "target": "classes", "unit": decoder},
    "decision": {"class": "decide", "from": "output"},  # The best of the beam.
}

# Training
optimizer = {"class": "adam", "beta_2": 0.98, "weight_decay": 0.1}
learning_rate = 0.003
learning_rate_schedule = "linear"
warmup = 0.06  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 42

# Evaluation and checkpoints
eval_steps = 2000
save_steps = 500
cleanup_old_models = {"keep_best_n": 1}
