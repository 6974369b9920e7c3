model = "run"
save_steps = 7
num_steps = 12
optimizer = {"class": "rmsprop", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 4
eval_steps = 99
keys = {
    "data": {"dtype": "float32", "time": "data", "shape": [2]},
    "classes": {"dtype": "int32", "time": None, "classes": 2},
}
train = {"class": "Records", "path": "train.jsonl", "keys": keys}
dev = {"class": "Records", "path": "dev.jsonl"}
network = {
    "mean": {"class": "reduce", "mode": "mean"},
    "output": {"class": "softmax", "from": "mean", "loss": "ce"},
}
