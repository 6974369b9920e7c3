model, max_seqs, save_steps, num_steps, eval_steps = "run", 3, 26, 31, 99
corpus = {"class": "ByteCorpus", "path": "data.txt", "seq_len": 12}
train, dev = {**corpus, "subset": "training"}, {**corpus, "subset": "validation"}
optimizer, learning_rate, loss_reduction = {"class": "sgd", "momentum": 0.9}, 0.3, "token"
gradient_clip_global_norm = 0.5
rec = {
    "class": "rec",
    "n_out": 2,
    "initial_state": "keep_over_epoch",
    "unit_opts": {"dropout": 0.2},
}
network = {
    "embed": {"class": "linear", "n_out": 1, "embedding_dropout": 0.2},
    "rhn": {**rec, "from": "embed", "unit": "rhn", "unit_opts": {"depth": 2, "dropout": 0.2}},
    "gru": {**rec, "from": "rhn", "unit": "gru", "dropout": 0.2, "dropout_axis": ["B", "F"]},
    "lstm": {**rec, "from": ["embed", "gru"], "n_out": 1, "dropout": 0.2},
    "output": {"class": "softmax", "from": "lstm", "loss": "ce", "tie_to": "embed"},
}
