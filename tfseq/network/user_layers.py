"""Tries a user's layers and cells on a small random batch, before training starts.

Keras allows a layer several things that would go wrong here without a word: a plain tf.Variable,
`add_loss`, assigning to its own weights, and reading the padding. Each is refused with its fix.
"""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, check_each
from tfseq.core.structs import Batch, Tensor
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training
from tfseq.network.model import Network
from tfseq.network.node import Node

TRIAL_ROWS = 2
TRIAL_STEPS = 6
_TRIAL_PADDING = 2  # Steps that follow the real ones, in the trial with padding.


def check_user_layers(network: Network, nodes: Sequence[Node]) -> None:
    """Raises ConfigError if one of `nodes` has a user's layer class or cell that is unsound."""
    user_nodes = []
    for node in nodes:
        roles = network.user_classes(node)
        if "layer class" in roles or "cell" in roles:
            user_nodes.append(node)
    if not user_nodes:
        return
    check_each(lambda node: _check_variables(network, node), user_nodes)
    _check_side_effects(network, user_nodes)
    _check_padding(network, user_nodes)


def as_floats(x: Tensor) -> np.ndarray:
    return tf.cast(x, tf.float32).numpy()


def _check_variables(network: Network, node: Node) -> None:
    if _holds_tf_variable(network.layers[node.name], seen=set()):
        problem = "holds a tf.Variable, which is neither trained nor saved"
        raise ConfigError(node.path, f"{problem}; use self.add_weight, or tf.constant")


def _holds_tf_variable(value: object, seen: set[int]) -> bool:
    """Looks through a layer's attributes, their containers and its sub-layers."""
    if isinstance(value, tf.Variable):
        return True
    if id(value) in seen:
        return False
    seen.add(id(value))
    if isinstance(value, keras.layers.Layer | tf.Module):
        parts = list(vars(value).values())
    elif isinstance(value, Mapping):
        parts = list(value.values())
    elif isinstance(value, list | tuple):
        parts = list(value)
    else:
        return False
    return any(_holds_tf_variable(part, seen) for part in parts)


def _check_side_effects(network: Network, nodes: list[Node]) -> None:
    """Runs a training pass, in which a layer must neither add a loss nor assign to a weight."""
    weights_before = {node.name: _non_trainable_values(network, node) for node in nodes}
    training = Training(Noise(seed=0, step=0), tallies={})
    network.run(_random_batch(network, padding=0), {}, training)
    for node in nodes:
        if network.layers[node.name].losses:
            problem = "calls add_loss, or has an activity_regularizer, and neither is minimised"
            raise ConfigError(node.path, f"{problem}; give a layer a `loss` or activation_penalty")
        weights_after = _non_trainable_values(network, node)
        if not all(map(np.array_equal, weights_before[node.name], weights_after)):
            problem = "changes its own weights, so results would depend on batches and replicas"
            fix = "keep the past in a state (state_spec), or use `layer_norm` to normalise"
            raise ConfigError(node.path, f"{problem}; {fix}")


def _non_trainable_values(network: Network, node: Node) -> list[np.ndarray]:
    return [weight.numpy() for weight in network.layers[node.name].non_trainable_weights]


def _check_padding(network: Network, nodes: list[Node]) -> None:
    """Refuses a layer that reads padding, since an answer would then depend on its batch."""
    unpadded = network.run(_random_batch(network, padding=0), {}, keep_all=True).whole
    padded = network.run(_random_batch(network, _TRIAL_PADDING), {}, keep_all=True).whole
    for node in nodes:
        expected = as_floats(unpadded.values[node.name])
        actual = as_floats(padded.values[node.name])[:, : expected.shape[1]]
        if not network.agree_up_to_rounding(actual, expected).all():
            problem = "gives other outputs once its input is padded"
            fix = "let its call() take `mask`, leave out the padding, and be random only by `noise`"
            raise ConfigError(node.path, f"{problem}; {fix}")


def _random_batch(network: Network, padding: int) -> Batch:
    """Returns the same rows on every call, followed by `padding` steps."""
    rng = np.random.default_rng(0)
    num_steps = network.most_steps(network.nodes, TRIAL_STEPS)
    values = {}
    lengths = {}
    for key, field in network.data.items():
        length = num_steps if field.time else 1
        step_shape = [size or 1 for size in field.shape]
        shape = (TRIAL_ROWS, length, *step_shape)
        array: np.ndarray
        if field.is_ids:
            # Some ids are places in another sequence, so all stay below its length.
            num_ids = min(field.width or num_steps, num_steps)
            array = rng.integers(num_ids, size=shape, dtype=np.int32)
        else:
            array = rng.random(shape, np.float32)
        if field.time:
            other_axes = [(0, 0)] * len(step_shape)
            array = np.pad(array, [(0, 0), (0, padding), *other_axes])
        else:
            array = array[:, 0]
        values[key] = tf.constant(array)
        lengths[key] = tf.fill([TRIAL_ROWS], length)
    return Batch(values, lengths)
