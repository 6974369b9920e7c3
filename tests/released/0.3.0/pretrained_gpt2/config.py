model = "run"
save_steps = 4
num_steps = 7
optimizer = {"class": "lazy_adam", "epsilon": 1e-2, "weight_decay": 0.01, "decay_vectors": False}
learning_rate = 0.01
gradient_clip_global_norm = 1.0
eval_steps = 99
max_seqs = 3
pretrained = "./gpt2"
train = {"class": "PieceCorpus", "path": "train.txt", "seq_len": 12}
dev = {"class": "PieceCorpus", "path": "dev.txt"}
network = {
    "output": {
        "class": "softmax",
        "from": "encoder",
        "tie_to": "embed",
        "with_bias": False,
        "loss": "ce",
    }
}
