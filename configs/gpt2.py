"""A pretrained GPT-2, by hub name or folder, to score with, sample from or fine-tune.

tfseq-train --config configs/gpt2.py                   # takes the model as it is
tfseq-train --config configs/gpt2.py --set data=PATH   # fine-tunes it on a file or folder
"""

model = "runs/gpt2"
pretrained = "distilbert/distilgpt2"
pretrained_opts = {"dropout": config.float("dropout", 0.1)}
data = config.value("data", None)

corpus = {"class": "PieceCorpus", "path": data}
train = {**corpus, "subset": "training", "seq_len": config.int("seq_len", 256)}
dev = {**corpus, "subset": "validation"}
test = {**corpus, "subset": "test"}
batch_size = 1024

network = {
    "output": {
        "class": "softmax",
        "from": "encoder",
        "tie_to": "embed",
        "with_bias": False,
        "loss": "ce",
    },
}

optimizer = {"class": "lazy_adam", "epsilon": 1e-8, "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.0001
learning_rate_schedule = "linear"
warmup = 0.05
loss_reduction = "token"
gradient_clip_global_norm = 1.0
num_steps = None if data or config.has("train.path") else 0
num_epochs = 1

eval_at_start = True
eval_steps = 200
log_steps = 10
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
