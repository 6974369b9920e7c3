dropout = config.float("dropout", 0.2)
train, dev = ({"class": "ParallelText", "path": f"{key}.pairs"} for key in ("train", "dev"))
decoder = {
    "embed": {"class": "linear", "from": "prev:output", "n_out": 12},
    "first": {"class": "gru_step", "from": "embed", "n_out": 4, "state_dropout": dropout},
    "dot": {"class": "dot_attention", "from": "first", "base": "base:encoder"},
    "heads": {"class": "cross_attention", "from": "dot", "base": "base:encoder", "n_out": 4},
    "state": {"class": "rnn_cell", "from": ["heads", "prev:context"], "unit": "gru", "n_out": 4},
    "context": {"class": "additive_attention", "from": "state", "base": "base:encoder"},
    "prob": {"class": "softmax", "from": ["state", "context"], "loss": "ce", "dropout": dropout},
    "output": {"class": "choice", "from": "prob", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": 0},
}
decoder["state"]["unit_opts"] = {"error_clipping_threshold": 0.001}
decoder["heads"].update(num_heads=2, total_key_dim=4, attention_dropout=dropout)
decoder["context"].update(dropout=dropout, dropout_axis="*")
network = {
    "encoder": {"class": "linear", "n_out": 4},
    "decoder": {"class": "rec", "from": [], "unit": decoder},
    "output": {"class": "decide", "from": "decoder"},
}
optimizer = {"class": "adam", "epsilon": 1e-3}
loss_reduction = "token"
