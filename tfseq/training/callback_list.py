"""Calls the callbacks of a run in order, and saves and restores their state."""

import dataclasses
import json
from collections.abc import Collection, Sequence
from typing import Any

import keras

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Metrics
from tfseq.training.callbacks import Callback, RunView


@dataclasses.dataclass
class _Entry:
    callback: Callback
    options: Any  # What the callback was made with, as JSON data.
    has_stopped_run: bool = False


class CallbackList:
    """Holds the callbacks of a run. Those that the run's last checkpoint knows are restored.

    A callback that has stopped the run keeps it stopped, until its options change.

    Args:
        callbacks: Each callback with its options.
        run: What the callbacks see of training.
    """

    def __init__(self, callbacks: Sequence[tuple[Callback, Any]], run: RunView) -> None:
        self._run = run
        self._entries: dict[str, _Entry] = {}
        for callback, options in callbacks:
            _refuse_keras_methods(callback)
            name = type(callback).__name__
            while name in self._entries:  # The second of a class is Name', and the third Name''.
                name += "'"
            entry = _Entry(callback, options)
            record = run.trainer.progress.callbacks.get(name)  # What `records` gave at the save.
            if record:
                callback.restore(record["state"])
                entry.has_stopped_run = record["stopped"] and record["options"] == options
            self._entries[name] = entry
        self.records()  # A state that cannot be saved should fail now, and not at the first save.

    @property
    def stopped(self) -> bool:
        """Whether any callback has stopped the run."""
        return any(entry.has_stopped_run for entry in self._entries.values())

    def before_training(self) -> None:
        for entry in self._entries.values():
            entry.callback.before_training(self._run)
            self._take_stop_request(entry)

    def after_update(self, metrics: Metrics) -> None:
        for entry in self._entries.values():
            entry.callback.after_update(self._run, metrics)
            self._take_stop_request(entry)

    def after_evaluation(
        self, metrics: dict[str, Metrics], only: Collection[Callback] | None = None
    ) -> None:
        """Calls all callbacks, or `only` these."""
        for entry in self._entries.values():
            if only is None or entry.callback in only:
                entry.callback.after_evaluation(self._run, metrics)
                self._take_stop_request(entry)

    def records(self) -> dict[str, Any]:
        """Returns the JSON data that a checkpoint holds for each callback, by its class's name."""
        records = {}
        for name, entry in self._entries.items():
            record = {
                "state": entry.callback.state(),
                "options": entry.options,
                "stopped": entry.has_stopped_run,
            }
            try:
                text = json.dumps(record, default=lambda array: array.tolist())
            except (AttributeError, TypeError, ValueError) as error:
                problem = f"cannot be saved ({error}); return numbers, strings, lists and dicts"
                raise ConfigError(f"{name}.state", problem) from None
            records[name] = json.loads(text)
        return records

    def _take_stop_request(self, entry: _Entry) -> None:
        """Notes whether the callback that has just run has called `RunView.stop`."""
        if self._run.stop_requested:
            entry.has_stopped_run = True
            self._run.stop_requested = False


def _refuse_keras_methods(callback: Callback) -> None:
    for method in dir(keras.callbacks.Callback):
        if method.startswith("on_") and hasattr(callback, method):
            problem = "is a method of Keras' callbacks, which tfseq never calls"
            fix = "rename it to before_training, after_update or after_evaluation"
            raise ConfigError(f"{type(callback).__name__}.{method}", f"{problem}; {fix}")
