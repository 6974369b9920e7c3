"""Finds what a run's weights are trained on, and how much of its held-out data is among that."""

from collections.abc import Mapping

import numpy as np

from tfseq.data.dataset import Dataset
from tfseq.data.holdout import WAY_OUT, is_among
from tfseq.errors import ConfigError, UserError
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.stored import stored_experiment
from tfseq.logs import log
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained import Trained
from tfseq.runs.trained_on import TrainedOn, no_examples

_MAX_LOADED_SHARE = 0.1  # Of a dev set. Separate data shares fewer texts by chance.


def loaded_examples(loaded: Trained | None, experiment: Experiment) -> np.ndarray:
    """Returns the sorted fingerprints of what `loaded` was trained on, for this same task.

    Pretraining on another task has seen texts, but not their answers.
    """
    if loaded is None or loaded.run is None:
        return no_examples()
    task = experiment.sources["train"].task
    if loaded.run.read_task().get("task", task) != task:
        return no_examples()
    trained_on = loaded.run.read_trained_on()
    if trained_on is None:
        trained_on = _from_its_data(loaded.run, experiment)
    return trained_on.until(loaded.step, loaded.refitted).merged()


def _from_its_data(run: RunDirectory, experiment: Experiment) -> TrainedOn:
    """Reads the data of a run that has no record of its examples."""
    try:
        earlier = stored_experiment(str(run.path), [], "load")
        if earlier.task_class is not experiment.task_class:
            return TrainedOn()
        vocabularies = run.read_vocabularies()
        train = earlier.dataset("train", vocabularies)
        return examples_of(no_examples(), train, earlier.refit_data(vocabularies))
    except UserError as error:
        if "dev" in experiment.sources and experiment.owner("dev") == "train":
            problem = f"it may have been trained on what is held out, and {error.place} cannot tell"
            raise ConfigError("load", f"{problem}; restore that data, {WAY_OUT}") from None
        log.info("load: what it was trained on is not known, since %s", error)
        return TrainedOn()


def examples_of(loaded: np.ndarray, train: Dataset, whole: Dataset | None) -> TrainedOn:
    """`whole` is the data of the refit, if the run has one."""
    trained = np.unique(train.fingerprints())
    if whole is None:
        return TrainedOn(loaded, trained)
    return TrainedOn(loaded, trained, np.setdiff1d(whole.fingerprints(), trained))


def check_held_out(trained_on: TrainedOn, held_out: Mapping[str, Dataset]) -> None:
    """Refuses a data set that was training data of the loaded weights."""
    for key, dataset in held_out.items():
        fingerprints = dataset.fingerprints()
        only_loaded = is_among(fingerprints, trained_on.loaded)
        only_loaded &= ~is_among(fingerprints, trained_on.train)
        if only_loaded.sum() > _MAX_LOADED_SHARE * len(fingerprints):
            share = f"{only_loaded.sum():,} of its {len(fingerprints):,} examples"
            problem = f"the weights that `load` names were trained on {share}"
            raise ConfigError(key, f"{problem}, so its figures would be too good; give other data")


def log_overlap(trained_on: TrainedOn, name: str, dataset: Dataset) -> None:
    fingerprints = dataset.fingerprints()
    if count := trained_on.overlap(fingerprints).get("overlap"):
        share = f"{count:,} of {len(fingerprints):,} ({count / len(fingerprints):.1%})"
        log.info("%s: overlap: %s are copies of training data, which flatters it", name, share)
