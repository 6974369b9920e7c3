"""A pretrained T5, by hub name or folder, to turn one text into another or to fine-tune.

tfseq-train --config configs/translate_pretrained.py   # takes the model as it is
tfseq-train --config configs/translate_pretrained.py \
    --set train.source=TRAIN.en --set train.target=TRAIN.de

For a TSV, set train.path instead. `prefix` says what the model is to do, such as "summarize: ".
"""

model = "runs/translate_pretrained"
pretrained = "google-t5/t5-small"
pretrained_opts = {
    "dropout": config.float("dropout", 0.1),
    "prompt": config.value("prefix", "translate English to German: "),
}

# Data
train = {"class": "ParallelPieces"}
dev = {"class": "ParallelPieces"}  # Without files of its own, a share of train is held out.
test = {"class": "ParallelPieces"}
max_seqs = 64  # The most pairs in a batch.
batch_size = 1500  # The most rows times their longest length.
max_seq_length = 512  # Training leaves out longer pairs.

# Network: the pretrained model adds its encoder, and its decoder as the unit of `output`.
network = {
    "output": {
        "max_seq_len": "2 * max_len_from('data') + 64",
        "unit": {"prob": {"loss": "ce"}, "output": {"beam_size": 4}},
    },
}

# Training
optimizer = {"class": "adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.0005
learning_rate_schedule = "linear"
warmup = 0.05  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 3
if not config.has("train.path") and not config.has("train.source"):
    num_steps = 0  # Without data, the run just holds the pretrained weights.

# Evaluation and checkpoints
eval_at_start = True  # So the best checkpoint is never worse on dev than the pretrained model.
eval_steps = 0.34
log_steps = 50
save_steps = 200
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}
