"""A bidirectional LSTM with CTC, from float features to labels: for speech or handwriting.

tfseq-train --config configs/ctc.py --set train.files=TRAIN.hdf --set dev.files=DEV.hdf

The files are RETURNN's HDF or NumPy's .npz, and may be lists. Without dev.files, a share of the
training data is held out.
"""

model = "runs/ctc"
units, dropout = config.int("units", 96), config.float("dropout", 0.2)

train = {"class": "Arrays", "normalize": True, "seq_ordering": "laplace:.64"}
dev, test = ({"class": "Arrays"} for _ in range(2))
max_seqs = 16
batch_size = 20_000

network, sources = {}, ["data"]
for depth in range(config.int("num_layers", 2)):
    both = {f"forward{depth}": 1, f"backward{depth}": -1}
    for name, direction in both.items():
        network[name] = {
            "class": "rec",
            "from": sources,
            "unit": "lstm",
            "n_out": units,
            "direction": direction,
            "dropout": dropout,
            "dropout_axis": "*",
        }
    sources = list(both)
network["output"] = {
    "class": "softmax",
    "from": sources,
    "loss": "ctc",
    "loss_opts": {"beam_width": config.int("beam_width", 8)},
}

optimizer = {"class": "adam", "epsilon": 1e-8}
loss_reduction = "token"
gradient_clip_global_norm = 5.0
learning_rate = 0.005
learning_rate_schedule = "linear"
num_epochs = 12

best_metric = "error"
cleanup_old_models = {"keep_best_n": 1, "keep": []}
