model = "run"
save_steps = 13
num_steps = 17
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
learning_rate = 0.1
loss_reduction = "sequence"
max_seqs = 4
eval_steps = 99
train = {"class": "TaggedText", "path": "train.jsonl"}
dev = {"class": "TaggedText", "path": "dev.jsonl"}
network = {
    "words": {"class": "linear", "n_out": 4, "word_dropout": 0.1},
    "output": {"class": "crf", "from": "words", "loss": "ce"},
}
