model = "run"
save_steps = 31
num_steps = 35
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.02
loss_reduction = "token"
gradient_clip_global_norm = 1.0
max_seqs = 8
eval_steps = 99
train = {"class": "ParallelText", "path": "train.tsv"}
dev = {"class": "ParallelText", "path": "dev.tsv"}
positions = {"class": "positional_encoding", "add_to_input": True}
blocks = {
    "class": "transformer",
    "num_layers": 1,
    "num_heads": 2,
    "ff_dim": 4,
    "block_dropout": 0.1,
}
decoder = {
    "embed": {"class": "linear", "from": "prev:output", "n_out": 4, "with_bias": False},
    "placed": {**positions, "from": "embed"},
    "blocks": {**blocks, "from": "placed", "attention_left_only": True, "base": "base:encoder"},
    "prob": {
        "class": "softmax",
        "from": "blocks",
        "tie_to": "embed",
        "loss": "ce",
        "loss_opts": {"label_smoothing": 0.1},
    },
    "output": {"class": "choice", "from": "prob", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "source_embed": {"class": "linear", "n_out": 4, "with_bias": False},
    "source_placed": {**positions, "from": "source_embed"},
    "encoder": {**blocks, "from": "source_placed"},
    "output": {"class": "rec", "from": [], "target": "classes", "unit": decoder, "max_seq_len": 5},
    "decision": {"class": "decide", "from": "output"},
}
