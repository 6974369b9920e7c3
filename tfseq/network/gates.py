"""Measures how far the gates of a network's layers are open."""

import tensorflow as tf

from tfseq.core.structs import Batch, State, Tensor
from tfseq.network.model import Network


def gate_means(network: Network, batch: Batch, state: State) -> dict[str, Tensor]:
    """Returns each gate's mean over its units and the real steps, by "LAYER/GATE".

    This takes one pass without dropout. Layers that `state` leaves out start afresh.
    """
    forward = network.run(batch, state, keep_all=True, show_gates=True)
    means = {}
    for name, values in forward.whole.gates.items():
        layer = name.rpartition("/")[0]
        time = network.fields[layer].time
        if time:
            values = tf.boolean_mask(values, forward.masks[time])
        means[name] = tf.reduce_mean(tf.cast(values, tf.float32))
    return means
