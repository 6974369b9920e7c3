model, max_seqs, save_steps, num_steps, eval_steps = "run", 2, 17, 21, 99
dev = {"class": "WordCorpus", "path": "data.txt", "seq_len": 4, "layout": "packed"}
train = {**dev, "vocabulary": {"min_count": 2}}
optimizer, learning_rate = {"class": "lazy_adam", "epsilon": 1e-3}, 0.1
accum_grad_multiple_step, gradient_noise = 2, 0.05
network = {
    "embed": {
        "class": "linear",
        "n_out": 2,
        "with_bias": False,
        "word_dropout": 0.2,
        "embedding_dropout": 0.2,
    },
    "gru": {
        "class": "rec",
        "from": "embed",
        "unit": "gru",
        "n_out": 2,
        "unit_opts": {"reset_after": True, "dropout": 0.2},
    },
    "output": {
        "class": "softmax",
        "from": "gru",
        "loss": "ce",
        "dropout": 0.2,
        "dropout_axis": "*",
    },
}
