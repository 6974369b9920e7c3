"""A byte language model: a recurrent highway network, 1000 wide and 5 deep.

tfseq-train --config configs/rhn.py                   # enwik8, downloaded into ./data
tfseq-train --config configs/rhn.py --set data=PATH   # any file or folder

The sizes and the training are those of RETURNN's demo on enwik8.
"""

model = "runs/rhn"
dropout = config.float("dropout", 0.3)

# Data: three parts of one text. Each is cut into `max_seqs` rows, and a batch has the next
# `seq_len` bytes of each row.
max_seqs = config.int("max_seqs", 10)
seq_len = config.int("seq_len", 200)
data = config.value("data", None)
if not data and not config.has("dev.path"):
    data = config.value("train.path", None)  # Without dev.path, this means the same as `data`.
if data:
    corpus = {"class": "ByteCorpus", "path": data}
else:
    folder = config.value("enwik8_dir", "data")
    corpus = {"class": "Enwik8Corpus", "path": folder, "batch_num_seqs": max_seqs}
    num_outputs = {"data": 205, "classes": 205}  # enwik8 has 205 different bytes.
train = {**corpus, "subset": "training", "seq_len": seq_len}
dev = {**corpus, "subset": "validation", "seq_len": seq_len}
test = {**corpus, "subset": "test", "seq_len": seq_len}

# Network
network = {
    "input_embed": {"class": "linear", "n_out": 128, "with_bias": False},
    "hidden": {
        "class": "rec",
        "from": "input_embed",
        "unit": "rhn",
        "n_out": 1000,
        "unit_opts": {"depth": 5, "dropout": dropout},  # Five highway layers in each time step.
        "dropout": dropout / 3,  # This one acts on the input, and the one above within the cell.
        "initial_state": "keep_over_epoch",  # Each chunk starts from the state of the one before.
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}

# Training
optimizer = {"class": "adam"}
learning_rate = 0.001
num_epochs = 150

# Evaluation and checkpoints
log_steps = 20
save_steps = 200
eval_steps = 5000
# Beside the latest and the best checkpoints, keep those of epochs 4, 5, 8, 10 and so on. This
# pattern thins out as the run grows.
cleanup_old_models = {"keep": "returnn"}
