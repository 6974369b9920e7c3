"""Measures how far the gates of a network's layers are open."""

from collections.abc import Collection

import tensorflow as tf

from tfseq.core.structs import Batch, Tensor
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.order import reachable


def gate_means(network: Network, batch: Batch, layers: Collection[str]) -> dict[str, Tensor]:
    """Returns each gate's mean over its units and the real steps, by "LAYER/GATE".

    This takes one pass from a fresh state and without dropout, up to these `layers`.
    """
    nodes = {node.name: node for node in network.nodes}
    needed = reachable(layers, nodes, Node.needs)
    forward = network.run(batch, {}, only=needed, keep_all=True, show_gates=True)
    means = {}
    for name, values in forward.whole.gates.items():
        layer = name.rpartition("/")[0]
        time = network.fields[layer].time
        if time:
            values = tf.boolean_mask(values, forward.masks[time])
        means[name] = tf.reduce_mean(tf.cast(values, tf.float32))
    return means
