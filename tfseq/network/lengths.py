"""Finds sequences whose length does not suit a layer or a loss, before they are run.

A table of positions, for example, limits the number of steps, and CTC needs enough steps for its
target. Without these checks, such a sequence would fail in the middle of an epoch.
"""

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
    """Returns the layer that takes the fewest steps along the axis `time`, with its limit.

    With `stepwise`, the sequence comes in several calls, and otherwise in one.
    """
    limits = []
    for node in network.nodes:
        memory = network.memories.get(node.name)
        counts_steps = memory is not None and memory.counter is not None
        limit = _limit_of(network, node, stepwise)
        if limit and counts_steps and network.time_axis(node) == time:
            limits.append((node, limit))
    return min(limits, key=lambda pair: pair[1].steps, default=None)


def check_lengths(network: Network, dataset: Dataset, place: str) -> None:
    """Raises DataError at `place` for a sequence that is too long or too short for the network."""
    # The lowest limit that the data has met, by time axis and by whether the state is carried.
    # With this, a deep network of equal layers reads the data only once.
    limits_met: dict[tuple[str, bool], int] = {}
    for node in network.nodes:
        time = str(network.time_axis(node))
        memory = network.memories.get(node.name)
        # The state is carried if it passes from one batch to the next, so that lengths add up.
        carried = memory is not None and memory.specs.keys() <= network.carried.keys()
        limit = _limit_of(network, node, carried)
        if limit is None:
            continue
        if (time, carried) in limits_met and limits_met[time, carried] <= limit.steps:
            continue
        for steps in _longest_per_batch(network, dataset, time, carried):
            if steps > limit.steps:
                # A carried sequence may go on in the next batch.
                length = f"at least {steps:,}" if carried else f"{steps:,}"
                problem = f"a sequence has {length} steps, but {limit.problem(node.path)}"
                raise DataError(place, problem)
        limits_met[time, carried] = limit.steps
    for layer in network.objective.terms:
        _check_targets_fit(network, layer, dataset, place)


def _limit_of(network: Network, node: Node, in_several_calls: bool) -> Limit | None:
    # A layer on a cycle is always called step by step.
    return network.layers[node.name].length_limit(in_several_calls or node.name in network.looped)


def _key_along(network: Network, time: str | None) -> str:
    """Returns the first data key with this time axis. All such keys have the same lengths."""
    return next(key for key, field in network.data.items() if field.time == time)


def _longest_per_batch(
    network: Network, dataset: Dataset, time: str, carried: bool
) -> Iterator[int]:
    """Yields the longest length in each batch. If `carried`, a sequence's chunks add up."""
    key = _key_along(network, time)
    if not carried:
        for batch, _ in dataset.survey([]):
            yield int(batch.lengths[key].max(initial=0))
        return
    steps_so_far = np.zeros(dataset.rows or 0, np.int32)
    for batch in dataset:
        lengths = batch.lengths[key]
        if time in batch.reset and dataset.rows:
            mask = np.arange(batch.values[key].shape[1]) < lengths[:, None]
            positions, steps_so_far = count_positions(steps_so_far, mask, batch.reset[time])
            yield int(np.max(positions, initial=0)) + 1
        else:  # The rows are whole sequences.
            yield int(lengths.max(initial=0))


def _check_targets_fit(network: Network, layer: str, dataset: Dataset, place: str) -> None:
    """Refuses a sequence that has fewer steps than the layer's loss needs for its target."""
    term = network.objective.terms[layer]
    if type(term.loss).least_steps is Loss.least_steps:  # The loss sets no such minimum.
        return
    input_key = _key_along(network, network.fields[layer].time)
    for batch, quote in dataset.survey([term.target]):
        needed = term.loss.least_steps(batch.values[term.target], batch.lengths[term.target])
        if needed is None:
            return
        lengths = batch.lengths[input_key]
        too_short = np.flatnonzero(needed > lengths)
        if too_short.size:
            row = int(too_short[0])
            sequence = quote(row) or "a sequence"
            problem = f"needs {needed[row]:,} steps of input, and has {lengths[row]:,}"
            fix = "remove the sequence, or give it more frames"
            raise DataError(place, f"the target of {sequence} {problem}; {fix}")
