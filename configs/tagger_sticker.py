"""sticker's pretraining recipe, for a huge corpus that another tagger has labelled.

tfseq-train --config configs/tagger_sticker.py --set train.path=HUGE --set dev.path=DEV

Then fine-tune on the trusted data, with sticker's recipe for that:

tfseq-train --config configs/tagger_sticker.py --set load=runs/tagger_sticker \
    --set model=runs/tuned --set train.path=TRAIN --set dev.path=DEV

sticker reads pretrained vectors; here that is --set network.words.vectors=FILE.
"""

import os

model = "runs/tagger_sticker"
dropout = config.float("dropout", 0.15)  # The other two rates, 0.05 and 0.2, follow this one.

# Data
train = {"class": "TaggedText", "path": "data/pretrain.conllu", "vocabulary": {"max_size": 500_000}}
dev = {"class": "TaggedText"}  # Without a file of its own, a share of train is held out.
test = {"class": "TaggedText", "path": "data/test.conllu"}
if not config.has("train.path") and os.path.exists("data/dev.conllu"):
    dev["path"] = "data/dev.conllu"  # It belongs to the default training file only.
max_seqs = 256  # The most sentences in a batch.
batch_size = 20_000  # The most words in a batch, padding included.

# Network: word vectors and a small RNN over each word's bytes, under two bidirectional LSTMs.
network = {
    "words": {"class": "linear", "n_out": 300, "with_bias": False, "word_dropout": dropout / 3},
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 25, "embedding": 25},
    "level0": {
        "class": "copy",  # It concatenates its sources.
        "from": ["words", "spelling"],
        "dropout": dropout * 4 / 3,
        "dropout_axis": "*",  # Each element drops by itself.
    },
}
for level in (1, 2):
    lstm = {"class": "rec", "from": f"level{level - 1}", "unit": "lstm", "n_out": 200}
    network[f"forward{level}"] = lstm
    network[f"backward{level}"] = {**lstm, "direction": -1}
    network[f"level{level}"] = {
        "class": "copy",
        "from": [f"forward{level}", f"backward{level}"],
        "dropout": dropout,
        "dropout_axis": "*",
    }
# This stands in for sticker's batch normalisation, whose result would depend on the batch.
network["normal"] = {"class": "layer_norm", "from": "level2"}
network["output"] = {"class": "softmax", "from": "normal", "loss": "ce"}
loss_reduction = "token"  # The mean over the batch's words, in place of their sum.

if config.bool("crf", False):  # A CRF scores whole sentences, so the mean is over those.
    network["output"]["class"] = "crf"
    loss_reduction = "sequence"

# Training
optimizer = {"class": "lazy_adam"}  # It updates only the word vectors that a batch uses.
learning_rate = 0.01
warmup = 0.1  # A share of the run, but at most the steps below.
max_warmup_steps = 2000

if config.has("load"):
    # Fine-tuning goes on while dev improves, and halves the rate whenever dev stalls.
    num_epochs = 100
    early_stopping = 15
    learning_rate_plateau = {"patience": 4, "factor": 0.5}
    save_steps = 1000
else:
    # Pretraining makes two passes, while the rate falls to zero.
    num_epochs = 2
    learning_rate_schedule = "linear"
    eval_steps = 1000

# Checkpoints
best_metric = "accuracy"
cleanup_old_models = {"keep_best_n": 1}
