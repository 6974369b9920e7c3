"""Refuses a network that would run, but not as its dict says.

These checks belong to the start of a new run. A stored run may fail them, and must still open.
"""

from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, Mistakes, check_each
from tfseq.core.structs import Batch, Tensor
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.subnetwork import flatten

_ROWS = 2
_STEPS = 6
_PADDING = 2
_FLOAT32_TOLERANCE = 1e-3  # Relative to the largest value of an output.
_BFLOAT16_TOLERANCE = 5e-2
_LOOK_AHEAD_TOLERANCE = 1e-4  # Relative to how much an output varies from step to step.


def review(
    network: Network, entries: Mapping[str, dict[str, Any]], supplied: Collection[str] = ()
) -> None:
    """Raises ConfigError for layers and options that do nothing, and for unsound layers.

    Args:
        network: Was built from `entries`, and has not been trained yet.
        entries: The network dict.
        supplied: The layers that a pretrained model brought. A config may pass over them.
    """
    nodes = [node for node in network.nodes if node.name not in supplied and not node.delays]
    with Mistakes() as mistakes:
        with mistakes.noted():
            _check_all_used(network, entries, supplied)
        with mistakes.noted():
            check_each(lambda node: _check_options(network, node), nodes)
    users_nodes = [node for node in nodes if _has_users_code(network.layers[node.name])]
    if users_nodes:
        check_each(lambda node: _check_variables(network, node), users_nodes)
        _check_side_effects(network, users_nodes)
        _check_padding(network, users_nodes)


def layer_that_looks_ahead(network: Network) -> Node | None:
    """Returns the layer through which a language model sees what it is to predict, if any.

    Two texts with the same start must give the same logits there, however they go on.
    """
    steps = network.most_steps(network.nodes, _STEPS)
    shared = (steps + 1) // 2
    symbols = network.data["data"].width
    text = np.random.default_rng(0).integers(symbols, size=(_ROWS, steps + 1), dtype=np.int32)
    changed = text.copy()
    changed[:, shared:] = (text[:, shared:] + 1) % symbols
    lengths = dict.fromkeys(["data", "classes"], tf.fill([_ROWS], steps))
    passes = []
    for ids in (text, changed):
        values = {"data": tf.constant(ids[:, :-1]), "classes": tf.constant(ids[:, 1:])}
        passes.append(network.run(Batch(values, lengths), {}, keep_all=True).whole)

    def differ(node: Node, outputs: list[Tensor]) -> bool:
        first, second = map(_floats, outputs)
        variation = np.abs(first - second).max()
        if network.fields[node.name].time:
            variation = np.ptp(first, axis=1).max()
            first = first[:, :shared]
            second = second[:, :shared]
        return bool(np.abs(first - second).max() > _LOOK_AHEAD_TOLERANCE * variation)

    main = next(node for node in network.nodes if node.name == network.objective.main)
    if not differ(main, [out.logits[main.name] for out in passes]):
        return None
    for node in network.nodes:
        if differ(node, [out.values[node.name] for out in passes]):
            return node
    return main


def _check_all_used(
    network: Network, entries: Mapping[str, dict[str, Any]], supplied: Collection[str]
) -> None:
    nodes, _ = flatten(entries, Mistakes())
    unused = [
        node
        for name, node in nodes.items()
        if name not in network.layers and name not in supplied and not node.delays
    ]
    read = {name for node in unused for name in node.needs()}
    # The end of an unused chain is the layer that a `from` should name.
    ends = [node for node in unused if node.name not in read]
    fix = "name it in another layer's `from`, remove it, or set its is_output_layer to True"
    with Mistakes() as mistakes:
        for node in ends or unused:
            mistakes.add(ConfigError(node.path, f"no loss depends on this layer; {fix}"))


def _check_options(network: Network, node: Node) -> None:
    with Mistakes() as mistakes:
        for option, reason in _idle_options(network, node).items():
            problem = f"has no effect, since {reason}; remove it"
            mistakes.add(ConfigError(f"{node.path}.{option}", problem))


def _idle_options(network: Network, node: Node) -> dict[str, str]:
    """Returns the options that are set and change nothing, each with the reason."""
    layer = network.layers[node.name]
    idle = {name: why for name, why in layer.idle_options().items() if name in node.options}
    if not layer.weights:
        # A sub-network passes its L2 and `trainable` on to all of its layers.
        if node.common.L2 and not node.scope:
            idle["L2"] = "the layer has no weights"
        if not node.common.trainable and not node.scope:
            idle["trainable"] = "the layer has no weights"
        if node.common.updater_opts:
            idle["updater_opts"] = "the layer has no weights"
    if node.common.initial_output is not None and not _is_delayed(network, node):
        idle["initial_output"] = "no layer reads this one through `prev:`"
    if node.term and node.name in network.looped and getattr(node.term.loss, "nce_loss", False):
        idle["loss_opts.nce_loss"] = "a layer on a cycle through `prev:` uses the full softmax"
    return idle


def _is_delayed(network: Network, node: Node) -> bool:
    return any(other.delays and other.sources == (node.name,) for other in network.nodes)


def _has_users_code(layer: keras.layers.Layer) -> bool:
    parts = [layer, getattr(layer, "cell", layer)]
    return any(type(part).__module__.partition(".")[0] != "tfseq" for part in parts)


def _check_variables(network: Network, node: Node) -> None:
    if _holds_tf_variable(network.layers[node.name], set()):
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
    before = {node.name: _fixed_weights(network, node) for node in nodes}
    network.run(_random_batch(network, padding=0), {}, Training(Noise(0, 0), {}))
    for node in nodes:
        if network.layers[node.name].losses:
            problem = "calls add_loss, or has an activity_regularizer, and neither is minimised"
            raise ConfigError(node.path, f"{problem}; give a layer a `loss` or activation_penalty")
        if not all(map(np.array_equal, before[node.name], _fixed_weights(network, node))):
            problem = "changes its own weights, so results would depend on batches and replicas"
            fix = "keep the past in a state (state_spec), or use `layer_norm` to normalise"
            raise ConfigError(node.path, f"{problem}; {fix}")


def _fixed_weights(network: Network, node: Node) -> list[np.ndarray]:
    return [weight.numpy() for weight in network.layers[node.name].non_trainable_weights]


def _check_padding(network: Network, nodes: list[Node]) -> None:
    """If padding reaches a real step, an answer depends on the other inputs of its batch."""
    plain = network.run(_random_batch(network, padding=0), {}, keep_all=True).whole.values
    padded = network.run(_random_batch(network, _PADDING), {}, keep_all=True).whole.values
    tolerance = _FLOAT32_TOLERANCE
    if any(layer.compute_dtype != "float32" for layer in network.layers.values()):
        tolerance = _BFLOAT16_TOLERANCE
    for node in nodes:
        expected = _floats(plain[node.name])
        actual = _floats(padded[node.name])[:, : expected.shape[1]]
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-6)
        if not np.allclose(actual, expected, 0, tolerance * largest, equal_nan=True):
            problem = "gives other outputs once its input is padded"
            fix = "let its call() take `mask`, leave out the padding, and be random only by `noise`"
            raise ConfigError(node.path, f"{problem}; {fix}")


def _random_batch(network: Network, padding: int) -> Batch:
    """Returns the same rows on every call, followed by `padding` steps."""
    rng = np.random.default_rng(0)
    steps = network.most_steps(network.nodes, _STEPS)
    values = {}
    lengths = {}
    for key, field in network.data.items():
        length = steps if field.time else 1
        shape = (_ROWS, length, *(size or 1 for size in field.shape))
        array: np.ndarray
        if field.is_ids:
            # Some ids are places in another sequence, so all stay below its length.
            array = rng.integers(min(field.width or steps, steps), size=shape, dtype=np.int32)
        else:
            array = rng.random(shape, np.float32)
        if field.time:
            array = np.pad(array, [(0, 0), (0, padding)] + [(0, 0)] * len(field.shape))
        else:
            array = array[:, 0]
        values[key] = tf.constant(array)
        lengths[key] = tf.fill([_ROWS], length)
    return Batch(values, lengths)


def _floats(x: Tensor) -> np.ndarray:
    return tf.cast(x, tf.float32).numpy()
