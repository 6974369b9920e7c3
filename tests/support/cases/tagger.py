dropout = config.float("dropout", 0.2)
train, dev = ({"class": "TaggedText", "path": f"{key}.tags"} for key in ("train", "dev"))
heads = {"num_heads": 2, "total_key_dim": 6, "attention_dropout": dropout}
network = {
    "words": {"class": "linear", "n_out": 4, "word_dropout": dropout},
    "spelling": {"class": "word_encoder", "from": "data:bytes", "units": 3, "embedding": 4},
    "placed": {"class": "learned_positions", "from": "words", "max_length": 64},
    "mixed": {"class": "self_attention", "from": "placed", "n_out": 4, **heads},
    "output": {"class": "crf", "from": ["mixed", "spelling"], "loss": "ce", "dropout": dropout},
}
optimizer = {"class": "lazy_adam", "epsilon": 1e-3}
loss_reduction = "sequence"
