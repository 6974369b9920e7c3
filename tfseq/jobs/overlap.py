"""Finds what a run's weights are trained on, and how much of its held-out data is among that."""

from collections.abc import Mapping

import numpy as np

from tfseq.config.script import Override
from tfseq.core.errors import ConfigError, UserError
from tfseq.core.logs import log
from tfseq.data.dataset import Dataset
from tfseq.data.holdout import WAY_OUT, is_among
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.stored import stored_experiment
from tfseq.runs.trained import Trained, find_trained
from tfseq.runs.trained_on import TrainedOn, no_examples
from tfseq.tasks.base import TASKS

_MAX_LOADED_SHARE = 0.1  # Of a dev set. Separate data shares fewer texts by chance.


def loaded_examples(loaded: Trained, experiment: Experiment, train: Dataset) -> np.ndarray:
    """Returns the sorted fingerprints of the examples whose answers `loaded` has seen.

    If they cannot be known, a run that would hold examples out of `train` is refused.
    """
    examples = _examples_behind(loaded, experiment)
    if examples is not None:
        return examples
    has_same_split = loaded.data_digests.get("train") == train.digest
    if has_same_split and not loaded.refitted and not loaded.began_from:
        return np.unique(train.fingerprints())
    if _holds_out_examples(experiment, train):
        problem = f"nothing says what {loaded.origin} was trained on, and that may be held out now"
        raise ConfigError("load", f"{problem}; {WAY_OUT}")
    return no_examples()


def unrecorded_examples(trained: Trained, experiment: Experiment, dev: Dataset) -> TrainedOn:
    """Judges a held-out `dev` for weights whose run has no record of its examples.

    It must be the very share that their run held out. Returns what that run had loaded.
    """
    if not _holds_out_examples(experiment, dev):
        return TrainedOn()
    loaded = _loaded_by(trained, experiment)
    if loaded is None or trained.data_digests.get("dev") != dev.digest:
        problem = f"is held out of the training data, and {trained.origin} may have been trained on"
        raise ConfigError("dev", f"{problem} it; evaluate other data")
    trained_on = TrainedOn(loaded)
    check_held_out(trained_on, {"dev": dev})
    return trained_on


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


def _holds_out_examples(experiment: Experiment, dataset: Dataset) -> bool:
    """Running text is split by position, which does not vary from run to run."""
    dev = experiment.sources.get("dev")
    if dev is None or dataset.examples is None:
        return False
    has_no_options = experiment.settings.datasets()["dev"].keys() == {"class"}
    return has_no_options or dev.options.get("subset") == "validation"


def _examples_behind(weights: Trained, experiment: Experiment) -> np.ndarray | None:
    """Returns the sorted fingerprints of what they were trained on, or None if that is unknown."""
    if weights.run is None:
        return None
    task_name = weights.run.read_task().get("task")
    is_pretraining = task_name and not TASKS.get(task_name, "load").supervised
    if is_pretraining and experiment.task_class.supervised:  # It has seen texts, but no answers.
        return no_examples()
    if recorded := weights.trained_on():
        return recorded.merged()
    loaded = _loaded_by(weights, experiment)
    if loaded is None or weights.step == 0:
        return loaded

    # The run's data may have moved to where the present training data is.
    source = experiment.sources["train"]
    paths = {name: source.options[name] for name in source.path_options if name in source.options}
    moved = [Override(f"train.{name}", repr(path)) for name, path in paths.items()]
    for overrides in ([], moved):
        try:
            earlier = stored_experiment(str(weights.run.path), overrides, "load")
            vocabularies = weights.run.read_vocabularies()
            train = earlier.dataset("train", vocabularies)
            whole = earlier.refit_data(vocabularies) if weights.refitted else None
        except UserError:
            continue
        if train.digest == weights.data_digests.get("train"):
            return examples_of(loaded, train, whole).merged()
    return None


def _loaded_by(weights: Trained, experiment: Experiment) -> np.ndarray | None:
    """Returns the examples behind the weights that the run of these `weights` began from."""
    if not weights.began_from:
        return no_examples()
    try:
        earlier = find_trained(weights.began_from, None, "load")
    except UserError:
        return None
    if earlier.began_from == weights.began_from:  # Another run has taken that folder.
        return None
    return _examples_behind(earlier, experiment)
