"""Moves each symbol's entries in a loaded weight to the id that the symbol has in the new run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.runs.trained import Trained
from tfseq.tasks.base import Task

_NEW = -1  # This stands for the old id of a symbol that the loaded run did not have.


class Renumbering(NamedTuple):
    """How the ids of a data key have changed."""

    old_ids: np.ndarray  # For each new id, the old one, or _NEW.
    old_size: int
    old_unknown_id: int | None = None


class _SymbolAxis(NamedTuple):
    """An axis of a weight that has an entry for each symbol of a changed vocabulary."""

    axis: int
    key: str  # The data key.
    is_input: bool  # It holds the rows of an embedding table, and not the classes of an output.


def find_renumberings(loaded: Trained, task: Task) -> dict[str, Renumbering]:
    """Returns a renumbering for each data key whose ids differ from those of the loaded run."""
    return _of_vocabularies(loaded, task) | _of_bare_ids(loaded, task)


def _of_vocabularies(loaded: Trained, task: Task) -> dict[str, Renumbering]:
    """Returns a renumbering for each data key whose vocabulary has changed."""
    if not loaded.identity or not loaded.identity.vocabularies:
        return {}
    unchanged_keys = loaded.identity.same_vocabularies(task.preprocessor)
    old_vocabularies = loaded.preprocessor.vocabularies if loaded.preprocessor else {}
    renumberings = {}
    for key, vocabulary in task.vocabularies.items():
        if key in unchanged_keys:
            continue
        if len(vocabulary) == 0:  # It scales numbers, and weights on scaled values fit any unit.
            continue
        old = old_vocabularies.get(key)
        if old is None:
            renumberings[key] = Renumbering(np.full(len(vocabulary), _NEW), old_size=0)
        else:
            renumberings[key] = Renumbering(vocabulary.ids_in(old), len(old), old.unknown_id)
    return renumberings


def _of_bare_ids(loaded: Trained, task: Task) -> dict[str, Renumbering]:
    """Returns a renumbering for each key that has more ids than before, and no vocabulary."""
    if not loaded.run:
        return {}
    old_fields = loaded.run.read_description().get("fields", {})
    renumberings = {}
    for key, field in task.network.data.items():
        old_size = old_fields.get(key, {}).get("classes")
        if key not in task.vocabularies and old_size and old_size < field.width:
            ids = np.arange(field.width)
            renumberings[key] = Renumbering(np.where(ids < old_size, ids, _NEW), old_size)
    return renumberings


def affecting(node: Node, renumberings: Mapping[str, Renumbering]) -> dict[str, Renumbering]:
    """Returns the renumberings of the data keys that a layer reads or predicts."""
    keys = _input_keys(node)
    if node.term:  # The layer has a loss.
        keys.add(node.target)
    return {key: renumbering for key, renumbering in renumberings.items() if key in keys}


def _input_keys(node: Node) -> set[str]:
    keys = {source.removeprefix("data:") for source in node.sources if source.startswith("data:")}
    if node.ids:
        keys.add(node.ids)
    return keys


def renumbered(
    stored: Any, network: Network, name: str, renumberings: Mapping[str, Renumbering]
) -> np.ndarray | None:
    """Returns the `stored` values of the weight `name`, rearranged for the new ids.

    It returns None if they cannot serve those ids. If their shape differs for some other reason
    than the vocabulary, it returns them as they are.

    Args:
        renumberings: Those that affect the weight's layer.
    """
    node = network.owners()[name]
    weight = network.parameters()[name]
    if any(np.all(renumbering.old_ids == _NEW) for renumbering in renumberings.values()):
        return None
    reads_changed_ids = bool(_input_keys(node) & renumberings.keys())
    if reads_changed_ids and not node.is_embedding:  # It reads them as one-hot vectors.
        return None

    values = np.asarray(stored)
    if values.ndim != len(weight.shape):
        return values
    symbol_axes = _symbol_axes(network, name, renumberings, values.shape)
    resized_axes = {axis for axis, size in enumerate(weight.shape) if values.shape[axis] != size}
    if not resized_axes <= {symbol_axis.axis for symbol_axis in symbol_axes}:
        return values

    is_loaded = np.ones([1] * values.ndim, bool)  # Elsewhere, the initial values stay.
    for axis, key, is_input in symbol_axes:
        renumbering = renumberings[key]
        old_ids = np.full(weight.shape[axis], _NEW)
        old_ids[: len(renumbering.old_ids)] = renumbering.old_ids
        if len(old_ids) > network.data[key].width:  # The extra class is CTC's blank, which is last.
            old_ids[-1] = values.shape[axis] - 1
        start = _start_of_new_symbols(values, axis, is_input, network, node, renumbering)
        if start is None:
            other_axes = [other for other in range(values.ndim) if other != axis]
            is_loaded = is_loaded & np.expand_dims(old_ids != _NEW, other_axes)
        else:
            # _NEW is -1, so as an index below it takes this last entry.
            values = np.concatenate([values, start], axis)
        values = values.take(old_ids, axis)
    if is_loaded.all():
        return values
    return np.where(is_loaded, values, keras.ops.convert_to_numpy(weight))


def _start_of_new_symbols(
    values: np.ndarray,
    axis: int,
    is_input: bool,
    network: Network,
    node: Node,
    renumbering: Renumbering,
) -> np.ndarray | None:
    """Returns the one entry along `axis` that new symbols start from, or None for initial ones."""
    is_tied_to_output = any(other.links.get("tie_to") == node.name for other in network.nodes)
    if not is_input or is_tied_to_output:
        # A new class then has the mean logit, and takes little probability from the known ones.
        return values.mean(axis, keepdims=True)
    if renumbering.old_unknown_id is not None and not node.common.vectors:
        # Until now, a new word was read as the unknown one. With a file of `vectors`, it keeps
        # its initial row instead.
        return values.take([renumbering.old_unknown_id], axis)
    return None


def _symbol_axes(
    network: Network, name: str, renumberings: Mapping[str, Renumbering], old_shape: tuple[int, ...]
) -> list[_SymbolAxis]:
    """Returns the axes of the weight `name` that run over the symbols of a renumbered key."""
    node = network.owners()[name]
    shape = tuple(network.parameters()[name].shape)

    def runs_over(axis: int, key: str) -> bool:
        if key not in renumberings:
            return False
        width = network.data[key].width
        has_new_size = shape[axis] in (width, width + 1)  # CTC has one more, for its blank.
        return has_new_size and old_shape[axis] >= renumberings[key].old_size

    # A layer may read as many features as it has classes, so sizes alone cannot tell them apart.
    feature_axis = None
    if name == f"{node.name}/W":
        is_transposed = getattr(network.layers[node.name], "use_transposed_weights", False)
        feature_axis = 1 if is_transposed else 0
    is_table = node.is_embedding and len(shape) > 1

    axes = []
    for axis in range(len(shape)):
        if is_table and axis == 0:
            if node.ids and runs_over(axis, node.ids):
                axes.append(_SymbolAxis(axis, node.ids, is_input=True))
        elif axis != feature_axis and node.term and runs_over(axis, node.target):
            axes.append(_SymbolAxis(axis, node.target, is_input=False))
    return axes
