dropout = config.float("dropout", 0.2)
corpus = {"class": "ByteCorpus", "seq_len": 9}
train, dev = {**corpus, "path": "train.txt", "subwords": 256}, {**corpus, "path": "dev.txt"}
network["blocks"].update(num_layers=2, num_heads=2, window=5)
network["blocks"].update(block_dropout=dropout, attention_dropout=dropout)
optimizer["epsilon"] = 1e-3
