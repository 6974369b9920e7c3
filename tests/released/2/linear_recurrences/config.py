model = "run"
save_steps = 9
num_steps = 13
optimizer = {"class": "muon", "refresh_steps": 4, "weight_decay": 0.1}
learning_rate = 0.03
max_seqs = 3
eval_steps = 99
train = {"class": "ByteCorpus", "path": "train.txt", "seq_len": 8, "subwords": 280}
dev = {"class": "ByteCorpus", "path": "dev.txt", "seq_len": 8}
network = {
    "embed": {"class": "linear", "n_out": 4},
    "norm": {"class": "rms_norm", "from": "embed"},
    "conv": {"class": "short_conv", "from": "norm"},
    "gru": {"class": "min_gru", "from": "conv", "n_out": 4},
    "attention": {
        "class": "gated_linear_attention",
        "from": "gru",
        "num_heads": 2,
        "total_key_dim": 4,
        "n_out": 4,
    },
    "feed": {"class": "gated_feed_forward", "from": "attention", "ff_dim": 4, "n_out": 4},
    "hidden": {
        "class": "rec",
        "from": "feed",
        "unit": "mogrifier",
        "n_out": 4,
        "unit_opts": {"rounds": 2},
        "initial_state": "keep_over_epoch",
    },
    "cache": {"class": "neural_cache", "from": ["hidden", "embed"], "window": 6, "key_dim": 2},
    "sum": {"class": "combine", "kind": "add", "from": ["hidden", "cache"]},
    "output": {"class": "softmax", "from": "sum", "tie_to": "embed", "loss": "ce"},
}
