model, max_seqs, save_steps, num_steps, eval_steps = "run", 2, 61, 65, 99
dev = {"class": "ParallelText", "path": "data.tsv"}
train = {**dev, "subwords": 24, "joint": True, "lowercase": True}
learning_rate, gradient_clip_norm = 0.2, 1.0
unit = {
    "embed": {"class": "linear", "from": "prev:output", "n_out": 1, "reuse_params": "base:embed"},
    "context": {"class": "dot_attention", "from": "embed", "base": "base:embed"},
    "prob": {"class": "softmax", "from": "context", "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "embed": {"class": "linear", "n_out": 1},
    "output": {"class": "rec", "from": [], "unit": unit, "max_seq_len": 4},
}
