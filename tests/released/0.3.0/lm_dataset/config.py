model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 4
eval_steps = 99
corpus = {
    "class": "LmDataset",
    "orth_symbols_map_file": "symbols.txt",
    "word_based": True,
    "seq_end_symbol": "<sb>",
    "unknown_symbol": "<unk>",
    "auto_replace_unknown_symbol": True,
    "add_delayed_seq_data": True,
    "delayed_seq_data_start_symbol": "<sb>",
}
train = {**corpus, "corpus_file": "train.txt", "seq_ordering": "random", "partition_epoch": 2}
dev = {**corpus, "corpus_file": "dev.txt"}
target = "data"
network = {
    "embed": {"class": "linear", "from": "data:delayed", "n_out": 2},
    "hidden": {"class": "rec", "from": "embed", "unit": "lstm", "n_out": 2},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce", "target": "data"},
}
