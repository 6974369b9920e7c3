"""Judges the settings with which a run is started again, and stores those that take effect."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from tfseq.config.changes import Change, changes
from tfseq.config.settings import DATA_SETTINGS, JOB_SETTINGS, Settings
from tfseq.core.errors import ConfigError
from tfseq.jobs.experiment import Experiment
from tfseq.returnn.rate_file import check_no_history
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained_on import TrainedOn
from tfseq.training.trainer import Trainer

# A finished run can still follow these.
_AFTER_TRAINING = ("abstain_below", "dynamic_evaluation", "test", "cleanup_old_models")
# These end a run that has not finished yet.
_ENDING = ("num_steps", "num_epochs", "early_stopping", "callbacks")
_PATHS = ("load", "pretrained", "learning_rate_file")

_NEW_RUN = "set `model` to a new folder"


@dataclasses.dataclass
class RunDefinition:
    """Stores the settings once a checkpoint rests on them, so the run names no others."""

    experiment: Experiment
    run: RunDirectory | None  # None if this process does not write.
    stored: Settings | None  # Those of a run that resumes.
    trainer: Trainer
    trained_on: TrainedOn
    is_stored: bool = False

    def begin(self, updates_follow: bool) -> None:
        if updates_follow or self.stored is None:
            return
        settings = self.experiment.settings
        was_finished = self.trainer.has_finished_under(self.stored)
        _check_finished(self.stored, settings, self.trainer.progress.step, was_finished)
        if _differs(self.stored, settings):
            self.store()

    def store(self) -> None:
        if self.run is None or self.is_stored:
            return
        self.run.upgrade()
        # A run that began without this record cannot say what it has loaded.
        if self.stored is None or self.run.read_trained_on():
            self.run.write_trained_on(self.trained_on)
        self.run.write_description(self.experiment.description())
        self.run.write_settings(self.experiment.settings)
        self.is_stored = True


def check_rerun(stored: Settings, experiment: Experiment, run: RunDirectory) -> None:
    """Refuses changes to what acts only when a run begins."""
    settings = experiment.settings

    def is_another_file(before: str | None, now: str) -> bool:
        return before is None or (before != now and not run.has_moved_with(before, now))

    if stored.load and settings.load and is_another_file(stored.load, settings.load):
        problem = f"has no effect, since the run in {settings.model} began from {stored.load}"
        raise ConfigError("load", f"{problem}; {_NEW_RUN}")
    rate_file = settings.learning_rate_file
    if rate_file and is_another_file(stored.learning_rate_file, rate_file):
        check_no_history(Path(rate_file))
    source = experiment.data.train
    shaping = (*source.option_roles.training, *source.option_roles.shaping)
    for change in _real_changes(stored, settings):
        if change.path[0] == "train" and change.path[1] in shaping:
            problem = f"{change}, but the run in {settings.model} already has its vocabulary"
            raise ConfigError(change.key, f"{problem}; undo the change, or {_NEW_RUN}")


def _check_finished(stored: Settings, settings: Settings, step: int, was_finished: bool) -> None:
    """Refuses the changes that would have no effect, given that no update follows `step`.

    `was_finished` says whether the run had ended under its `stored` settings too.
    """
    for change in _real_changes(stored, settings):
        name = change.path[0]
        if name in _AFTER_TRAINING or (name in _ENDING and not was_finished):
            continue
        problem = f"{change}, but the run in {settings.model} has finished, at step {step}"
        fix = f"Undo the change, make the run longer, or {_NEW_RUN}"
        raise ConfigError(change.key, f"{problem}, so that would have no effect. {fix}")


def _differs(stored: Settings, settings: Settings) -> bool:
    """Whether anything but the settings of the job has changed."""
    names = {change.path[0] for change in changes(stored.values(), settings.values())}
    return bool(names - set(JOB_SETTINGS))


def _real_changes(stored: Settings, settings: Settings) -> list[Change]:
    """Leaves out the job's settings, and moved files, whose content is compared elsewhere."""
    real = []
    for change in changes(stored.values(), settings.values()):
        name = change.path[0]
        if name in JOB_SETTINGS or name in _PATHS:
            continue
        if name in DATA_SETTINGS and _is_path(change.new) and change.old is not None:
            continue
        real.append(change)
    return real


def _is_path(value: Any) -> bool:
    """An experiment has made all paths absolute."""
    if isinstance(value, list):
        return bool(value) and all(map(_is_path, value))
    return isinstance(value, str) and os.path.isabs(value)
