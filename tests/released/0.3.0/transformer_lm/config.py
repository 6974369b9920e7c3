model = "run"
save_steps = 9
num_steps = 13
optimizer = {"class": "adam", "epsilon": 1e-3, "beta_2": 0.98, "weight_decay": 0.1}
learning_rate = 0.02
learning_rate_schedule = "linear"
warmup = 0.2
loss_reduction = "token"
gradient_clip_global_norm = 1.0
max_seqs = 3
eval_steps = 99
train = {"class": "PythonDocs", "subset": "training", "seq_len": 12}
dev = {"class": "PythonDocs", "subset": "validation", "seq_len": 12}
network = {
    "embed": {"class": "linear", "n_out": 4, "forward_weights_init": "random_normal(0, 1)"},
    "blocks": {
        "class": "transformer",
        "from": "embed",
        "num_layers": 1,
        "num_heads": 2,
        "ff_dim": 6,
        "attention_left_only": True,
        "window": 5,
        "rotary": True,
        "block_dropout": 0.1,
        "attention_dropout": 0.1,
    },
    "output": {"class": "softmax", "from": "blocks", "loss": "ce"},
}
