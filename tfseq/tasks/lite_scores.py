"""Scores a language model's data set through a light export, as evaluation scores it."""

import itertools
from collections.abc import Collection, Iterator

import numpy as np

from tfseq.answers.generation import State, joined, take_rows
from tfseq.core.structs import Batch
from tfseq.data.dataset import Dataset
from tfseq.lite.steps import LiteSteps


def target_log_probs(
    steps: LiteSteps, dataset: Dataset, carried: Collection[str]
) -> Iterator[tuple[Batch, np.ndarray]]:
    """Yields each batch with the log-probabilities [N] of its targets.

    `carried` names the parts of the state that pass from a row to the same row of the next batch.
    """
    start = steps.start(1)
    states: dict[int, State] = {}
    for batch in dataset:
        rows = range(len(batch.lengths["data"]))
        for row in rows:
            earlier = states.get(row, start) if dataset.rows else start
            states[row] = start | {name: earlier[name] for name in carried}
        found = [np.zeros(0, np.float32)]
        # A row may hold several sequences. Each round reads the next one of every row.
        for spans in itertools.zip_longest(*(_sequences(batch, row) for row in rows)):
            chosen = {row: span for row, span in enumerate(spans) if span}
            inputs = [batch.values["data"][row, span] for row, span in chosen.items()]
            targets = [batch.values["classes"][row, span] for row, span in chosen.items()]
            before = [
                start if _resets(batch, row)[span.start] else states[row]
                for row, span in chosen.items()
            ]
            log_probs, after = steps.score(inputs, [x.clip(0) for x in targets], joined(before))
            for number, row in enumerate(chosen):
                states[row] = take_rows(after, [number])
                found.append(log_probs[number][targets[number] >= 0])
        yield batch, np.concatenate(found)


def _resets(batch: Batch, row: int) -> np.ndarray:
    """Returns whether a sequence starts at each real step of a row."""
    length = batch.lengths["data"][row]
    if "data" not in batch.reset:
        return np.zeros(length, bool)
    return batch.reset["data"][row, :length]


def _sequences(batch: Batch, row: int) -> list[slice]:
    resets = _resets(batch, row)
    edges = sorted({0, *np.flatnonzero(resets).tolist(), len(resets)})
    return [slice(start, end) for start, end in itertools.pairwise(edges)]
