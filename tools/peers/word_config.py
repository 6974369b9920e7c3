"""A word language model whose update touches only the rows of the words that it uses or samples."""

model = "runs/words"
max_seqs = 32
corpus = {"class": "WordCorpus", "layout": "stream", "seq_len": 35}
train = {**corpus, "path": "words.txt"}
dev = {**corpus}

drop = {"dropout": 0.3, "dropout_axis": ["B", "F"]}
network = {
    "embed": {"class": "linear", "n_out": 256, "with_bias": False, "embedding_dropout": 0.05},
    "lstm": {
        "class": "rec",
        "from": "embed",
        "n_out": 512,
        "unit_opts": {"weight_dropout": 0.3},
        "initial_state": "keep_over_epoch",
        "activation_penalty": 1.0,
        "change_penalty": 1.0,
        **drop,
    },
    "readout": {"class": "linear", "from": "lstm", "n_out": 256, **drop},
    "output": {
        "class": "softmax",
        "from": "readout",
        "tie_to": "embed",
        "loss": "sampling_loss",
        "loss_opts": {"num_sampled": 1536, "sampler": "ranges"},
    },
}

optimizer = {"class": "lazy_adam", "weight_decay": 0.1}
learning_rate = 0.001
loss_reduction = "token"
gradient_clip_global_norm = 1.0
num_epochs = 14
