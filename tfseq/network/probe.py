"""Measures what a user's own layers, cells and losses compute.

A run holds no code, so the config may have been edited since its weights were saved. Each such
layer therefore runs on fixed inputs with fixed weights, and the checkpoint keeps a few numbers of
the result. New comments, names or ways of writing the same function leave those as they are.

Runs store them, so nothing here may change the inputs or the weights.
"""

import json
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Field, Tensor
from tfseq.losses.base import Head
from tfseq.network.build import named_weights
from tfseq.network.calls import Outputs, Pass
from tfseq.network.model import Network
from tfseq.network.node import Node

Probes = dict[str, dict[str, Any]]  # By layer: its "options", and the "numbers" that it gave.

_STEPS = 70  # Past the usual sizes of windows.
_ROW_SCALES = (1.0, 4.0)  # The second row reaches the ends of activations, and is padded.
_SPELLING = 24
_PROJECTIONS = 8
_TOLERANCE = 1e-4  # Relative to the size of the result. Processors differ by about 1e-6.


def own_classes_of(network: Network, node: Node) -> list[str]:
    """Names the user's classes in a layer as the network dict does, such as "the cell 'plain'"."""
    parts = {
        f"the layer class {node.kind!r}": network.layers[node.name],
        f"the cell {node.options.get('unit')!r}": getattr(network.layers[node.name], "cell", None),
        f"the loss {node.common.loss!r}": node.term.loss if node.term else None,
    }
    return [name for name, part in parts.items() if part is not None and _is_own(part)]


def probe(network: Network) -> Probes:
    """Takes a network that computes in float32."""
    probes = {}
    for node in network.nodes:
        if not own_classes_of(network, node):
            continue
        numbers = _numbers(network, node)
        if numbers and not _agree(numbers, _numbers(network, node)):
            numbers = []  # It draws random numbers of its own.
        options = json.dumps([node.options, node.common.loss_opts], default=str, sort_keys=True)
        probes[node.name] = {"options": options, "numbers": numbers}
    return probes


def check_probes(saved: Probes, now: Probes, network: Network, origin: object) -> None:
    """Refuses a layer that computes something else than when the checkpoint `origin` was saved."""
    for node in network.nodes:
        if node.name not in saved or not saved[node.name]["numbers"]:
            continue
        before = saved[node.name]
        after = now.get(node.name, {"options": before["options"], "numbers": []})
        if before["options"] != after["options"]:  # An override asks for another function.
            continue
        if not _agree(before["numbers"], after["numbers"]):
            classes = " or ".join(own_classes_of(network, node)) or "it"
            problem = f"{classes} computes something else than when {origin} was saved"
            fix = "undo the edit, or train a new `model`, which can `load` this one"
            raise ConfigError(node.path, f"{problem}; {fix}")


def _is_own(part: object) -> bool:
    return not type(part).__module__.startswith("tfseq.")


def _agree(first: list[float], second: list[float]) -> bool:
    if len(first) != len(second):
        return False
    return bool(np.allclose(first, second, rtol=0, atol=_TOLERANCE * np.max(np.abs(first))))


def _numbers(network: Network, node: Node) -> list[float]:
    """Returns a summary of the layer's output and loss, or nothing if it cannot be had."""
    random = np.random.RandomState(0)  # NumPy keeps this generator's streams fixed.
    layer = network.layers[node.name]
    weights = []
    for _, weight in sorted(named_weights(layer, ""), key=lambda named: named[0]):
        if weight.dtype == "float32":
            weights.append((weight, _random_weight(random, tuple(weight.shape))))
    try:
        with tf.device("CPU"), keras.StatelessScope(weights):
            results = _results(network, node, random)
    except Exception:  # It may rely on what real inputs are like. Training shows any true fault.
        return []
    return [number for result in results for number in _summary(result, random)]


def _results(network: Network, node: Node, random: np.random.RandomState) -> list[np.ndarray]:
    """Returns the layer's output at the real steps, and its loss if it has one."""
    layer = network.layers[node.name]
    steps = _STEPS
    if limit := layer.length_limit(False):
        steps = min(steps, limit.steps)
    lengths = tf.constant([steps, (steps + 1) // 2])
    mask = tf.sequence_mask(lengths, steps)
    masks = {field.time: mask for field in network.fields.values() if field.time}

    outputs = Outputs({})
    for name in [*node.sources, *node.linked("output").values(), *node.state_sources()]:
        outputs.values[name] = _random_values(random, network.fields[name], steps)
        if state := network.state_field(name):
            outputs.state[name] = _random_values(random, state, steps)
    Pass(network, outputs, masks).sequence(node, {}, {})

    output = tf.cast(outputs.values[node.name], tf.float32)
    output_mask = mask if network.fields[node.name].time else None
    results = [output if output_mask is None else tf.boolean_mask(output, output_mask)]
    if node.term and _is_own(node.term.loss):
        field = network.data[node.target]
        logits = outputs.logits[node.name]
        head = Head(layer, field, logits, output, outputs.inputs[node.name], output_mask)
        target = _random_values(random, field, steps)
        loss, _ = node.term.loss(head, target, lengths, False)
        results.append(loss / tf.cast(tf.reduce_sum(lengths), loss.dtype))
    return [result.numpy() for result in results]


def _random_weight(random: np.random.RandomState, shape: tuple[int, ...]) -> np.ndarray:
    """Matrices are so small that a recurrence damps rounding errors. Vectors may be variances."""
    if len(shape) < 2:
        return np.asarray(random.uniform(0.25, 1, shape), np.float32)
    return (random.uniform(-1, 1, shape) / np.sqrt(max(shape))).astype(np.float32)


def _random_values(random: np.random.RandomState, field: Field, steps: int) -> Tensor:
    shape = [len(_ROW_SCALES)]
    if field.time:
        shape.append(steps)
    shape += [size or _SPELLING for size in field.shape]
    if field.is_ids:
        return tf.constant(random.randint(field.width, size=shape), tf.int32)
    rows = [random.normal(0, scale, shape[1:]) for scale in _ROW_SCALES]
    return tf.constant(np.array(rows), tf.float32)


def _summary(result: np.ndarray, random: np.random.RandomState) -> list[float]:
    """Returns its root mean square, and random projections of about that size."""
    values = np.nan_to_num(result.ravel().astype(np.float64), nan=0, posinf=0, neginf=0)
    summary = [float(np.sqrt(np.mean(values**2)))]
    for _ in range(_PROJECTIONS):
        direction = random.normal(size=len(values)) / np.sqrt(len(values))
        summary.append(float(values @ direction))
    return summary
