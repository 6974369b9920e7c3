"""A config that fits in a moment: a linear model of the sum of a text's word vectors."""

labels = config.value("train.labels", "single")  # noqa: F821

train = {"class": "LabelledText", "tokenizer": "whitespace", "held_out": 0}
network = {
    "embed": {"class": "linear", "n_out": 8},
    "words": {"class": "reduce", "from": "embed", "mode": "sum", "axes": "T"},
    "output": {"class": "softmax", "from": "words", "loss": "ce"},
}
if labels == "multiple":
    network["output"] |= {"class": "linear", "activation": "sigmoid", "loss": "bin_ce"}
if labels == "number":
    network["output"] |= {"class": "linear", "loss": "mse"}

max_seqs = 300
optimizer = "adam"
learning_rate = 0.04
num_steps = 20
eval_steps = 20
