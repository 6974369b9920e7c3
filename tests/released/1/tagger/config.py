model, max_seqs, num_steps, optimizer, learning_rate = "run", 2, 3, "lazy_adam", 0.1
train = dev = {"class": "TaggedText", "path": "data.tsv"}
eval_steps, learning_rate_plateau = 3, True
network = {
    "words": {"class": "linear", "n_out": 2, "word_dropout": 0.1},
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 1, "embedding": 1},
    "output": {"class": "crf", "from": ["words", "spelling"], "loss": "ce"},
}
