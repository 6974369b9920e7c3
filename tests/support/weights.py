"""For comparing layers with their equations in NumPy."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def randomized(layer, features, seed=0):
    rng = np.random.default_rng(seed)
    layer.build((None, None, features))
    for weight in layer.weights:
        weight.assign(rng.normal(size=weight.shape) / 2)
    return {weight.name: weight.numpy().astype(np.float64) for weight in layer.weights}
