"""Gives a new run the weights that its `load` setting names."""

import dataclasses
from collections.abc import Collection, Mapping

import keras
import numpy as np

from tfseq.core.errors import ConfigError, names_by_reason
from tfseq.core.logs import log
from tfseq.layers.lora import adapter_names
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.runs.checkpoint import assign
from tfseq.runs.trained import Trained
from tfseq.tasks.base import Task
from tfseq.training.renumbering import Renumbering, affecting, find_renumberings, renumbered


def transfer(loaded: Trained, task: Task, from_pretrained: Collection[str]) -> None:
    """Sets each weight of the task's network to the `loaded` one of the same name.

    Where a vocabulary has changed, each symbol's entries move to its new id. A weight that cannot
    be loaded starts afresh, and the log says why.

    Args:
        from_pretrained: The weights that a pretrained model has set, so that none needs loading.
    """
    weights = task.network.parameters()
    loaded = _with_adapters_merged(loaded, weights)
    owners = task.network.owners()
    renumberings = find_renumberings(loaded, task)
    not_loaded = {}  # This has the reason for each weight that starts afresh.
    for name, weight in weights.items():
        reason = _load_weight(name, weight, owners[name], task.network, loaded, renumberings)
        if reason:
            not_loaded[name] = reason

    num_loaded = len(weights) - len(not_loaded)
    if num_loaded == 0:
        problem = f"no weight of {loaded.origin} fits: {names_by_reason(not_loaded)}"
        raise ConfigError("load", f"{problem}. Keep the names and sizes of its layers")
    for name, reason in not_loaded.items():
        node = owners[name]
        is_random = not node.common.vectors and name not in from_pretrained
        if is_random and not node.common.trainable:
            problem = f"is False, but `load` does not give {name} ({reason})"
            fix = "so it would stay random; remove that option"
            raise ConfigError(f"{node.path}.trainable", f"{problem}, {fix}")

    log.info("starting from %d of %d weights of %s", num_loaded, len(loaded.weights), loaded.origin)
    if not_loaded:
        log.info("load: these start afresh: %s", names_by_reason(not_loaded))
    unused = [name for name in loaded.weights if name not in weights]
    if unused:
        log.info("load: the network has no place for %s", ", ".join(unused))


def _with_adapters_merged(loaded: Trained, weights: Mapping[str, keras.Variable]) -> Trained:
    """Adds each adapter to its matrix, unless `weights` have a place of its shape for it."""
    merged = dict(loaded.weights)
    for name, matrix in loaded.weights.items():
        a_name, b_name = adapter_names(name)
        if a_name not in merged:
            continue
        if a_name in weights and tuple(weights[a_name].shape) == tuple(merged[a_name].shape):
            continue
        change = np.asarray(merged.pop(a_name)) @ np.asarray(merged.pop(b_name))
        merged[name] = np.asarray(matrix) + change
    if len(merged) == len(loaded.weights):
        return loaded
    log.info(
        "load: its adapters are added to their matrices, since this network has none like them"
    )
    return dataclasses.replace(loaded, weights=merged)


def _load_weight(
    name: str,
    weight: keras.Variable,
    node: Node,
    network: Network,
    loaded: Trained,
    renumberings: Mapping[str, Renumbering],
) -> str | None:
    """Sets one weight of the layer `node` and returns None, or returns why it starts afresh."""
    if name not in loaded.weights:
        return "not there"
    stored = loaded.weights[name]
    renumberings = affecting(node, renumberings)
    if renumberings:
        stored = renumbered(stored, network, name, renumberings)
        if stored is None:
            return f"another vocabulary for {min(renumberings)!r}"

    if tuple(stored.shape) == tuple(weight.shape):
        assign({name: weight}, {name: stored}, loaded.origin)
        return None
    reason = f"{list(stored.shape)} there, {list(weight.shape)} here"
    # A new shape is expected in a layer with a loss, whose classes may differ, and in one with a
    # changed vocabulary or a new input. Elsewhere it is likely a mistake.
    is_explained = node.term or renumberings or _reads_new_layer(node, loaded)
    if not is_explained:
        problem = f"{name} is {reason}, so what it learned would be lost"
        fix = "keep the sizes of that run, or rename a layer that is to start afresh"
        raise ConfigError("load", f"{problem}; {fix}")
    return reason


def _reads_new_layer(node: Node, loaded: Trained) -> bool:
    """Says whether `node` reads a layer that the loaded network is known not to have had."""
    if loaded.identity is None:
        return False
    for source in node.sources:
        outer_layer, _, _ = source.partition("/")  # A sub-network's layer is "OUTER/INNER".
        if not source.startswith("data:") and outer_layer not in loaded.identity.network:
            return True
    return False
