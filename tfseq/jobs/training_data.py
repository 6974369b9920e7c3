"""Opens all the data that a run trains on and is judged on."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.logs import log
from tfseq.data.dataset import Dataset
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.loaded_vocabularies import preprocessor_after
from tfseq.jobs.overlap import check_held_out, examples_of, log_overlap
from tfseq.jobs.preview import preview
from tfseq.jobs.small_data import folds_of, may_cross_validate
from tfseq.jobs.unrecorded import loaded_examples
from tfseq.preprocess.base import Preprocessor
from tfseq.runs.checkpoint import Checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.identity import Identity
from tfseq.runs.trained import Trained, preprocessor_of
from tfseq.runs.trained_on import TrainedOn, no_examples

_FITTED_ON_FOLDS = ("calibration", "familiarity")


class TrainingData(NamedTuple):
    preprocessor: Preprocessor
    is_stored: bool  # Whether the run directory already holds the preprocessor.
    datasets: dict[str, Dataset]  # By data key.
    whole: Dataset | None  # Train with its held-out share, if the run ends by training on both.
    trained_on: TrainedOn
    folds: np.ndarray | None = None  # Those of a cross-validation that is still to come.

    def held_out(self) -> dict[str, Dataset]:
        return {key: dataset for key, dataset in self.datasets.items() if key != "train"}


def open_data(
    experiment: Experiment,
    loaded: Trained | None,
    checkpoint: Checkpoint | None,
    needs_dev: bool = False,
) -> TrainingData:
    """Returns the data of a run, with its preprocessor.

    The run resumes from its `checkpoint`, or else begins, perhaps from `loaded` weights. If it
    `needs_dev`, it holds a share out however small the data is.
    """
    data_sets = experiment.data
    seen_before = no_examples()  # What the weights were trained on before this run began.
    is_stored = False
    if checkpoint and experiment.run:
        preprocessor, is_stored = _resumed_preprocessor(experiment, experiment.run, checkpoint)
        recorded = experiment.run.read_trained_on()
        if recorded:
            seen_before = recorded.loaded
    elif loaded:
        preprocessor = preprocessor_after(loaded, experiment)
    else:
        preprocessor = experiment.fit_preprocessor()

    settings = experiment.settings
    whole = data_sets.open_whole(preprocessor)
    if settings.refit and not whole:
        log.info("there is no refit, since no share of the training data is held out")
    folds = None
    if whole and not checkpoint and not needs_dev and may_cross_validate(settings):
        seen = loaded_examples(loaded, experiment, whole) if loaded else seen_before
        folds = folds_of(whole, settings, seen)

    held_out_keys = settings.held_out()
    cross_validates = folds is not None or _has_cross_validated(checkpoint, experiment)
    if whole and cross_validates:
        train = whole
        for line in preview(train, preprocessor, with_examples=True):
            log.info("train: %s", line)
        log.info("dev: cross-validation stands in for it, since a held-out share would be small")
        held_out_keys.remove("dev")
    else:
        train = data_sets.open("train", preprocessor)
    if train is whole or not settings.refit:
        whole = None
    if loaded:
        seen_before = loaded_examples(loaded, experiment, train)
    held_out = {key: data_sets.open(key, preprocessor, seen_before) for key in held_out_keys}

    trained_on = examples_of(seen_before, train, whole)
    check_held_out(trained_on, held_out)
    before_refit = trained_on.until(1, refitted=False)  # Any step above 0 gives the same.
    for key, dataset in held_out.items():
        log_overlap(before_refit, key, dataset)
    datasets = {"train": train, **held_out}
    return TrainingData(preprocessor, is_stored, datasets, whole, trained_on, folds)


def _has_cross_validated(checkpoint: Checkpoint | None, experiment: Experiment) -> bool:
    """Says whether the run began so. It then has no dev, and settings that need one are refused."""
    if checkpoint is None or not checkpoint.record["progress"].get("folds"):
        return False
    if not may_cross_validate(experiment.settings):
        problem = "began with cross-validation, and the new settings need a dev set"
        raise ConfigError("model", f"{problem}; undo the change, or train in a new folder")
    stored = experiment.run.read_settings() if experiment.run else {}
    for name in _FITTED_ON_FOLDS:
        if name in stored and stored[name] != getattr(experiment.settings, name):
            problem = "has no effect now, since it was fitted in the run's cross-validation"
            raise ConfigError(name, f"{problem}; undo the change, or train in a new folder")
    return True


def _resumed_preprocessor(
    experiment: Experiment, run: RunDirectory, checkpoint: Checkpoint
) -> tuple[Preprocessor, bool]:
    """Returns the run's preprocessor, and whether its files were whole.

    If they are damaged, the data may still give the very same one.
    """
    try:
        return experiment.data.train.configure(preprocessor_of(checkpoint, run)), True
    except DataError:
        identity = Identity.of_record(checkpoint.record)
        preprocessor = experiment.fit_preprocessor()
        if identity.same_vocabularies(preprocessor) != identity.vocabularies.keys():
            raise
        return preprocessor, False


def quoted_files(experiment: Experiment) -> Iterator[Path]:
    """Yields the files whose words and texts may come to stand in the run."""
    settings = experiment.settings
    for key in ("train", *settings.held_out()):
        yield from experiment.data.sources[key].named_files()
    if settings.load:
        for path in (RunDirectory(settings.load).vocabularies, Path(settings.load)):
            if path.is_file():
                yield path
