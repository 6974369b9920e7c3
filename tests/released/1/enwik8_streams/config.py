model, save_steps, num_steps, eval_steps = "run", 22, 27, 99
corpus = {"class": "Enwik8Corpus", "path": "wiki", "seq_len": 9, "batch_num_seqs": 2}
train, dev = (
    {**corpus, "subset": "training", "subsubset": [4, 90]},
    {**corpus, "subset": "validation"},
)
optimizer, learning_rate, gradient_noise = {"class": "adam", "epsilon": 1e-3}, 0.05, 0.05
max_seqs, warmup, learning_rate_schedule = 2, 3, "cosine"
network = {
    "rhn": {
        "class": "rec",
        "unit": "rhn",
        "n_out": 2,
        "unit_opts": {"depth": 2, "dropout": 0.2, "deep_bias": True, "transform_bias": -1},
        "initial_state": "keep_over_epoch_no_init",
    },
    "output": {"class": "softmax", "from": "rhn", "loss": "ce", "dropout": 0.2},
}
