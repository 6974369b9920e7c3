"""A pretrained language model, by hub name or folder, to score with, sample from or fine-tune.

tfseq-train --config configs/lm_pretrained.py                   # takes the model as it is
tfseq-train --config configs/lm_pretrained.py --set data=PATH   # trains adapters on your text
tfseq-train --config configs/lm_pretrained.py --set train.path=chats.jsonl   # or on your answers

With --set pretrained_opts.lora=None, all of its weights train.
"""

import re

model = "runs/lm_pretrained"
pretrained = "HuggingFaceTB/SmolLM2-135M"
pretrained_opts = {"dropout": config.float("dropout", 0.0), "lora": 8}

# Data, which the pretrained model's own tokenizer cuts into pieces
data = config.value("data", None)
train_path = config.value("train.path", "")
table_name = r"(?i)\.(csv|tsv|jsonl?|ndjson|parquet|xlsx)(\.(gz|bz2|xz|zip))?$"
answers = config.bool("answers", bool(re.search(table_name, train_path)))
if answers:  # Prompts with their completions, or conversations. Only the answers are learned.
    train = {"class": "Completions", "pieces": True, "path": data}
    dev = {"class": "Completions"}
    test = {"class": "Completions"}
else:  # Three parts of one running text
    corpus = {"class": "PieceCorpus", "path": data}
    train = {**corpus, "subset": "training", "seq_len": config.int("seq_len", 256)}
    dev = {**corpus, "subset": "validation"}
    test = {**corpus, "subset": "test"}
batch_size = 512  # The most pieces in a batch: two chunks of 256. Memory grows with it.

# Network: the pretrained model adds its own layers, from `embed` to `output`.
network = {"output": {"loss": "ce"}}

# Training
# Biases and norms do not decay.
optimizer = {"class": "lazy_adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.0001
learning_rate_schedule = "linear"
warmup = 0.05  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 1
if not (data or train_path or answers) and config.typed_value("num_steps", 0) == 0:
    num_steps = 0  # Without a text, the run just holds the pretrained weights.
    del pretrained_opts["lora"]

# Evaluation and checkpoints
eval_at_start = True  # So the best checkpoint is never worse on dev than the pretrained model.
eval_steps = 200
log_steps = 10
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}
