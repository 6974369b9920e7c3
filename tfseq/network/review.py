"""Refuses a network that would run, but not as its dict says.

These checks belong to the start of a new run. A stored run may fail them, and must still open.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, Mistakes
from tfseq.core.structs import Batch, Tensor
from tfseq.network.calls import Outputs
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.subnetwork import flatten
from tfseq.network.user_layers import TRIAL_ROWS, TRIAL_STEPS, as_floats, check_user_layers

_LOOK_AHEAD_TOLERANCE = 1e-4  # Relative to how much an output varies from step to step.


def review(
    network: Network, entries: Mapping[str, dict[str, Any]], supplied: Collection[str] = ()
) -> None:
    """Raises ConfigError for layers and options that do nothing, and for a user's unsound layers.

    Args:
        network: It was built from `entries`, and has not been trained yet.
        entries: The network dict.
        supplied: The layers that a pretrained model brought. A config may leave these unused.
    """
    nodes = [node for node in network.nodes if node.name not in supplied and not node.delays]
    with Mistakes() as mistakes:
        for node in _unused_layers(network, entries, supplied):
            fix = "name it in another layer's `from`, remove it, or set its is_output_layer to True"
            mistakes.add(ConfigError(node.path, f"no loss depends on this layer; {fix}"))
        for node in nodes:
            for option, reason in _idle_options(network, node).items():
                problem = f"has no effect, since {reason}; remove it"
                mistakes.add(ConfigError(f"{node.path}.{option}", problem))
    check_user_layers(network, nodes)


def _unused_layers(
    network: Network, entries: Mapping[str, dict[str, Any]], supplied: Collection[str]
) -> list[Node]:
    """Returns the last layer of each unused chain, which is the one that a `from` should name."""
    all_nodes, _ = flatten(entries, Mistakes())
    unused = []
    for name, node in all_nodes.items():
        if name not in network.layers and name not in supplied and not node.delays:
            unused.append(node)
    read_by_unused = {name for node in unused for name in node.needs()}
    last_layers = [node for node in unused if node.name not in read_by_unused]
    return last_layers or unused  # A cycle of unused layers has no last one.


def _idle_options(network: Network, node: Node) -> dict[str, str]:
    """Returns the options that are set and change nothing, each with the reason."""
    layer = network.layers[node.name]
    idle = {name: reason for name, reason in layer.idle_options().items() if name in node.options}
    if not layer.weights:
        # Layers in a sub-network are exempt, since they inherit its L2 and `trainable`.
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


def layer_that_looks_ahead(network: Network) -> Node | None:
    """Returns the layer through which a language model sees what it is to predict, if any.

    Two texts with the same prefix must give the same logits there, however they go on. If they do
    not, the first layer whose outputs differ within the prefix is to blame.
    """
    num_steps = network.most_steps(network.nodes, TRIAL_STEPS)
    prefix_length = (num_steps + 1) // 2
    vocab_size = network.data["data"].width
    rng = np.random.default_rng(0)
    text = rng.integers(vocab_size, size=(TRIAL_ROWS, num_steps + 1), dtype=np.int32)
    other_text = text.copy()
    other_text[:, prefix_length:] = (text[:, prefix_length:] + 1) % vocab_size
    outputs = _run_on_text(network, text)
    other_outputs = _run_on_text(network, other_text)

    def differ_in_prefix(name: str, y: Tensor, other_y: Tensor) -> bool:
        y = as_floats(y)
        differences = np.abs(y - as_floats(other_y))
        if not network.fields[name].time:  # One value per text reaches the prefix, too.
            return bool(differences.max() > 0)
        variation = np.ptp(y, axis=1).max()
        return bool(differences[:, :prefix_length].max() > _LOOK_AHEAD_TOLERANCE * variation)

    main = network.objective.main
    if not differ_in_prefix(main, outputs.logits[main], other_outputs.logits[main]):
        return None
    for node in network.nodes:
        if differ_in_prefix(node.name, outputs.values[node.name], other_outputs.values[node.name]):
            return node
    return next(node for node in network.nodes if node.name == main)


def _run_on_text(network: Network, ids: np.ndarray) -> Outputs:
    """Lets a language model predict each of `ids` [B, 1 + T] from those before it."""
    values = {"data": tf.constant(ids[:, :-1]), "classes": tf.constant(ids[:, 1:])}
    num_rows, num_ids = ids.shape
    lengths = dict.fromkeys(values, tf.fill([num_rows], num_ids - 1))
    return network.run(Batch(values, lengths), {}, keep_all=True).whole
