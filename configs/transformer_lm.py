"""A Transformer language model with a carried memory, sized for a laptop.

tfseq-train --config configs/transformer_lm.py                   # Python's own help text
tfseq-train --config configs/transformer_lm.py --set data=PATH   # any file or folder

It reads bytes, or with --set subwords=2000 that many learned pieces.
"""

model = "runs/transformer_lm"
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)
dropout = config.float("dropout", 0.0)
width = config.int("width", 128)

corpus = {"class": "ByteCorpus", "path": data} if data else {"class": "PythonDocs"}
seq_len = config.int("seq_len", 128)
max_seqs = 12
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}
train["subwords"] = config.int("subwords", 0) or None

network = {
    "embed": {"class": "linear", "n_out": width, "forward_weights_init": "random_normal(0, 1)"},
    "blocks": {
        "class": "transformer",
        "from": "embed",
        "num_layers": 4,
        "num_heads": 4,
        "attention_left_only": True,
        "window": 96,
        "rotary": True,
        "block_dropout": dropout,
    },
    "output": {"class": "softmax", "from": "blocks", "loss": "ce"},
}

optimizer = {"class": "adam", "epsilon": 1e-8, "beta_2": 0.98, "weight_decay": 0.1}
learning_rate = 0.003
learning_rate_schedule = "linear"
warmup = 0.05
loss_reduction = "token"
gradient_clip_global_norm = 1.0
num_epochs = 2

log_steps = 100
eval_steps = 500
cleanup_old_models = {"keep_best_n": 1, "keep": []}
