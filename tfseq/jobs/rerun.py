"""Checks the settings with which a run is started again, and stores those that take effect.

A change that could have no effect is refused. So a run's stored settings are always the ones that
made its weights.
"""

import dataclasses
import filecmp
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

# These settings act after training, so they may change even when the run has finished.
_AFTER_TRAINING = (
    "abstain_below",
    "abstain_precision",
    "dynamic_evaluation",
    "language_model",
    "language_model_opts",
    "test",
    "cleanup_old_models",
)
# A change to one of these can end a run at its present step, which is an effect too.
_ENDING = ("num_steps", "num_epochs", "early_stopping", "callbacks")
# These act before the first update. A config may gain them after its run has begun.
_AT_START = ("cross_validation", "head_start")
# These name files, which may have moved. `check_rerun` and the experiment look at them.
_PATHS = ("load", "pretrained", "learning_rate_file")

_NEW_RUN = "set `model` to a new folder"


@dataclasses.dataclass
class RunDefinition:
    """Writes the files that say what a run is: its settings, its task and its examples.

    A resumed run keeps its old files until its next checkpoint. If it fails before that, they still
    describe the weights that it has.

    Attributes:
        experiment: It has the present settings.
        run: The run directory, or None if this process does not write to it.
        stored: The settings that a resumed run has had so far, or None for a new run.
        trainer: It knows where the run stands.
        trained_on: The examples that training sees.
        is_stored: Whether this process has written the files.
    """

    experiment: Experiment
    run: RunDirectory | None
    stored: Settings | None
    trainer: Trainer
    trained_on: TrainedOn
    is_stored: bool = False

    def resume_finished(self) -> None:
        """Checks and stores the changed settings of a resumed run that makes no further update."""
        if self.stored is None:
            return
        settings = self.experiment.settings
        was_finished = self.trainer.has_finished_under(self.stored)
        _check_finished(self.stored, settings, self.trainer.progress.step, was_finished)
        if _has_changes_to_store(self.stored, settings):
            self.store()

    def store(self) -> None:
        """Makes the present settings those of the run. Only the first call writes."""
        if self.run is None or self.is_stored:
            return
        self.run.upgrade()
        # An old run without this record gets none, since what it once loaded is unknown.
        if self.stored is None or self.run.read_trained_on():
            self.run.write_trained_on(self.trained_on)
        self.run.write_description(self.experiment.description())
        self.run.write_settings(self.experiment.settings)
        self.is_stored = True


def check_rerun(stored: Settings, experiment: Experiment, run: RunDirectory) -> None:
    """Refuses changes to the settings that act only when a run begins."""
    settings = experiment.settings
    if stored.load and settings.load and not _is_same_file(stored.load, settings.load, run):
        problem = f"has no effect, since the run in {settings.model} began from {stored.load}"
        raise ConfigError("load", f"{problem}; {_NEW_RUN}")

    rate_file = settings.learning_rate_file
    if rate_file and not _is_same_file(stored.learning_rate_file, rate_file, run):
        check_no_history(Path(rate_file))  # Only a new run would take over the rates in it.

    overridden = {key.partition(".")[0] for key, _ in settings.overrides}
    for name in _AT_START:
        if name in overridden and getattr(settings, name) != getattr(stored, name):
            problem = f"has no effect, since the run in {settings.model} has begun"
            raise ConfigError(name, f"{problem}; {_NEW_RUN}")

    roles = experiment.data.train.option_roles
    vocabulary_options = (*roles.training, *roles.shaping)
    for change in changes(stored.values(), settings.values()):
        shapes_vocabulary = change.path[0] == "train" and change.path[1] in vocabulary_options
        if shapes_vocabulary and not _is_moved_file(change):
            problem = f"{change}, but the run in {settings.model} already has its vocabulary"
            raise ConfigError(change.key, f"{problem}; undo the change, or {_NEW_RUN}")


def _is_moved_file(change: Change) -> bool:
    """Says whether only a file's path has changed. A file that is gone is taken to have moved."""
    if not isinstance(change.old, str) or not _is_path(change.new):
        return False
    if not os.path.isfile(change.old) or not os.path.isfile(change.new):
        return True
    return filecmp.cmp(change.old, change.new, shallow=False)


def _is_same_file(stored_path: str | None, path: str, run: RunDirectory) -> bool:
    if stored_path is None:
        return False
    return stored_path == path or run.has_moved_with(stored_path, path)


def _check_finished(stored: Settings, settings: Settings, step: int, was_finished: bool) -> None:
    """Refuses the changes that would have no effect, given that no update follows `step`.

    `was_finished` says whether the run had ended under its `stored` settings too.
    """
    for change in _real_changes(stored, settings):
        name = change.path[0]
        has_ended_the_run = name in _ENDING and not was_finished
        if name in _AFTER_TRAINING or has_ended_the_run:
            continue
        problem = f"{change}, but the run in {settings.model} has finished, at step {step}"
        fix = f"Undo the change, make the run longer, or {_NEW_RUN}"
        raise ConfigError(change.key, f"{problem}, so that would have no effect. {fix}")


def _has_changes_to_store(stored: Settings, settings: Settings) -> bool:
    """Says whether anything has changed but the job's settings, such as `replicas`."""
    all_changes = changes(stored.values(), settings.values())
    return any(change.path[0] not in JOB_SETTINGS for change in all_changes)


def _real_changes(stored: Settings, settings: Settings) -> list[Change]:
    """Returns the changes to what the run means.

    That leaves out the job's settings, such as `replicas`. It leaves out the paths of files too,
    since `Identity` compares the data by its content.
    """
    real = []
    for change in changes(stored.values(), settings.values()):
        name = change.path[0]
        if name in JOB_SETTINGS or name in _PATHS or name in _AT_START:
            continue
        is_moved_data = name in DATA_SETTINGS and change.old is not None and _is_path(change.new)
        if not is_moved_data:
            real.append(change)
    return real


def _is_path(value: Any) -> bool:
    """Says whether `value` is a path or a list of paths. An experiment makes them all absolute."""
    if isinstance(value, list):
        return len(value) > 0 and all(_is_path(item) for item in value)
    return isinstance(value, str) and os.path.isabs(value)
