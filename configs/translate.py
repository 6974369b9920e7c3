"""An attention GRU translator, tuned for a corpus of tens of thousands of pairs.

tfseq-train --config configs/translate.py --set train.source=TRAIN.en --set train.target=TRAIN.de \
    --set dev.source=DEV.en --set dev.target=DEV.de

For a TSV, set train.path and dev.path instead. translate_toy.py is a simpler one to read first.
"""

import os

model = "runs/translate"
width = config.int("width", 160)  # Of the embeddings.
units = config.int("units", 256)  # Of the decoder's GRUs. The other sizes follow it.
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
max_seqs = 64  # The most pairs in a batch.
batch_size = 4000  # The most rows times their longest length.
max_seq_length = 100  # Training leaves out longer pairs.
if config.value("train.subwords") == "characters":
    max_seq_length = 400

# Network
encoder_units = units // 4 * 3  # Of each direction.
attention_size = units // 2
gates_size = 3 * units  # `gru_step` takes the inputs of its two gates and of its candidate.

drop = {"dropout": dropout, "dropout_noise_shape": {"*": None}}  # Each element drops by itself.
projection = {"class": "linear", "with_bias": False}
embedding = {**projection, "n_out": width, "forward_weights_init": "random_normal(0, 0.1)"}
clipped = {"error_clipping_threshold": 50}  # It keeps gradients from exploding over the steps.
encoder_gru = {"class": "rec", "unit": "gru", "n_out": encoder_units, "unit_opts": clipped, **drop}
decoder_gru = {"class": "gru_step", "n_out": units, "initial_state": "base:start", **clipped}

# The decoder is one step of a loop. In it, "prev:NAME" is a layer's output at the step before, and
# "base:NAME" is a layer of the network outside.
decoder = {
    # The first GRU reads the previous symbol. It needs no attention, so in training it runs as one
    # fused recurrence. Only the second GRU and its attention form a loop.
    "embed": {**embedding, "from": "prev:output"},
    "reader_in": {**projection, "from": "embed", "n_out": gates_size, **drop},
    "reader": {**decoder_gru, "from": "reader_in"},
    # The states of both GRUs form the query, and attention answers it from the source.
    "question": {"class": "linear", "from": "reader", "n_out": attention_size},
    "memory": {**projection, "from": "prev:writer", "n_out": attention_size},
    "query": {"class": "combine", "kind": "add", "from": ["question", "memory"]},
    "context": {
        "class": "additive_attention",
        "from": "query",
        "base": "base:values",
        "base_ctx": "base:keys",
    },
    # The second GRU reads the first one, and what attention found.
    "from_reader": {**projection, "from": "reader", "n_out": gates_size},
    "from_context": {**projection, "from": "context", "n_out": gates_size},
    "writer_in": {"class": "combine", "kind": "add", "from": ["from_reader", "from_context"]},
    "writer": {**decoder_gru, "from": "writer_in"},
    # The readout has the embeddings' width, so the softmax can share their table.
    "readout": {
        "class": "linear",
        "from": ["writer", "reader", "context"],
        "n_out": width,
        "activation": "tanh",
        **drop,
    },
    "prob": {
        "class": "softmax",
        "from": "readout",
        "tie_to": "embed",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1},
        **drop,
    },
    # In training this is the true symbol, and in search the beam's choice.
    "output": {"class": "choice", "from": "prob", "beam_size": 5},
    "end": {"class": "compare", "from": "output", "value": 0},  # Symbol 0 ends a sentence.
}
network = {
    # The encoder is a bidirectional GRU.
    "source_embed": embedding,
    "ahead": {**encoder_gru, "from": "source_embed"},
    "back": {**encoder_gru, "from": "source_embed", "direction": -1},
    "encoder": {"class": "layer_norm", "from": ["ahead", "back"]},
    # The decoder attends to these values and keys, and its GRUs begin in the state `start`.
    "values": {"class": "linear", "from": "encoder", "n_out": units, **drop},
    "keys": {**projection, "from": "encoder", "n_out": attention_size},
    "summary": {"class": "reduce", "from": "encoder", "mode": "mean"},
    "start": {"class": "linear", "from": "summary", "n_out": units, "activation": "tanh"},
    "output": {"class": "rec", "from": [], "target": "classes", "unit": decoder},
    "decision": {"class": "decide", "from": "output"},  # The best of the beam.
}

# Training
optimizer = {"class": "adam", "beta_2": 0.98}
learning_rate = 0.0025
learning_rate_schedule = "linear"
warmup = 0.04  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 12

# Evaluation and checkpoints
eval_steps = 1000
save_steps = 500
cleanup_old_models = {"keep_best_n": 1}
