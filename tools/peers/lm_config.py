"""A byte language model of any size. tfseq and RETURNN both read this config."""

import json
import os

_work = json.loads(os.environ["WORKLOAD"])
_data = {"class": "Enwik8Corpus", "path": _work["folder"], "seq_len": _work["steps"]}
train = {**_data, "subset": "training", "batch_num_seqs": _work["rows"]}
num_outputs = {key: {"sparse": True, "dim": 205, "dtype": "uint8"} for key in ("data", "classes")}
max_seqs = _work["rows"]
batch_size = 1_000_000

_options = {"dropout": _work["dropout"]}
if _work["unit"] == "rhn":
    _options["depth"] = _work["depth"]
if _work["unit"] == "gru":
    _options["reset_after"] = True  # The variant that Keras and PyTorch have.

network = {
    "layer0": {"class": "linear", "from": "data", "n_out": _work["embedding"], "with_bias": False},
    "output": {"class": "softmax", "from": f"layer{_work['layers']}", "loss": "ce"},
}
for _i in range(_work["layers"]):
    network[f"layer{_i + 1}"] = {
        "class": "rec",
        "from": f"layer{_i}",
        "unit": _work["unit"],
        "n_out": _work["units"],
        "unit_opts": _options,
        "dropout": _work["dropout"] / 3,
        "initial_state": "keep_over_epoch",
    }

optimizer = {"class": "adam", "epsilon": 1e-8}
learning_rate = 0.001
