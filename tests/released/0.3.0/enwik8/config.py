model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 2
eval_steps = 99
corpus = {"class": "Enwik8Corpus", "path": "wiki", "seq_len": 9, "batch_num_seqs": 2}
train = {**corpus, "subset": "training"}
dev = {**corpus, "subset": "validation"}
network = {
    "rhn": {
        "class": "rec",
        "unit": "rhn",
        "n_out": 2,
        "unit_opts": {"depth": 2, "dropout": 0.2},
        "initial_state": "keep_over_epoch",
    },
    "output": {"class": "softmax", "from": "rhn", "loss": "ce"},
}
