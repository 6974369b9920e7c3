model, max_seqs, save_steps, num_steps, eval_steps = "run", 2, 13, 17, 99
train = dev = {"class": "TaggedText", "path": "data.conllu"}
learning_rate, loss_reduction = 0.2, "sequence"
network = {
    "words": {"class": "linear", "n_out": 2, "word_dropout": 0.2},
    "spelling": {
        "class": "word_encoder",
        "from": "data:bytes",
        "units": 1,
        "embedding": 1,
        "unit": "gru",
    },
    "output": {
        "class": "crf",
        "from": ["words", "spelling"],
        "loss": "ce",
        "dropout": 0.2,
        "dropout_axis": ["B", "T"],
    },
}
