model, max_seqs, num_steps, learning_rate = "run", 2, 3, 0.1
dev = {"class": "ParallelText", "path": "data.tsv"}
train = {**dev, "subwords": 20, "joint": True}
unit = {
    "gates": {"class": "linear", "from": "prev:output", "n_out": 3},
    "state": {"class": "gru_step", "from": "gates", "n_out": 1},
    "context": {"class": "additive_attention", "from": "state", "base": "base:embed"},
    "prob": {"class": "softmax", "from": ["state", "context"], "loss": "ce"},
    "output": {"class": "choice", "from": "prob"},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "embed": {"class": "linear", "n_out": 1},
    "output": {"class": "rec", "from": [], "unit": unit},
}
