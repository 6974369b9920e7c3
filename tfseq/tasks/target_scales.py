"""Chooses the unit in which each layer predicts a target that the data has normalised.

The data scales all floats alike, since it cannot see the network. What suits a layer follows from
its loss, and from the values that it can give.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Field
from tfseq.losses.base import Head, Loss
from tfseq.losses.objective import Objective
from tfseq.losses.rescaled import Rescaled, Scale
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.vocab.base import Vocabularies

_LINEAR = (None, "identity", "linear")
_WITHIN_ONE = ("sigmoid", "softmax", "softsign", "tanh", "unit_length")
_BOUNDED = (*_WITHIN_ONE, "relu6", "log_sigmoid", "log_softmax")
_PASSING_ON = ("activation", "copy", "dropout", "reduce")  # Layers that keep their input's range.
_ONE = 1.001  # With room for rounding.


def rescaled_objective(network: Network, vocabularies: Vocabularies) -> Objective:
    """Returns the network's objective, with metrics and answers in each target's own unit."""
    terms = dict(network.objective.terms)
    for node in network.nodes:
        statistics: Any = vocabularies.get(node.target)
        if node.term and getattr(statistics, "covers_targets", False):
            standard = Scale(statistics.mean, statistics.spread)
            output = _output_scale(network, node, node.term.loss, standard, statistics.peak)
            terms[node.name] = node.term._replace(loss=Rescaled(node.term.loss, standard, output))
    return Objective(terms, network.objective.main)


def _output_scale(
    network: Network, node: Node, loss: Loss, standard: Scale, peak: np.ndarray
) -> Scale | None:
    """Returns None for the target's own unit. `peak` is each feature's largest absolute value."""
    target = network.data[node.target]
    layer = network.layers[node.name]
    if network.fields[node.name].width != target.width or not _is_distance(loss, layer, target):
        return None

    producer = network.layers[_producer(network, node).name]
    activation = getattr(producer, "activation", None)
    fits_within_one = peak.max() <= _ONE
    if producer is layer and activation in _WITHIN_ONE and not fits_within_one:
        problem = f"{activation!r} cannot reach {node.target!r}, which goes up to {peak.max():.4g}"
        raise ConfigError(f"{node.path}.activation", f"{problem} in size; remove it")
    if activation in _BOUNDED:
        return None
    if activation not in _LINEAR:  # Such as relu, which could give nothing below a mean.
        size = np.minimum(np.hypot(standard.offset, standard.factor), peak)
        return Scale(np.zeros_like(size), np.where(size > 0, size, np.float32(1)))
    is_affine = hasattr(producer, "activation") and bool(producer.weights)
    if not is_affine and fits_within_one:  # It may be bounded, as an LSTM or an `eval` can be.
        return None
    return standard


def _producer(network: Network, node: Node) -> Node:
    """Returns the layer that decides which values `node` can give."""
    nodes = {other.name: other for other in network.nodes}
    while node.kind.lower() in _PASSING_ON and len(node.sources) == 1 and node.sources[0] in nodes:
        if getattr(network.layers[node.name], "activation", None) not in _LINEAR:
            break
        node = nodes.pop(node.sources[0])
    return node


def _is_distance(loss: Loss, layer: Any, target: Field) -> bool:
    """Whether the loss stays the same if output and target are shifted alike.

    That holds for mse and for a user's Huber loss, but not for one of probabilities or counts.
    """
    values = np.random.default_rng(0).uniform(0.1, 0.5, (2, 8, target.width))

    def losses(shift: float) -> np.ndarray:
        output, wanted = tf.unstack(tf.constant(values + shift, tf.float32))
        return np.asarray(loss.per_target(Head(layer, target, output, output), wanted))

    try:
        return np.allclose(losses(0), losses(0.4), rtol=1e-3, atol=1e-6)
    except NotImplementedError:  # It scores whole sequences.
        return False
