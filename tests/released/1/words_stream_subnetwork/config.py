model, max_seqs, save_steps, num_steps, eval_steps = "run", 3, 22, 27, 99
train = dev = {"class": "WordCorpus", "path": "data.txt", "seq_len": 5, "layout": "stream"}
learning_rate = 0.05
unit = {
    "cell": {
        "class": "rnn_cell",
        "from": ["data:source", "prev:output"],
        "n_out": 2,
        "unit_opts": {"dropout": 0.2},
    },
    "output": {
        "class": "linear",
        "from": "cell",
        "n_out": 2,
        "activation": "tanh",
        "dropout": 0.2,
        "dropout_axis": "*",
    },
}
network = {
    "embed": {"class": "linear", "n_out": 2},
    "loop": {"class": "rec", "from": "embed", "unit": unit, "initial_state": "keep_over_epoch"},
    "output": {"class": "softmax", "from": ["embed", "loop"], "loss": "ce"},
}
