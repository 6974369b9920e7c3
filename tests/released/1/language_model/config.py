model, max_seqs, num_steps, optimizer, learning_rate = "run", 2, 3, "adam", 0.1
train = dev = {"class": "WordCorpus", "path": "data.tsv", "seq_len": 2}
network = {
    "embed": {"class": "linear", "n_out": 3},
    "rhn": {"class": "rec", "from": "embed", "unit": "rhn", "n_out": 2, "unit_opts": {"depth": 2}},
    "lstm": {"class": "rec", "from": "rhn", "n_out": 3, "initial_state": "var"},
    "output": {"class": "softmax", "from": "lstm", "loss": "ce", "tie_to": "embed"},
}
