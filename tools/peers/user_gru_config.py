"""A byte language model with one GRU: the built-in one, or the same as a user would write it."""

import tensorflow as tf

from tfseq.layers import Cell, register_cell


@register_cell("user_gru")
class UserGRU(Cell):
    def build(self, input_shape):
        n = self.n_out
        self.W = self.add_matrix("W", (input_shape[-1], 3 * n), recurrent=False)
        self.b = self.add_bias("b", 3 * n)
        self.R = self.add_matrix("R", (n, 2 * n), recurrent=True)
        self.R_c = self.add_matrix("R_c", (n, n), recurrent=True)

    def project(self, x):
        return x @ self.read(self.W) + self.read(self.b)

    def gated_step(self, projected, h):
        n = self.n_out
        gates = tf.sigmoid(projected[:, : 2 * n] + h @ self.read(self.R))
        update, reset = tf.split(gates, 2, axis=1)
        candidate = tf.tanh(projected[:, 2 * n :] + (reset * h) @ self.read(self.R_c))
        h = (1 - update) * h + update * candidate
        return h, h

    def step(self, x, state, context):
        return self.gated_step(self.project(x), state)


@register_cell("prepared_gru")
class PreparedGRU(UserGRU):
    def prepare(self, inputs):
        return self.project(inputs)

    def step(self, x, state, context):
        return self.gated_step(x, state)


max_seqs = 32
train = {"class": "ByteCorpus", "path": "enwik8", "allow": "binary", "seq_len": 100}
network = {
    "embed": {"class": "linear", "n_out": 64},
    "hidden": {"class": "rec", "from": "embed", "unit": "gru", "n_out": 256},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
optimizer = {"class": "adam"}
learning_rate = 0.001
