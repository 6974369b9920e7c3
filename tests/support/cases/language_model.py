dropout = config.float("dropout", 0.2)
corpus = {"class": "WordCorpus", "layout": "padded", "seq_len": 4}
train, dev = {**corpus, "path": "train.txt"}, {**corpus, "path": "dev.txt"}
drop = {"dropout": dropout, "dropout_axis": "*"}
rec = {"class": "rec", "n_out": 6, "unit_opts": {"dropout": dropout, "weight_dropout": dropout}}
mogrifier = {**rec["unit_opts"], "rounds": 2, "rank": 3}
network = {
    "embed": {"class": "linear", "n_out": 6, "embedding_dropout": dropout},
    "rhn": {**rec, "from": "embed", "unit": "rhn", "initial_state": "var"},
    "gru": {**rec, "from": "rhn", "unit": "gru", "activation_penalty": 1, "change_penalty": 1},
    "mogrifier": {**rec, "from": "embed", "unit": "mogrifier", "unit_opts": mogrifier},
    "sum": {"class": "combine", "kind": "add", "from": ["rhn", "gru", "mogrifier"]},
    "normal": {"class": "layer_norm", "from": "sum", "epsilon": 0.01},
    "bent": {"class": "activation", "from": "normal", "activation": "tanh"},
    "output": {"class": "softmax", "from": "bent", "loss": "ce", **drop},
}
optimizer = {"class": "adam", "epsilon": 1e-3}
gradient_noise = 0.01
