"""Averages saved checkpoints of one run.

This is done when the weights are read. training/averaging.py keeps an average while a run trains.
"""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, Place
from tfseq.core.rows import Rows
from tfseq.runs.checkpoint import Checkpoint, Stored
from tfseq.runs.identity import Identity
from tfseq.runs.trained import Trained, of_checkpoint, weights_of


@dataclasses.dataclass(frozen=True)
class Mean:
    """The mean of stored float arrays of one shape, which have not been read yet."""

    arrays: Sequence[Stored]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape

    def blocks(self) -> Iterator[tuple[Rows, np.ndarray]]:
        """Yields what `Stored.blocks` does. It holds one block and a float64 sum at a time."""
        first, *others = [array.blocks() for array in self.arrays]
        for ids, block in first:
            total = block.astype(np.float64)
            for other in others:
                _, block = next(other)
                total += block
            total /= len(self.arrays)
            yield ids, total.astype(block.dtype)


def mean_of(checkpoints: Sequence[Checkpoint], place: Place) -> Trained:
    """Returns the mean of the weights, and of what the task chose on dev.

    All else is as in the latest checkpoint, which has been trained on all that the others have.
    `place` is the flag that named them.
    """
    checkpoints = sorted(checkpoints, key=_step)
    latest = of_checkpoint(checkpoints[-1])
    for checkpoint in checkpoints:
        _check_same_run(checkpoint, latest, place)

    all_weights = [weights_of(checkpoint) for checkpoint in checkpoints]
    means: dict[str, Mean | Stored] = {}
    for name, weight in latest.weights.items():
        if weight.dtype.kind == "f":
            means[name] = Mean([weights[name] for weights in all_weights])
        else:  # A mean of ids or of flags would mean nothing.
            means[name] = weight
    return dataclasses.replace(
        latest,
        weights=means,
        task_state=_mean_state([checkpoint.record["fitted"] for checkpoint in checkpoints]),
        averaged_steps=tuple(_step(checkpoint) for checkpoint in checkpoints),
    )


def _step(checkpoint: Checkpoint) -> int:
    return checkpoint.record["progress"]["step"]


def _check_same_run(checkpoint: Checkpoint, latest: Trained, place: Place) -> None:
    """Two runs give their units different meanings, so the mean of their weights is no model."""
    fix = "only checkpoints inside one run directory can be averaged"
    if latest.run is None or latest.preprocessor is None:
        raise ConfigError(place, f"{latest.origin} lies in no run; {fix}")
    folder = checkpoint.path.absolute().parent.parent
    if not folder.samefile(latest.run.path):
        raise ConfigError(place, f"{checkpoint.path} is not in the run of {latest.origin}; {fix}")

    # The file may have been copied there from another run.
    identity = Identity.of_record(checkpoint.record)
    if identity.vocabularies.keys() - identity.same_vocabularies(latest.preprocessor):
        raise DataError(checkpoint.path, f"has another vocabulary than {latest.origin}; {fix}")
    if _shapes(weights_of(checkpoint)) != _shapes(latest.weights):
        raise DataError(checkpoint.path, f"has another network than {latest.origin}; {fix}")


def _shapes(weights: Mapping[str, Stored]) -> dict[str, tuple[int, ...]]:
    return {name: weight.shape for name, weight in weights.items()}


def _mean_state(states: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
    """Averages the nests of numbers that have the same entries as the last one.

    A checkpoint from before the first evaluation has none, and a resumed run may calibrate others.
    """
    alike = [state for state in states if _entries(state) == _entries(states[-1])]
    return tf.nest.map_structure(_mean_entry, *alike)


def _mean_entry(*values: Any) -> Any:
    """Of strings, such as a classifier's remembered examples, the latest holds."""
    if isinstance(values[-1], str):
        return values[-1]
    return statistics.fmean(values)


def _entries(state: Mapping[str, Any]) -> Any:
    return tf.nest.map_structure(lambda number: None, state)
