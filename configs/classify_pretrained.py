"""A classifier on a pretrained encoder: BERT, DistilBERT or RoBERTa, by hub name or folder.

tfseq-train --config configs/classify_pretrained.py --set train.path=TRAIN

train.labels may be "multiple" or "number", and train.pair_column names a second text.
With --set num_steps=0 and no data, it takes the model as it is.
"""

model = "runs/classify_pretrained"
pretrained = "sentence-transformers/all-MiniLM-L6-v2"
dropout = config.float("dropout", 0.1)
labels = config.value("train.labels", "single")

train, dev, test = ({"class": "LabelledPieces"} for _ in range(3))
max_seqs = 32
batch_size = 1024

heads = {
    "multiple": {
        "class": "linear",
        "activation": "sigmoid",
        "loss": "bin_ce",
        "loss_opts": {"over_classes": "sum"},
        "bias_init": -3,
    },
    "number": {"class": "linear", "loss": "mse"},
}
softmax = {"class": "softmax", "loss": "ce", "loss_opts": {"label_smoothing": 0.05}}
network = {
    "output": {
        **heads.get(labels, softmax),
        "from": "pooled",
        "forward_weights_init": "random_normal(0, 0.02)",
        "dropout": dropout,
        "dropout_axis": "*",
    },
}
calibration = config.int("num_steps") != 0

optimizer = {"class": "lazy_adam", "epsilon": 1e-8, "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.002  # Of the new layers.
pretrained_opts = {"dropout": dropout, "rate": "auto", "layer_decay": 0.9}
learning_rate_schedule = "linear"
warmup = 0.1
loss_reduction = "sequence"
gradient_clip_global_norm = 1.0
refit = 0 if config.has("dev.path") or not calibration else 0.4
epochs = {500: 12, 10_000: 5, 50_000: 2, 1_000_000: 1}  # By the number of examples.
num_epochs = [[examples, count * (1 + refit)] for examples, count in epochs.items()]

eval_steps = 0.2
save_steps = 500
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
