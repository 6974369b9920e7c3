"""Code that runs between updates, with a state that checkpoints hold."""

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfseq.core.errors import ConfigError, errors_at
from tfseq.core.logs import log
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
    """What a callback sees of training. `directory` is None if this process writes no run."""

    directory: Path | None
    trainer: Trainer  # This and the other fields below are internal.
    summaries: Summaries | None
    scorers: dict[str, Scorer] = dataclasses.field(default_factory=dict)  # The latest ones.
    stopping: bool = False  # Whether the callback that is running has called `stop`.

    @property
    def step(self) -> int:
        return self.trainer.progress.step

    @property
    def last_step(self) -> int:
        return self.trainer.last_step

    @property
    def epoch(self) -> float:
        return self.trainer.progress.epochs

    @property
    def is_best(self) -> bool:
        """Whether this step's evaluation beats all before it."""
        return self.trainer.progress.best_steps[-1:] == [self.step]

    def stop(self) -> None:
        """Ends the run at this step, after an evaluation and a save."""
        self.stopping = True

    def record(self, metrics: Mapping[str, float]) -> None:
        """Adds a line to metrics.jsonl and to TensorBoard, with the split "callbacks"."""
        if self.summaries:
            numbers = {name: float(value) for name, value in metrics.items()}
            self.summaries.scalars("callbacks", self.step, numbers)

    def weights(self) -> dict[str, np.ndarray]:
        """Returns copies by name; after an evaluation, of the averaged ones if there are any."""
        return {name: x.numpy() for name, x in self.trainer.task.network.parameters().items()}


class Callback:
    """Each method is optional. docs/extending.md shows one in use."""

    def before_training(self, run: RunView) -> None:
        """Runs at each start, also of a resumed run, after `restore`."""

    def after_update(self, run: RunView, metrics: Metrics) -> None:
        """Takes this update's training metrics, or none if it was skipped."""

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        """Takes the metrics of each held-out data set, by key. A save follows.

        It is not called during a refit, which has no dev set.
        """

    def state(self) -> dict[str, Any]:
        """Returns JSON data for the checkpoint."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Takes a checkpoint's `state`. By default its entries become attributes."""
        vars(self).update(state)


def make_callbacks(setting: Sequence[str | dict[str, Any]]) -> list[tuple[Callback, Any]]:
    """Returns those of the `callbacks` setting, each with its options."""
    made = []
    for number, entry in enumerate(setting):
        path = f"callbacks[{number}]"
        given = {"class": entry} if isinstance(entry, str) else dict(entry)
        cls = CALLBACKS.get(given.pop("class", None), f"{path}.class")
        options = check_options(cls, given, path)
        with errors_at(path):
            made.append((cls(**options), options))
    return made


class Callbacks:
    """Calls `callbacks`, which come with their options, in order, and keeps their records.

    A callback that has stopped the run keeps it stopped, until its options change.
    """

    def __init__(self, callbacks: Sequence[tuple[Callback, Any]], run: RunView) -> None:
        self._run, self._all, self._stopped = run, dict[str, tuple[Callback, Any]](), set[str]()
        for callback, options in callbacks:
            name = type(callback).__name__
            name += "'" * sum(type(other).__name__ == name for other, _ in self._all.values())
            self._all[name] = callback, options
            _check_methods(callback)
            if record := run.trainer.progress.callbacks.get(name):
                callback.restore(record["state"])
                if record["stopped"] and record["options"] == options:
                    self._stopped.add(name)
        self.records()  # So that a state that cannot be saved fails at once.

    @property
    def stopped(self) -> bool:
        return bool(self._stopped)

    def call(self, method: str, *arguments: Any, only: Collection[Callback] | None = None) -> None:
        for name, (callback, _) in self._all.items():
            if only is not None and callback not in only:
                continue
            self._run.stopping = False
            getattr(callback, method)(self._run, *arguments)
            if self._run.stopping:
                self._stopped.add(name)

    def records(self) -> dict[str, Any]:
        """Returns what a checkpoint holds of them, by class name."""
        found = {}
        for name, (callback, options) in self._all.items():
            record = dict(state=callback.state(), options=options, stopped=name in self._stopped)
            try:
                found[name] = json.loads(json.dumps(record, default=lambda x: x.tolist()))
            except (AttributeError, TypeError, ValueError) as error:
                problem = f"cannot be saved ({error}); return numbers, strings, lists and dicts"
                raise ConfigError(f"{name}.state", problem) from None
        return found


def _check_methods(callback: Callback) -> None:
    for method in dir(keras.callbacks.Callback):
        if method.startswith("on_") and hasattr(callback, method):
            problem = "is a method of Keras' callbacks, which tfseq never calls"
            fix = "rename it to before_training, after_update or after_evaluation"
            raise ConfigError(f"{type(callback).__name__}.{method}", f"{problem}; {fix}")


class EarlyStopping(Callback):
    """Stops after `patience` evaluations in a row without a new best."""

    def __init__(self, patience: int) -> None:
        self._patience = patience

    def before_training(self, run: RunView) -> None:
        self.after_evaluation(run, {})

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        progress = run.trainer.progress
        best = progress.best_steps[-1] if progress.best_steps else run.step
        waited = sum(entry["step"] > best for entry in progress.evaluations)
        if waited >= self._patience:
            log.info("stopping after %d evaluations without a gain", waited)
            run.stop()
