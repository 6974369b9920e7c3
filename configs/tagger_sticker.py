"""sticker's pretraining recipe, for a huge corpus that another tagger has labelled.

tfseq-train --config configs/tagger_sticker.py --set train.path=HUGE --set dev.path=DEV

Then fine-tune on the trusted data, with sticker's recipe for that:

tfseq-train --config configs/tagger_sticker.py --set load=runs/tagger_sticker \
    --set model=runs/tuned --set train.path=TRAIN --set dev.path=DEV

Layer normalisation stands in for sticker's batch normalisation, which depends on the batch.
sticker reads pretrained vectors; here that is --set network.words.vectors=FILE.
"""

import os

model = "runs/tagger_sticker"
dropout = config.float("dropout", 0.15)

train = {"class": "TaggedText", "path": "data/pretrain.conllu", "vocabulary": {"max_size": 500_000}}
dev = {"class": "TaggedText"}  # Without a file of its own, a share of train is held out.
if not config.has("train.path") and os.path.exists("data/dev.conllu"):
    dev["path"] = "data/dev.conllu"
test = {"class": "TaggedText", "path": "data/test.conllu"}
max_seqs = 256
batch_size = 20_000

drop = {"dropout": dropout, "dropout_axis": "*"}
network = {
    "words": {"class": "linear", "n_out": 300, "with_bias": False, "word_dropout": dropout / 3},
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 25, "embedding": 25},
    "level0": {"class": "copy", "from": ["words", "spelling"], **drop, "dropout": dropout * 4 / 3},
}
for n in (1, 2):
    rnn = {"class": "rec", "from": f"level{n - 1}", "unit": "lstm", "n_out": 200}
    network[f"forward{n}"], network[f"backward{n}"] = rnn, {**rnn, "direction": -1}
    network[f"level{n}"] = {"class": "copy", "from": [f"forward{n}", f"backward{n}"], **drop}
network["normal"] = {"class": "layer_norm", "from": "level2"}
crf = config.bool("crf", False)
network["output"] = {"class": "crf" if crf else "softmax", "from": "normal", "loss": "ce"}

loss_reduction = "sequence" if crf else "token"
optimizer = {"class": "lazy_adam", "epsilon": 1e-8}
learning_rate = 0.01
warmup, max_warmup_steps = 0.1, 2000
best_metric = "accuracy"
cleanup_old_models = {"keep_best_n": 1, "keep": []}

if config.has("load"):
    num_epochs, early_stopping = 100, 15
    learning_rate_plateau = {"patience": 4, "factor": 0.5}
    save_steps = 1000
else:
    num_epochs, eval_steps = 2, 1000
    learning_rate_schedule = "linear"
