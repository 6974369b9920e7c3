"""A tagger: word vectors and a byte-level word encoder under stacked bidirectional LSTMs.

tfseq-train --config configs/tagger.py --set train.path=TRAIN --set dev.path=DEV

It predicts UPOS from CoNLL-U, and the last column from a plain column file. Further choices:
--set train.label_column=xpos, --set crf=True, --set network.words.trainable=False
"""

import os

model = "runs/tagger"
dropout = config.float("dropout", 0.33)
units, depth = config.int("units", 128), config.int("depth", 2)
residual = config.bool("residual", True)

train = {"class": "TaggedText", "path": "data/train.conllu", "lowercase": True}
dev = {"class": "TaggedText"}  # Without a file of its own, a share of train is held out.
if not config.has("train.path") and os.path.exists("data/dev.conllu"):
    dev["path"] = "data/dev.conllu"
test = {"class": "TaggedText", "path": "data/test.conllu"}
max_seqs = 32
batch_size = 1000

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
network["output"] = {
    "class": "crf" if config.bool("crf", False) else "softmax",
    "from": f"level{depth}",
    "loss": "ce",
    **drop,
}

optimizer = {"class": "lazy_adam", "epsilon": 1e-8}
learning_rate = 0.005
learning_rate_schedule = "linear"
warmup = 0.03
gradient_clip_global_norm = 200

num_epochs = 15
log_steps = 200
save_steps = 1000
cleanup_old_models = {"keep_best_n": 1, "keep": []}
