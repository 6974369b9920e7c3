"""A small Transformer that learns to answer from scratch, with the loss on the answers alone.

tfseq-train --config configs/lm_completions.py --set train.path=pairs.csv
tfseq-predict --model runs/lm_completions --prompt "A question"

The data is a table of prompts and completions, or JSON Lines of `messages`. The model reads bytes,
or with --set subwords=2000 that many learned pieces.
"""

model = "runs/lm_completions"
width = config.int("width", 128)
dropout = config.float("dropout", 0.0)

# Data. Without dev.path, a share of the training data is held out.
train = {"class": "Completions", "subwords": config.int("subwords", 0) or None}
dev = {"class": "Completions"}
test = {"class": "Completions", "path": "data/test.jsonl"}
max_seqs = 32
batch_size = 4096  # The most symbols in a batch.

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
        "window": 512,  # How far back each block looks.
        "rotary": True,
        "block_dropout": dropout,
    },
    "output": {"class": "softmax", "from": "blocks", "loss": "ce"},
}

# Training
optimizer = {"class": "muon", "refresh_steps": 4, "weight_decay": 0.2, "adam_beta_2": 0.99}
learning_rate = 0.004
learning_rate_schedule = "linear"
warmup = 0.05  # A share of the run.
loss_reduction = "token"  # The mean over the symbols of the batch's answers.
gradient_clip_global_norm = 1.0
num_epochs = 5

# Evaluation and checkpoints
log_steps = 100
cleanup_old_models = {"keep_best_n": 1}
