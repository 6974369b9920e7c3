"""Chooses the unit in which each layer predicts a float target that the data has normalised.

The data standardises all floats alike, since it cannot see the network. That suits a linear layer
with a loss such as mse. It does not suit a sigmoid, which could not reach the standardised values,
nor a loss of counts, which would get negative ones. So the unit is chosen here, for each layer,
from its loss and from the values that it can give.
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

# Activations, by the values that they can give.
_LINEAR = (None, "identity", "linear")
_WITHIN_ONE = ("sigmoid", "softmax", "softsign", "tanh", "unit_length")
_BOUNDED = (*_WITHIN_ONE, "relu6", "log_sigmoid", "log_softmax")
_ONE_WITH_ROUNDING = 1.001

_RANGE_KEEPING_LAYERS = ("activation", "copy", "dropout", "reduce")

# `_is_distance` tries a loss on values from 0.1 to 0.5, and on the same values shifted. All of them
# lie between 0 and 1, where every loss is defined.
_PROBE_RANGE = (0.1, 0.5)
_PROBE_SHIFT = 0.4
_PROBE_ROWS = 8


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
    """Returns the scale of a layer's outputs, or None if they are in the target's own unit.

    Args:
        standard: The target's mean and standard deviation [F] in the training data.
        peak: Its largest absolute value [F] there.
    """
    target = network.data[node.target]
    layer = network.layers[node.name]
    # Scaling needs one output for each feature, and a loss that compares the two directly.
    if network.fields[node.name].width != target.width or not _is_distance(loss, layer, target):
        return None

    producer = network.layers[_producer(network, node).name]
    activation = getattr(producer, "activation", None)
    fits_within_one = peak.max() <= _ONE_WITH_ROUNDING
    if producer is layer and activation in _WITHIN_ONE and not fits_within_one:
        problem = f"{activation!r} cannot reach {node.target!r}, which goes up to {peak.max():.4g}"
        raise ConfigError(f"{node.path}.activation", f"{problem} in size; remove it")
    if activation in _BOUNDED:  # The user has chosen it for the range that the target has.
        return None
    if activation not in _LINEAR:
        # One such as relu could give nothing below a mean, so its target is scaled but not shifted.
        root_mean_square = np.minimum(np.hypot(standard.offset, standard.factor), peak)
        factor = np.where(root_mean_square > 0, root_mean_square, np.float32(1))
        return Scale(np.zeros_like(factor), factor)
    # A layer with weights and the option `activation`, here a linear one, can reach any value.
    is_affine = hasattr(producer, "activation") and bool(producer.weights)
    if not is_affine and fits_within_one:  # It may be bounded, as an LSTM or an `eval` can be.
        return None
    return standard


def _producer(network: Network, node: Node) -> Node:
    """Returns the layer that decides which values `node` can give: itself, or one before it."""
    unvisited = {other.name: other for other in network.nodes}
    while _keeps_range(network, node) and node.sources[0] in unvisited:
        node = unvisited.pop(node.sources[0])
    return node


def _keeps_range(network: Network, node: Node) -> bool:
    """Whether a layer has one input, and gives values of the same range."""
    if node.kind.lower() not in _RANGE_KEEPING_LAYERS or len(node.sources) != 1:
        return False
    return getattr(network.layers[node.name], "activation", None) in _LINEAR


def _is_distance(loss: Loss, layer: Any, target: Field) -> bool:
    """Whether the loss stays the same if output and target are shifted alike.

    That holds for mse and for a user's Huber loss, but not for one of probabilities or counts.
    """
    rng = np.random.default_rng(0)
    outputs = rng.uniform(*_PROBE_RANGE, (_PROBE_ROWS, target.width))
    targets = rng.uniform(*_PROBE_RANGE, (_PROBE_ROWS, target.width))

    def losses(shift: float) -> np.ndarray:
        shifted_outputs = tf.constant(outputs + shift, tf.float32)
        shifted_targets = tf.constant(targets + shift, tf.float32)
        head = Head(layer, target, shifted_outputs, shifted_outputs)
        return np.asarray(loss.per_target(head, shifted_targets))

    try:
        return np.allclose(losses(0), losses(_PROBE_SHIFT), rtol=1e-3, atol=1e-6)
    except NotImplementedError:  # It scores whole sequences.
        return False
