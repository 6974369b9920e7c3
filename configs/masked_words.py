"""Pretrains the encoder of configs/tagger.py on plain text, by guessing hidden words.

tfseq-train --config configs/masked_words.py --set train.path=TEXT --set dev.path=MORE_TEXT
tfseq-train --config configs/tagger.py --set load=runs/masked_words --set model=runs/tuned ...

The tagger takes over the vocabulary, so put the words of its training data into TEXT too.
"""

import os

model = "runs/masked_words"
dropout = config.float("dropout", 0.1)
units, depth = config.int("units", 128), config.int("depth", 2)
residual = config.bool("residual", True)

train = {
    "class": "MaskedText",
    "path": "data/train.txt",
    "tokenizer": "words",
    "lowercase": True,
    "vocabulary": {"max_size": 20_000, "min_count": 2},
}
dev = {"class": "MaskedText"}  # Without a file of its own, a share of train is held out.
if not config.has("train.path") and os.path.exists("data/dev.txt"):
    dev["path"] = "data/dev.txt"
max_seqs = 64
batch_size = 2000

drop = {"dropout": dropout, "dropout_axis": "*"}
network = {
    "words": {
        "class": "linear",
        "n_out": 100,
        "with_bias": False,
        "forward_weights_init": "random_uniform(-0.05, 0.05)",
        "word_dropout": dropout,
    },
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 64},
    "level0": {"class": "copy", "from": ["words", "spelling"]},
}
for n in range(1, depth + 1):
    rnn = {"class": "rec", "from": f"level{n - 1}", "unit": "lstm", "n_out": units, **drop}
    network[f"forward{n}"], network[f"backward{n}"] = rnn, {**rnn, "direction": -1}
    both = {"class": "copy", "from": [f"forward{n}", f"backward{n}"]}
    if residual and n > 1:
        network[f"both{n}"] = both
        both = {"class": "combine", "kind": "add", "from": [f"both{n}", f"level{n - 1}"]}
    network[f"level{n}"] = both
network["hidden"] = {"class": "gather", "from": f"level{depth}", "position": "data:positions"}
network["guess"] = {"class": "linear", "from": "hidden", "n_out": 100, **drop}
network["output"] = {"class": "softmax", "from": "guess", "tie_to": "words", "loss": "ce"}

optimizer = {"class": "adam", "epsilon": 1e-8}
learning_rate = 0.005
learning_rate_schedule = "linear"
warmup = 0.03
gradient_clip_global_norm = 200

num_epochs = 5
eval_steps = 1000
log_steps = 200
cleanup_old_models = {"keep_best_n": 1, "keep": []}
