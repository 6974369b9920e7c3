"""What a user needs to write a callback, which is code that runs between updates."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import errors_at
from tfseq.core.options import check_options
from tfseq.core.registry import Registry
from tfseq.core.structs import Metrics
from tfseq.runs.summaries import Summaries
from tfseq.tasks.base import Scorer
from tfseq.training.trainer import Trainer

CALLBACKS: Registry["Callback"] = Registry("callback", "tfseq.training")
register_callback = CALLBACKS.register


@dataclasses.dataclass
class RunView:
    """What a callback sees of training. Of the fields, only `directory` is meant for users.

    Attributes:
        directory: The run directory, or None if this process writes no run.
        trainer: The state of training.
        summaries: Where metrics go, or None if this process writes no run.
        scorers: During `after_evaluation`, the scorer of each data set, by its key.
        stop_requested: Whether the callback that is running has called `stop`.
    """

    directory: Path | None
    trainer: Trainer
    summaries: Summaries | None
    scorers: dict[str, Scorer] = dataclasses.field(default_factory=dict)
    stop_requested: bool = False

    @property
    def step(self) -> int:
        """The number of updates so far."""
        return self.trainer.progress.step

    @property
    def last_step(self) -> int:
        """The step at which the run ends, unless it is stopped."""
        return self.trainer.last_step

    @property
    def epoch(self) -> float:
        """The number of passes over the data so far, with the fraction of the present one."""
        return self.trainer.progress.epochs

    @property
    def is_best(self) -> bool:
        """Whether this step's evaluation beats all before it."""
        return self.trainer.progress.best_step == self.step

    def stop(self) -> None:
        """Ends the run at this step, after an evaluation and a save."""
        self.stop_requested = True

    def record(self, metrics: Mapping[str, float]) -> None:
        """Adds a line to metrics.jsonl and to TensorBoard, with the split "callbacks"."""
        if self.summaries:
            numbers = {name: float(value) for name, value in metrics.items()}
            self.summaries.scalars("callbacks", self.step, numbers)

    def weights(self) -> dict[str, np.ndarray]:
        """Returns copies of the weights, by name.

        In `after_evaluation` these are the averaged weights, if the run has any.
        """
        parameters = self.trainer.task.network.parameters()
        return {name: weight.numpy() for name, weight in parameters.items()}


class Callback:
    """The parent of all callbacks. Each method is optional. docs/extending.md shows one in use."""

    def before_training(self, run: RunView) -> None:
        """Runs whenever training starts. In a resumed run, it follows `restore`."""

    def after_update(self, run: RunView, metrics: Metrics) -> None:
        """Takes this update's training metrics. They are empty if the update was skipped."""

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        """Takes the metrics of each held-out data set, by its key. A save follows.

        It is not called during a refit, the last part of a run, which trains on the dev set too.
        """

    def state(self) -> dict[str, Any]:
        """Returns the JSON data that a checkpoint keeps for this callback."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Takes a checkpoint's `state`. By default its entries become attributes."""
        vars(self).update(state)


def make_callbacks(setting: Sequence[str | dict[str, Any]]) -> list[tuple[Callback, Any]]:
    """Returns the callbacks that the `callbacks` setting lists, each with its checked options."""
    callbacks = []
    for index, entry in enumerate(setting):
        path = f"callbacks[{index}]"
        if isinstance(entry, str):
            entry = {"class": entry}
        options = dict(entry)
        cls = CALLBACKS.get(options.pop("class", None), f"{path}.class")
        options = check_options(cls, options, path)
        with errors_at(path):
            callbacks.append((cls(**options), options))
    return callbacks
