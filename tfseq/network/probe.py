"""Notices when a user's layer, cell or loss no longer computes what it did in training.

A run holds no code, so the config may have been edited since its weights were saved. Each such
layer therefore runs on fixed inputs with fixed weights, and the checkpoint keeps a few numbers of
the result, which are the layer's *probe*. New comments, names or ways of writing the same function
leave those as they are.

Stored runs hold such numbers, so the random inputs and weights must stay exactly as they are.
"""

import json
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Field, Tensor
from tfseq.losses.base import Head
from tfseq.network.calls import Outputs, Pass
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.weight_names import named_weights

# By layer: its "options" as JSON, and the "numbers" that it gave, which are [] if there are none.
Probes = dict[str, dict[str, Any]]

_NUM_STEPS = 70  # This is longer than the usual windows of attention and convolutions.
_ROW_SCALES = (1.0, 4.0)  # The inputs of the second row are large enough to saturate activations.
_BYTES_PER_WORD = 24  # The Field of a word's spelling leaves its number of bytes open.
_NUM_PROJECTIONS = 8
_TOLERANCE = 1e-4  # Relative to the size of the result. Processors differ by about 1e-6.


def own_classes_of(network: Network, node: Node) -> list[str]:
    """Names the user's classes in a layer as the network dict does, such as "the cell 'plain'"."""
    return [f"the {role} {name!r}" for role, name in network.user_classes(node).items()]


def probe(network: Network) -> Probes:
    """Measures each layer that has a user's class. The network must compute in float32."""
    probes = {}
    for node in network.nodes:
        if not network.user_classes(node):
            continue
        numbers = _measure(network, node)
        if numbers and not _agree(numbers, _measure(network, node)):
            numbers = []  # The layer draws random numbers, so there is nothing to compare.
        options = json.dumps([node.options, node.common.loss_opts], default=str, sort_keys=True)
        probes[node.name] = {"options": options, "numbers": numbers}
    return probes


def check_probes(saved: Probes, now: Probes, network: Network, origin: object) -> None:
    """Refuses a layer that computes something else than when the checkpoint `origin` was saved."""
    for node in network.nodes:
        if _has_changed(saved.get(node.name), now.get(node.name)):
            classes = " or ".join(own_classes_of(network, node)) or "it"
            problem = f"{classes} computes something else than when {origin} was saved"
            fix = "undo the edit, or train a new `model`, which can `load` this one"
            raise ConfigError(node.path, f"{problem}; {fix}")


def _has_changed(before: dict[str, Any] | None, after: dict[str, Any] | None) -> bool:
    """Says whether a layer's probes differ. None means that it had no user's class at that time."""
    if before is None or not before["numbers"]:
        return False
    if after is None:  # A built-in class has taken the place of the user's.
        return True
    if before["options"] != after["options"]:  # Other options are meant to change the result.
        return False
    return not _agree(before["numbers"], after["numbers"])


def _agree(first: list[float], second: list[float]) -> bool:
    if len(first) != len(second):
        return False
    largest = np.max(np.abs(first))
    return bool(np.allclose(first, second, rtol=0, atol=_TOLERANCE * largest))


def _measure(network: Network, node: Node) -> list[float]:
    """Returns a few numbers that sum up the layer's output and loss, or [] if it fails to run."""
    random = np.random.RandomState(0)  # NumPy keeps this generator's streams fixed.
    layer = network.layers[node.name]
    weight_values = []
    for _, weight in sorted(named_weights(layer, ""), key=lambda named: named[0]):
        if weight.dtype == "float32":
            weight_values.append((weight, _random_weight(random, tuple(weight.shape))))
    try:
        # Within a StatelessScope the layer reads these values, and its weights stay untouched.
        with tf.device("CPU"), keras.StatelessScope(weight_values):
            results = _run_on_random_inputs(network, node, random)
    except Exception:
        # The layer may rely on what real inputs are like. Training shows any true fault.
        return []
    numbers = []
    for result in results:
        numbers += _summary(result, random)
    return numbers


def _run_on_random_inputs(
    network: Network, node: Node, random: np.random.RandomState
) -> list[np.ndarray]:
    """Returns the layer's output at the real steps, and its loss if a user has written that."""
    layer = network.layers[node.name]
    steps = _NUM_STEPS
    limit = layer.length_limit(False)
    if limit:
        steps = min(steps, limit.steps)
    lengths = tf.constant([steps, (steps + 1) // 2])  # Half of the second row is padding.
    mask = tf.sequence_mask(lengths, steps)
    masks = {field.time: mask for field in network.fields.values() if field.time}

    outputs = Outputs({})
    for name in [*node.sources, *node.linked("output").values(), *node.state_sources()]:
        outputs.values[name] = _random_values(random, network.fields[name], steps)
        state_field = network.state_field(name)
        if state_field:
            outputs.state[name] = _random_values(random, state_field, steps)
    Pass(network, outputs, masks).sequence(node, state={}, resets={})

    output = tf.cast(outputs.values[node.name], tf.float32)
    output_mask = mask if network.fields[node.name].time else None
    results = [output if output_mask is None else tf.boolean_mask(output, output_mask)]
    if node.term and "loss" in network.user_classes(node):
        head = Head(
            layer=layer,
            target=network.data[node.target],
            logits=outputs.logits[node.name],
            output=output,
            inputs=outputs.inputs[node.name],
            mask=output_mask,
        )
        target = _random_values(random, head.target, steps)
        loss, _ = node.term.loss(head, target, lengths, False)
        results.append(loss / tf.cast(tf.reduce_sum(lengths), loss.dtype))
    return [result.numpy() for result in results]


def _random_weight(random: np.random.RandomState, shape: tuple[int, ...]) -> np.ndarray:
    if len(shape) < 2:  # A vector may hold variances, so it is positive.
        return np.asarray(random.uniform(0.25, 1, shape), np.float32)
    # A matrix has such small values that a recurrence damps rounding errors.
    return (random.uniform(-1, 1, shape) / np.sqrt(max(shape))).astype(np.float32)


def _random_values(random: np.random.RandomState, field: Field, steps: int) -> Tensor:
    shape = [len(_ROW_SCALES)]
    if field.time:
        shape.append(steps)
    shape += [size or _BYTES_PER_WORD for size in field.shape]
    if field.is_ids:
        return tf.constant(random.randint(field.width, size=shape), tf.int32)
    rows = [random.normal(0, scale, shape[1:]) for scale in _ROW_SCALES]
    return tf.constant(np.array(rows), tf.float32)


def _summary(result: np.ndarray, random: np.random.RandomState) -> list[float]:
    """Returns the root mean square of `result`, and random projections of about that size."""
    values = np.nan_to_num(result.ravel().astype(np.float64), nan=0, posinf=0, neginf=0)
    summary = [float(np.sqrt(np.mean(values**2)))]
    for _ in range(_NUM_PROJECTIONS):
        direction = random.normal(size=len(values)) / np.sqrt(len(values))
        summary.append(float(values @ direction))
    return summary
