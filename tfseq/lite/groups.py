"""Runs the rows of a request in groups of similar length, so that few pay for a long one."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tfseq.core.structs import Field
from tfseq.lite.graphs import LiteGraph, Spec
from tfseq.serving.padding import ONE_ROW_STEPS, Arrays, padded


def in_groups(
    graph: LiteGraph,
    rows: Mapping[str, Sequence[np.ndarray]],
    fields: Mapping[str, Field],
    costs: np.ndarray,
    budget: int,
    one_row: LiteGraph | None = None,
) -> Arrays:
    """Pads each group of rows, runs it, and returns all outputs in the rows' order.

    Args:
        rows: For each data key, an array for each of B rows.
        costs: The size [B] of each row, by which they are sorted.
        budget: The most that a group's rows may cost, if each counts as much as its largest.
        one_row: A form of the graph in which each short row runs alone.
    """
    keys = [key for key in rows if key in graph.inputs]

    def run(numbers: Sequence[int]) -> Arrays:
        chosen = [{key: rows[key][number] for key in keys} for number in numbers]
        arrays = padded(chosen, keys, fields)
        if one_row and costs[numbers[0]] <= ONE_ROW_STEPS:
            return one_row(**arrays)
        return graph(**arrays)

    if len(costs) == 1:
        return run([0])
    alike: dict[tuple[int, ...], list[int]] = {}  # The rows that may run together.
    sequences = [] if graph.may_pad else [rows[key] for key in keys if fields[key].time]
    groups = []
    for number in np.argsort(-costs, kind="stable").tolist():
        if one_row and costs[number] <= ONE_ROW_STEPS:
            groups.append([number])
        else:
            alike.setdefault(tuple(len(x[number]) for x in sequences), []).append(number)
    for order in alike.values():
        groups += _groups(order, costs, budget)
    parts = [run(numbers) for numbers in groups]
    outputs = {}
    for name, spec in graph.outputs.items():
        outputs[name] = _joined([part[name] for part in parts], groups, spec)
    return outputs


def _joined(parts: list[np.ndarray], groups: list[list[int]], spec: Spec) -> np.ndarray:
    """Puts the rows of each group in their places. Only the time axis can differ in size."""
    shape = [size or 1 for size in spec.shape[1:]]
    if parts:
        shape = list(max(part.shape[1:] for part in parts))
    joined = np.zeros((sum(map(len, groups)), *shape), spec.dtype)
    for numbers, part in zip(groups, parts, strict=True):
        if part.ndim == 1:
            joined[numbers] = part
        else:
            joined[numbers, : part.shape[1]] = part
    return joined


def _groups(order: list[int], costs: np.ndarray, budget: int) -> Iterator[list[int]]:
    """Cuts the numbers of some rows, the costliest first, into groups."""
    first = 0
    while first < len(order):
        size = max(1, budget // max(1, int(costs[order[first]])))
        yield order[first : first + size]
        first += size
