model = "run"
num_steps = 0
max_seqs = 4
pretrained = "./encoder"
train = {"class": "LabelledPieces"}
network = {"output": {"class": "softmax", "from": "pooled", "loss": "ce"}}
