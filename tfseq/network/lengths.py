"""Finds sequences whose length does not suit a layer or a loss, before they are run.

A table of positions, for example, limits the number of steps, and CTC needs enough steps for its
target. Without these checks, such a sequence would fail in the middle of an epoch.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tfseq.core.errors import BadRow, DataError, Mistakes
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
        if limit and counts_steps and _data_axis(network, node) == time:
            limits.append((node, limit))
    return min(limits, key=lambda pair: pair[1].steps, default=None)


def check_lengths(network: Network, datasets: Mapping[str, Dataset]) -> None:
    """Raises DataError for sequences that are too long or too short for the network.

    The keys are what messages call the data sets. One error lists their `bad_rows`, and all rows
    whose targets are too long.
    """
    with Mistakes() as mistakes:
        for place, dataset in datasets.items():
            mistakes.add(*dataset.bad_rows)
            _check_limits(network, dataset, place)
            for layer in network.objective.terms:
                mistakes.add(*_unfit_targets(network, layer, dataset, place))


def _check_limits(network: Network, dataset: Dataset, place: str) -> None:
    # The lowest limit that the data has met, by time axis and by whether the state is carried.
    # With this, a deep network of equal layers reads the data only once.
    limits_met: dict[tuple[str, bool], int] = {}
    for node in network.nodes:
        time = _data_axis(network, node)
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


def _limit_of(network: Network, node: Node, in_several_calls: bool) -> Limit | None:
    """Returns a layer's limit in steps of the data, which are more than its own after a stride."""
    # A layer on a cycle is always called step by step.
    limit = network.layers[node.name].length_limit(in_several_calls or node.name in network.looped)
    if limit is None:
        return None
    _, strides = network.origin_of(str(network.time_axis(node)))
    for stride in reversed(strides):
        limit = limit._replace(steps=limit.steps * stride.size + stride.lost)
    return limit


def _data_axis(network: Network, node: Node) -> str:
    axis, _ = network.origin_of(str(network.time_axis(node)))
    return axis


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


def _unfit_targets(network: Network, layer: str, dataset: Dataset, place: str) -> Iterator[BadRow]:
    """Finds each sequence that has fewer steps than the layer's loss needs for its target."""
    term = network.objective.terms[layer]
    if type(term.loss).least_steps is Loss.least_steps:  # The loss sets no such minimum.
        return
    time = str(network.fields[layer].time)
    data_axis, strides = network.origin_of(time)
    input_key = _key_along(network, data_axis)
    steps = "steps after the network's strides" if strides else "steps of input"
    fix = "lower the strides" if strides else "give it more frames"
    for batch, quote in dataset.survey([term.target]):
        needed = term.loss.least_steps(batch.values[term.target], batch.lengths[term.target])
        if needed is None:
            return
        lengths = np.asarray(network.steps_along(time, batch.lengths[input_key]))
        for row in np.flatnonzero(needed > lengths).tolist():
            sequence = quote(row) or "a sequence"
            problem = f"needs {needed[row]:,} {steps}, and has {lengths[row]:,}"
            yield BadRow(
                place, f"the target of {sequence} {problem}; remove the sequence, or {fix}"
            )
