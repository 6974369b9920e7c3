model, max_seqs, save_steps, num_steps, eval_steps = "run", 2, 21, 26, 99
train = {"class": "ParallelText", "source": "digits.txt", "target": "names.txt"}
dev = {"class": "ReversedDigits", "pairs": 3, "seed": 5}
learning_rate = 0.1
unit = {
    "gates": {"class": "linear", "from": ["prev:output"], "n_out": 6},
    "state": {
        "class": "gru_step",
        "from": "gates",
        "n_out": 2,
        "gate_dropout": 0.2,
        "state_dropout": 0.2,
        "error_clipping_threshold": 0.1,
    },
    "context": {
        "class": "additive_attention",
        "from": "state",
        "base": "base:embed",
        "dropout": 0.2,
    },
    "prob": {"class": "softmax", "from": ["state", "context"], "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "embed": {"class": "linear", "n_out": 2},
    "output": {"class": "rec", "from": [], "unit": unit},
}
