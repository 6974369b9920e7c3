"""A Transformer language model with a carried memory, sized for a laptop.

tfseq-train --config configs/transformer_lm.py                   # Python's own help text
tfseq-train --config configs/transformer_lm.py --set data=PATH   # any file or folder

It reads bytes, or with --set subwords=2000 that many learned pieces.
"""

model = "runs/transformer_lm"
width = config.int("width", 128)
dropout = config.float("dropout", 0.0)

# Data: three parts of one text
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)  # Without dev.path, this means the same as `data`.
if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    corpus = {"class": "PythonDocs"}  # The text behind Python's help(), which every machine has.

# Each part is cut into `max_seqs` rows, and a batch has the next `seq_len` symbols of each.
max_seqs = 16
seq_len = config.int("seq_len", 128)
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}
train["subwords"] = config.int("subwords", 0) or None  # The pieces to learn; 0 means bytes.

# Network
network = {
    "embed": {
        "class": "linear",
        "n_out": width,
        "forward_weights_init": "random_normal(0, 1)",
        "updater_opts": {"learning_rate_multiplier": 8},  # Its weights are that much larger.
    },
    "blocks": {
        "class": "transformer",
        "from": "embed",
        "num_layers": 4,
        "num_heads": 4,
        "attention_left_only": True,  # A language model must not see what it is to predict.
        "window": 96,  # How far back each block looks, which may be into the chunk before.
        "rotary": True,  # Positions are relative, so the text can go on for ever.
        "block_dropout": dropout,
    },
    "output": {"class": "softmax", "from": "blocks", "loss": "ce"},
}

# Training
optimizer = {"class": "muon", "refresh_steps": 4, "weight_decay": 0.2, "adam_beta_2": 0.99}
learning_rate = 0.008
learning_rate_schedule = "linear"
warmup = 0.05  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 2

# Evaluation and checkpoints
log_steps = 100
eval_steps = 500
cleanup_old_models = {"keep_best_n": 1}
