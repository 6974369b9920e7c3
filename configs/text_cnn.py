"""A text classifier: convolutions of widths 2, 3 and 4 over word embeddings, max-pooled.

tfseq-train --config configs/text_cnn.py --set train.path=TRAIN --set dev.path=DEV

Without dev.path, a share of the training data is held out.
"""

model = "runs/text_cnn"
dropout = config.float("dropout", 0.5)
heads = {
    "multiple": {
        "class": "linear",
        "activation": "sigmoid",
        "loss": "bin_ce",
        "loss_opts": {"over_classes": "sum"},
    },
    "number": {"class": "linear", "loss": "mse"},
}
head = heads.get(config.value("train.labels", "single"), {"class": "softmax", "loss": "ce"})

train = {
    "class": "LabelledText",
    "path": "data/train.tsv",
    "tokenizer": "words",
    "vocabulary": {"max_size": 640_000},
}
dev = {"class": "LabelledText"}
test = {"class": "LabelledText", "path": "data/test.tsv"}
max_seqs = 64
batch_size = 20_000

network = {
    "embed": {
        "class": "linear",
        "n_out": 128,
        "with_bias": False,
        "forward_weights_init": "random_uniform(-0.01, 0.01)",
        "embedding_dropout": dropout / 5,
        "L2": 1e-4,
    },
    **{
        f"conv{width}": {
            "class": "sequence_conv_pool",
            "from": "embed",
            "context_len": width,
            "n_out": 128,
            "L2": 1e-4,
        }
        for width in (2, 3, 4)
    },
    "output": {
        **head,
        "from": ["conv2", "conv3", "conv4"],
        "dropout": dropout,
        "dropout_noise_shape": {"*": None},
        "L2": 1e-4,
    },
}

optimizer = {"class": "lazy_adam", "epsilon": 1e-8}
learning_rate = 0.001
gradient_clip_global_norm = 100
weight_averaging = {"class": "window", "average_window": 0.5}
num_epochs = 20
early_stopping = 4

log_steps = 500
save_steps = 10_000
cleanup_old_models = {"keep_best_n": 1, "keep": []}
