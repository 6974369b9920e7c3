"""A byte language model: a recurrent highway network, 1000 wide and 5 deep.

tfseq-train --config configs/rhn.py                   # enwik8, downloaded into ./data
tfseq-train --config configs/rhn.py --set data=PATH   # any file or folder
"""

model = "runs/rhn"
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)
dropout = config.float("dropout", 0.3)

if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    corpus = {"class": "Enwik8Corpus", "path": config.value("enwik8_dir", "data")}
    num_outputs = {"data": 205, "classes": 205}

seq_len = config.int("seq_len", 200)
max_seqs = 10
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}
if not data:
    for split in (train, dev, test):
        split["batch_num_seqs"] = config.int("max_seqs")

network = {
    "input_embed": {"class": "linear", "n_out": 128, "with_bias": False},
    "hidden": {
        "class": "rec",
        "from": "input_embed",
        "unit": "rhn",
        "n_out": 1000,
        "unit_opts": {"depth": 5, "dropout": dropout},
        "dropout": dropout / 3,
        "initial_state": "keep_over_epoch",
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}

optimizer = {"class": "adam", "epsilon": 1e-8}
learning_rate = 0.001
num_epochs = 150

log_steps = 20
save_steps = 200
eval_steps = 5000
cleanup_old_models = True
