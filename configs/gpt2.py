"""A pretrained GPT-2, by hub name or folder, to score with, sample from or fine-tune.

tfseq-train --config configs/gpt2.py                   # takes the model as it is
tfseq-train --config configs/gpt2.py --set data=PATH   # fine-tunes it on a file or folder
"""

model = "runs/gpt2"
pretrained = "distilbert/distilgpt2"
pretrained_opts = {"dropout": config.float("dropout", 0.1)}

# Data: three parts of one text, which the pretrained model's own tokenizer cuts into pieces.
data = config.value("data", None)
seq_len = config.int("seq_len", 256)
corpus = {"class": "PieceCorpus", "path": data}
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation"}
test = {**corpus, "subset": "test"}
batch_size = 1024  # The most pieces in a batch: four chunks of 256.

# Network: the pretrained model adds its own layers, from `embed` to `encoder`.
network = {
    "output": {
        "class": "softmax",
        "from": "encoder",
        "tie_to": "embed",  # GPT-2's output matrix is its embedding table.
        "with_bias": False,
        "loss": "ce",
    },
}

# Training
# Biases and norms do not decay.
optimizer = {"class": "lazy_adam", "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.0001
learning_rate_schedule = "linear"
warmup = 0.05  # A share of the run.
loss_reduction = "token"  # The mean over the batch's tokens, in place of their sum.
gradient_clip_global_norm = 1.0
num_epochs = 1
if not data and not config.has("train.path"):
    num_steps = 0  # Without a text, the run just holds the pretrained weights.

# Evaluation and checkpoints
eval_at_start = True  # So the best checkpoint is never worse on dev than the pretrained model.
eval_steps = 200
log_steps = 10
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1}
