"""The architecture of PaddlePaddle's translation demo, at its own sizes.

Not trained to the end with tfseq.

tfseq-train --config configs/translate_paddle.py --set train.source=TRAIN.fr \
    --set train.target=TRAIN.en --set dev.source=DEV.fr --set dev.target=DEV.en
"""

import os

model = "runs/translate_paddle"
size = config.int("size", 512)  # Of the embeddings and of every GRU.
dropout = config.float("dropout", 0.0)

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

train["vocabulary"] = {"max_size": 30_000}  # Whole words, and no subwords.
max_seqs = 50  # The most pairs in a batch.
max_seq_length = 80  # Training leaves out longer pairs.

# Network
gates_size = 3 * size  # `gru_step` takes the inputs of its two gates and of its candidate.
projection = {"class": "linear", "with_bias": False}
clipped = {"error_clipping_threshold": 50}  # It keeps gradients from exploding over the steps.
encoder_gru = {"class": "rec", "unit": "gru", "n_out": size, "unit_opts": clipped}

# The decoder is one step of a loop. In it, "prev:NAME" is a layer's output at the step before, and
# "base:NAME" is a layer of the network outside.
decoder = {
    "embed": {**projection, "from": "prev:output", "n_out": size},
    # The previous state asks attention where to look in the source.
    "query": {**projection, "from": "prev:state", "n_out": size},
    "context": {
        "class": "additive_attention",
        "from": "query",
        "base": "base:encoder",
        "base_ctx": "base:keys",
    },
    # The GRU reads the previous word, and what attention found.
    "from_embed": {**projection, "from": "embed", "n_out": gates_size},
    "from_context": {**projection, "from": "context", "n_out": gates_size},
    "gates": {"class": "combine", "kind": "add", "from": ["from_embed", "from_context"]},
    "state": {
        "class": "gru_step",
        "from": "gates",
        "n_out": size,
        "initial_state": "base:start",
        "gate_dropout": dropout,
        **clipped,
    },
    "prob": {"class": "softmax", "from": "state", "loss": "ce"},
    # In training this is the true word, and in search the beam's choice.
    "output": {"class": "choice", "from": "prob", "beam_size": 3, "length_normalization": False},
    "end": {"class": "compare", "from": "output", "value": 0},  # Symbol 0 ends a sentence.
}
network = {
    # The encoder is a bidirectional GRU.
    "source_embed": {**projection, "from": "data", "n_out": size},
    "ahead": {**encoder_gru, "from": "source_embed"},
    "back": {**encoder_gru, "from": "source_embed", "direction": -1},
    "encoder": {"class": "copy", "from": ["ahead", "back"]},
    "keys": {**projection, "from": "encoder", "n_out": size},
    # The backward GRU ends at the first word, and the decoder starts from its state there.
    "first": {"class": "get_last_hidden_state", "from": "back"},
    "start": {**projection, "from": "first", "n_out": size, "activation": "tanh"},
    "output": {
        "class": "rec",
        "from": [],
        "target": "classes",
        "unit": decoder,
        "max_seq_len": 250,  # The longest translation.
    },
    "decision": {"class": "decide", "from": "output"},  # The best of the beam.
}

# Training
optimizer = {"class": "adam"}
learning_rate = 5e-4
num_epochs = 16

# Checkpoints
save_steps = 1000
# Beside the latest and the best checkpoints, keep those of epochs 4, 5, 8, 10 and so on. This
# pattern thins out as the run grows.
cleanup_old_models = {"keep": "returnn"}
