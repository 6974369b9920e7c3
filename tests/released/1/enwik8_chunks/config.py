model, max_seqs, save_steps, num_steps, eval_steps = "run", 4, 22, 27, 99
corpus = {"class": "Enwik8Corpus", "path": "wiki", "seq_len": 9}
train, dev = {**corpus, "subset": "training"}, {**corpus, "subset": "validation"}
batching, random_seed, learning_rate = "random", 7, 0.05
weight_averaging = {"class": "exponential", "decay": 0.8}
network = {
    "embed": {"class": "linear", "n_out": 2, "L2": 0.01},
    "early": {
        "class": "softmax",
        "from": "embed",
        "tie_to": "embed",
        "loss": "ce",
        "loss_scale": 0.5,
        "loss_opts": {"label_smoothing": 0.1, "use_normalized_loss": True},
    },
    "output": {
        "class": "softmax",
        "from": "embed",
        "loss": "ce",
        "dropout": 0.2,
        "dropout_axis": "T",
    },
}
