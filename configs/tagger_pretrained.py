"""A tagger on a pretrained encoder: BERT, DistilBERT or RoBERTa, by hub name or folder.

tfseq-train --config configs/tagger_pretrained.py --set train.path=TRAIN --set dev.path=DEV

Each word is read at its first piece, beside its spelling, which shows an uncased encoder's
tagger the capitals. With --set num_steps=0 and no data, it takes the model as it is.
"""

model = "runs/tagger_pretrained"
pretrained = "sentence-transformers/all-MiniLM-L6-v2"
dropout = config.float("dropout", 0.1)

train, dev, test = ({"class": "TaggedPieces"} for _ in range(3))
max_seqs = 32
batch_size = 640

network = {
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 32},
    "output": {
        "class": "crf" if config.bool("crf", False) else "softmax",
        "from": ["words", "spelling"],
        "loss": "ce",
        "dropout": dropout,
        "dropout_axis": "*",
    },
}

optimizer = {"class": "lazy_adam", "epsilon": 1e-8, "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.002  # Of the new layers.
pretrained_opts = {"dropout": dropout, "rate": "auto", "layer_decay": 0.9}
learning_rate_schedule = "linear"
warmup = 0.1
loss_reduction = "token"
gradient_clip_global_norm = 1.0
num_epochs = [[500, 16], [3000, 6], [12_000, 3], [1e6, 1]]  # Pairs of [sentences, epochs].

eval_steps = 0.2
save_steps = 500
cleanup_old_models = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
