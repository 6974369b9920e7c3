"""Gives a new run the weights that `load` names."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.network.node import Node
from tfseq.runs.checkpoint import assign
from tfseq.runs.trained import Trained
from tfseq.tasks.base import Task


class Renumbering(NamedTuple):
    """How the ids of a data key have changed."""

    old_ids: np.ndarray  # For each new id, the old one, or -1.
    old_size: int
    old_unknown_id: int | None = None


class SymbolAxis(NamedTuple):
    """An axis of a weight that has an entry for each symbol of a changed vocabulary."""

    axis: int
    key: str  # The data key.
    is_input: bool


def transfer(loaded: Trained, task: Task, from_pretrained: Collection[str]) -> None:
    """Takes the weights of the same names.

    Where a vocabulary has changed, each symbol's entries move to its new id. The weights
    `from_pretrained` have been set, so they need not come from `loaded`.
    """
    weights = task.network.parameters()
    owners = task.network.owners()
    changed = _renumberings(loaded, task)
    taken = []
    afresh = {}
    for name, weight in weights.items():
        if name not in loaded.weights:
            afresh[name] = "not there"
            continue
        stored = loaded.weights[name]
        node = owners[name]
        keys = changed.keys() & _keys_of(node)
        if keys:
            stored = _rearranged(stored, task, name, node, {key: changed[key] for key in keys})
        if stored is None:
            afresh[name] = f"another vocabulary for {min(keys)!r}"
        elif tuple(stored.shape) == tuple(weight.shape):
            assign({name: weight}, {name: stored}, loaded.origin)
            taken.append(name)
        else:
            afresh[name] = f"{list(stored.shape)} there, {list(weight.shape)} here"
            # An output may follow the number of classes, or layers that were added below it.
            if not node.term and not keys and _sources_are_loaded(node, loaded):
                problem = f"{name} is {afresh[name]}, so what it learned would be lost"
                fix = "keep the sizes of that run, or rename a layer that is to start afresh"
                raise ConfigError("load", f"{problem}; {fix}")

    if not taken:
        problem = f"no weight of {loaded.origin} fits: {_listing(afresh)}"
        raise ConfigError("load", f"{problem}. Keep the names and sizes of its layers")
    for name, reason in afresh.items():
        common = owners[name].common
        if not common.trainable and not common.vectors and name not in from_pretrained:
            problem = (
                f"is False, but `load` does not give {name} ({reason}), so it would stay random"
            )
            raise ConfigError(f"{owners[name].path}.trainable", f"{problem}; remove that option")
    log.info("starting from %d of %d weights of %s", len(taken), len(loaded.weights), loaded.origin)
    if afresh:
        log.info("load: these start afresh: %s", _listing(afresh))
    if unused := [name for name in loaded.weights if name not in weights]:
        log.info("load: the network has no place for %s", ", ".join(unused))


def _renumberings(loaded: Trained, task: Task) -> dict[str, Renumbering]:
    """Returns one for each data key whose ids mean something else than in the loaded run."""
    renumberings = {}
    changed: set[str] = set()
    if loaded.identity and loaded.identity.vocabularies:
        changed = task.vocabularies.keys() - loaded.identity.same_vocabularies(task.preprocessor)
    for key, vocabulary in task.vocabularies.items():
        # A scale of numbers has no entries, and weights on scaled values fit any unit.
        if key not in changed or not len(vocabulary):
            continue
        old = loaded.preprocessor.vocabularies.get(key) if loaded.preprocessor else None
        if old is None:
            renumberings[key] = Renumbering(np.full(len(vocabulary), -1), 0)
        else:
            renumberings[key] = Renumbering(vocabulary.ids_in(old), len(old), old.unknown_id)

    # Ids without names keep their numbers when more are added.
    old_fields = loaded.run.read_description().get("fields", {}) if loaded.run else {}
    for key, field in task.network.data.items():
        old_size = old_fields.get(key, {}).get("classes")
        if key not in task.vocabularies and old_size and old_size < field.width:
            ids = np.arange(field.width)
            renumberings[key] = Renumbering(np.where(ids < old_size, ids, -1), old_size)
    return renumberings


def _input_keys(node: Node) -> set[str]:
    keys = {source.removeprefix("data:") for source in node.sources if source.startswith("data:")}
    if node.ids:
        keys.add(node.ids)
    return keys


def _keys_of(node: Node) -> set[str]:
    """Returns the data keys that a layer reads or predicts."""
    if node.term:
        return _input_keys(node) | {node.target}
    return _input_keys(node)


def _sources_are_loaded(node: Node, loaded: Trained) -> bool:
    """Whether the loaded network, if it is known, had the layers that this one reads."""
    if loaded.identity is None:
        return True
    outer_names = (source.partition("/")[0] for source in node.sources)
    return all(name in loaded.identity.network or name.startswith("data:") for name in outer_names)


def _rearranged(
    stored: Any, task: Task, name: str, node: Node, changed: Mapping[str, Renumbering]
) -> np.ndarray | None:
    """Returns a stored weight for the new ids, or None if it cannot serve them."""
    if any(np.all(renumbering.old_ids < 0) for renumbering in changed.values()):
        return None
    if _input_keys(node) & changed.keys() and not node.is_embedding:  # It reads one-hot vectors.
        return None

    weight = task.network.parameters()[name]
    stored = np.asarray(stored)
    axes = _symbol_axes(task, name, node, changed, stored.shape)
    for axis, size in enumerate(weight.shape):
        is_symbol_axis = any(symbol_axis.axis == axis for symbol_axis in axes)
        if stored.ndim != len(weight.shape) or (stored.shape[axis] != size and not is_symbol_axis):
            return stored

    is_kept = np.ones([1] * stored.ndim, bool)
    for axis, key, is_input in axes:
        old_ids, _, old_unknown_id = changed[key]
        ids = np.full(weight.shape[axis], -1)
        ids[: len(old_ids)] = old_ids
        if len(ids) > task.network.data[key].width:  # CTC's blank comes last.
            ids[-1] = stored.shape[axis] - 1
        start = None
        if not is_input or _is_tied(task, node):
            # The mean logit takes little probability from the known symbols.
            start = stored.mean(axis, keepdims=True)
        elif old_unknown_id is not None and not node.common.vectors:
            # Until now, a new word was read as the unknown one.
            start = stored.take([old_unknown_id], axis)
        if start is None:
            other_axes = [other for other in range(stored.ndim) if other != axis]
            is_kept = is_kept & np.expand_dims(ids >= 0, other_axes)
        else:
            stored = np.concatenate([stored, start], axis)  # The id -1 takes it.
        stored = stored.take(ids, axis)
    if is_kept.all():
        return stored
    return np.where(is_kept, stored, keras.ops.convert_to_numpy(weight))


def _symbol_axes(
    task: Task,
    name: str,
    node: Node,
    changed: Mapping[str, Renumbering],
    old_shape: tuple[int, ...],
) -> list[SymbolAxis]:
    shape = tuple(task.network.parameters()[name].shape)
    if len(shape) != len(old_shape):
        return []
    layer = task.network.layers[node.name]
    is_matrix = name == f"{node.name}/W"
    # A layer may read as many features as it has classes.
    feature_axis = 1 if getattr(layer, "use_transposed_weights", False) else 0

    def fits(axis: int, key: str) -> bool:
        width = task.network.data[key].width
        return shape[axis] in (width, width + 1) and old_shape[axis] >= changed[key].old_size

    axes = []
    for axis in range(len(shape)):
        if axis == 0 and len(shape) > 1 and node.is_embedding:
            if node.ids in changed and fits(axis, str(node.ids)):
                axes.append(SymbolAxis(axis, str(node.ids), is_input=True))
        elif is_matrix and axis == feature_axis:
            continue
        elif node.term and node.target in changed and fits(axis, node.target):
            axes.append(SymbolAxis(axis, node.target, is_input=False))
    return axes


def _is_tied(task: Task, node: Node) -> bool:
    """Whether an output uses this embedding's table too."""
    return any(other.links.get("tie_to") == node.name for other in task.network.nodes)


def _listing(reasons: dict[str, str]) -> str:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(group)} ({reason})" for reason, group in names.items())
