model = "run"
save_steps = 4
num_steps = 7
optimizer = {"class": "adam", "epsilon": 1e-2}
learning_rate = 0.01
eval_steps = 99
max_seqs = 2
train = {"class": "Audio", "path": "train.tsv", "num_mels": 6}
dev = {"class": "Audio", "path": "dev.tsv"}
network = {
    "masked": {"class": "spec_augment"},
    "strided": {"class": "conv", "from": "masked", "n_out": 4, "filter_size": 4, "strides": 2},
    "pooled": {"class": "pool", "from": "strided", "mode": "avg", "pool_size": 2},
    "output": {"class": "softmax", "from": "pooled", "loss": "ctc", "loss_opts": {"beam_width": 4}},
}
