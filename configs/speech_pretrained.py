"""A pretrained Whisper, by hub name or folder, to transcribe with or to fine-tune.

tfseq-train --config configs/speech_pretrained.py   # takes the model as it is
tfseq-train --config configs/speech_pretrained.py --set train.path=TRAIN.tsv --set language=de

Without a `language`, the model as it is detects one in each window, and fine-tuning takes "en".
If all recordings are short, `--set train.window=8` (seconds) fine-tunes several times faster.
"""

model = "runs/speech_pretrained"
pretrained = "openai/whisper-tiny"
pretrained_opts = {"dropout": config.float("dropout", 0.0)}  # Whisper was trained without it.
trains = config.has("train.path")
language = config.value("language", "en" if trains else None)

# Data
train = {"class": "AudioPieces", "language": language}
dev = {"class": "AudioPieces"}  # Without a file of its own, a share of train is held out.
test = {"class": "AudioPieces"}
max_seqs = 8  # The most recordings in a batch.
batch_size = 12_000  # The most frames in a batch. Silence fills each window, of 3,000 by default.

# Network: the pretrained model adds its encoder, and its decoder as the unit of `output`.
network = {"output": {"unit": {"prob": {"loss": "ce"}, "output": {"beam_size": 1}}}}

# Training
optimizer = {"class": "adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.00005
learning_rate_schedule = "linear"
warmup = 0.1  # A share of the run.
loss_reduction = "token"  # The mean over the batch's pieces, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 2
if not trains:
    num_steps = 0  # Without data, the run just holds the pretrained weights.

# Evaluation and checkpoints
eval_at_start = True  # So the best checkpoint is never worse on dev than the pretrained model.
eval_steps = 0.5
log_steps = 10
save_steps = 100
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}
