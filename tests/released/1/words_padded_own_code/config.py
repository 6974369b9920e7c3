import tensorflow as tf

from tfseq.layers import Cell, Layer, register_cell, register_layer


@register_layer("noisy_gain")
class NoisyGain(Layer):
    def __init__(self, rate: float = 0.2, **kwargs):
        super().__init__(**kwargs)
        self.rate = rate

    def build(self, input_shape):
        # Without a name, it is stored by its index.
        self.gain = self.add_weight(shape=input_shape[-1:], initializer="ones")

    def call(self, inputs, noise=None):
        if noise is not None:
            inputs *= noise.mask(self.rate, tf.shape(inputs)[0], (1, inputs.shape[-1]))
        return inputs * self.gain


@register_cell("plain_tanh")
class PlainTanh(Cell):
    def build(self, input_shape):
        self.W = self.add_matrix("W", (input_shape[-1], self.n_out), recurrent=False)
        self.R = self.add_matrix("R", (self.n_out, self.n_out), recurrent=True)

    def step(self, x, state, context):
        h = tf.tanh(x @ self.W + context.drop(state) @ self.R)
        return h, h


model, max_seqs, save_steps, num_steps, eval_steps = "run", 3, 26, 32, 99
train = dev = {"class": "WordCorpus", "path": "data.txt", "seq_len": 4}
optimizer, learning_rate = {"class": "sgd", "momentum": 0.9, "nesterov": True}, 0.01
network = {
    "embed": {"class": "linear", "n_out": 2},
    "gain": {"class": "noisy_gain", "from": "embed"},
    "hidden": {
        "class": "rec",
        "from": "gain",
        "unit": "plain_tanh",
        "n_out": 2,
        "unit_opts": {"dropout": 0.2},
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
