"""Finds sequences that are too long for a layer or a loss, before they are run."""

from collections.abc import Iterator

import numpy as np

from tfseq.core.errors import DataError
from tfseq.data.dataset import Dataset
from tfseq.layers.base import Limit
from tfseq.losses.base import Loss
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.state import count_positions


def tightest_limit(network: Network, time: str, stepwise: bool) -> tuple[Node, Limit] | None:
    """Returns the layer that takes the fewest steps along an axis, whole or `stepwise`."""
    limited = []
    for node in network.nodes:
        memory = network.memories.get(node.name)
        limit = network.layers[node.name].length_limit(stepwise or node.name in network.looped)
        if limit and memory and memory.counter and network.time_axis(node) == time:
            limited.append((node, limit))
    return min(limited, key=lambda pair: pair[1].steps, default=None)


def check_lengths(network: Network, dataset: Dataset, place: str) -> None:
    """Raises DataError for a sequence past a layer's `length_limit`. `place` names the data."""
    passed: dict[tuple[str, bool], int] = {}  # So that a deep network reads the data only once.
    for node in network.nodes:
        memory, time = network.memories.get(node.name), str(network.time_axis(node))
        carried = bool(memory and memory.specs.keys() <= network.carried.keys())
        limit = network.layers[node.name].length_limit(carried or node.name in network.looped)
        if not limit or limit.steps >= passed.get((time, carried), limit.steps + 1):
            continue
        key = next(key for key, field in network.data.items() if field.time == time)
        for steps in _longest(dataset, key, time if carried else None):
            if steps > limit.steps:
                found = f"a sequence has {'at least ' * carried}{steps:,} steps"
                raise DataError(place, f"{found}, but {limit.problem(node.path)}")
        passed[time, carried] = limit.steps
    for name in network.objective.terms:
        _check_targets(network, name, dataset, place)


def _check_targets(network: Network, layer: str, dataset: Dataset, place: str) -> None:
    loss, target, *_ = network.objective.terms[layer]
    if type(loss).least_steps is Loss.least_steps:
        return
    key = next(key for key, x in network.data.items() if x.time == network.fields[layer].time)
    for (values, lengths, _), quote in dataset.survey([target]):
        if (needed := loss.least_steps(values[target], lengths[target])) is None:
            return
        for row in np.flatnonzero(needed > lengths[key]).tolist():
            problem = f"needs {needed[row]:,} steps of input, and has {lengths[key][row]:,}"
            fix = "remove the sequence, or give it more frames"
            raise DataError(place, f"the target of {quote(row) or 'a sequence'} {problem}; {fix}")


def _longest(dataset: Dataset, key: str, cut: str | None) -> Iterator[int]:
    """Yields each batch's most steps since a reset. Along the axis `cut`, they add up."""
    before = np.zeros(dataset.rows or 0, np.int32)
    for values, lengths, resets in dataset if cut else (x for x, _ in dataset.survey([])):
        if cut not in resets or not dataset.rows:
            yield int(lengths[key].max(initial=0))
            continue
        real = np.arange(values[key].shape[1]) < lengths[key][:, None]
        positions, before = count_positions(before, real, resets[cut])
        yield int(np.max(positions, initial=0)) + 1
