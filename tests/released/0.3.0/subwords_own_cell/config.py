import tensorflow as tf

from tfseq.layers import Cell, register_cell


@register_cell("leaky_tanh")
class LeakyTanh(Cell):
    def build(self, input_shape):
        self.W = self.add_matrix("W", (input_shape[-1], self.n_out), recurrent=False)
        self.R = self.add_matrix("R", (self.n_out, self.n_out), recurrent=True)

    def step(self, x, state, context):
        h = 0.25 * state + 0.75 * tf.tanh(x @ self.W + context.drop(state) @ self.R)
        return h, h


model = "run"
save_steps = 9
num_steps = 13
optimizer = {"class": "adam", "epsilon": 1e-3}
learning_rate = 0.05
max_seqs = 3
eval_steps = 99
train = {"class": "ByteCorpus", "path": "train.txt", "seq_len": 8, "subwords": 280}
dev = {"class": "ByteCorpus", "path": "dev.txt", "seq_len": 8}
network = {
    "embed": {"class": "linear", "n_out": 2},
    "hidden": {
        "class": "rec",
        "from": "embed",
        "unit": "leaky_tanh",
        "n_out": 2,
        "unit_opts": {"dropout": 0.2},
        "initial_state": "keep_over_epoch",
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce", "tie_to": "embed"},
}
