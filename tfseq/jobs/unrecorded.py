"""Works out what weights were trained on, even if no run has a record of that.

A run records its examples in trained_on.npz. A checkpoint that was copied out of its run has no
such record, and neither has a run that release 0.3.0 or an earlier one began. The data of such a
run is read again. If that fails too, no share may be held out, since it might have been trained on.
"""

import numpy as np

from tfseq.config.overrides import Override
from tfseq.core.errors import ConfigError, UserError
from tfseq.data.dataset import Dataset
from tfseq.data.holdout import WAY_OUT
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.overlap import check_held_out, examples_of
from tfseq.jobs.stored import stored_experiment
from tfseq.runs.trained import Trained, find_trained
from tfseq.runs.trained_on import TrainedOn, no_examples
from tfseq.tasks.base import TASKS


def loaded_examples(loaded: Trained, experiment: Experiment, train: Dataset) -> np.ndarray:
    """Returns the sorted fingerprints of the examples whose answers `loaded` has seen.

    If they cannot be known, a run that would hold examples out of `train` is refused.
    """
    examples = _examples_behind(loaded, experiment)
    if examples is not None:
        return examples
    # Weights that have seen this very training data, and nothing else, need no record.
    if loaded.had_data("train", train.digest) and not loaded.refitted and not loaded.began_from:
        return np.unique(train.fingerprints())
    if _holds_out_examples(experiment, train):
        problem = f"nothing says what {loaded.origin} was trained on, and that may be held out now"
        raise ConfigError("load", f"{problem}; {WAY_OUT}")
    return no_examples()


def unrecorded_examples(trained: Trained, experiment: Experiment, dev: Dataset) -> TrainedOn:
    """For a run without a record, returns the examples behind the weights that it began from.

    It refuses a held-out `dev` unless that is the very share that the run held out.
    """
    if not _holds_out_examples(experiment, dev):
        return TrainedOn()
    loaded = _loaded_by(trained, experiment)
    if loaded is None or not trained.had_data("dev", dev.digest):
        problem = f"is held out of the training data, and {trained.origin} may have been trained on"
        raise ConfigError("dev", f"{problem} it; evaluate other data")
    trained_on = TrainedOn(loaded)
    check_held_out(trained_on, {"dev": dev})
    return trained_on


def _holds_out_examples(experiment: Experiment, dataset: Dataset) -> bool:
    """Says whether dev is a share of the training data's examples.

    Running text does not count: it is split by position, which does not vary from run to run.
    """
    dev = experiment.data.sources.get("dev")
    if dev is None or dataset.examples is None:
        return False
    has_no_options = experiment.settings.datasets()["dev"].keys() == {"class"}
    return has_no_options or dev.options.get("subset") == "validation"


def _examples_behind(
    weights: Trained, experiment: Experiment, followed: tuple[str, ...] = ()
) -> np.ndarray | None:
    """Returns the sorted fingerprints of what `weights` were trained on, or None if unknown.

    `followed` has the `load` paths that have led from a later run to these weights.
    """
    if weights.run is None or weights.preprocessor is None:
        return None
    task_name = weights.run.read_description().get("task")
    is_pretraining = task_name and not TASKS.get(task_name, "load").supervised
    if is_pretraining and experiment.task_class.supervised:  # It has seen texts, but no answers.
        return no_examples()
    recorded = weights.trained_on()
    if recorded:
        return recorded.merged()
    loaded = _loaded_by(weights, experiment, followed)
    if loaded is None or weights.step == 0:
        return loaded

    # The run's data may have moved to where the present training data is.
    source = experiment.data.train
    moved = []
    for name in source.path_options:
        if name in source.options:
            moved.append(Override(f"train.{name}", repr(source.options[name])))
    for overrides in ([], moved):
        try:
            data = stored_experiment(str(weights.run.path), overrides, "load").data
            preprocessor = data.train.configure(weights.preprocessor)
            train = data.open("train", preprocessor)
            whole = data.open_whole(preprocessor) if weights.refitted else None
        except UserError:
            continue
        if weights.had_data("train", train.digest):
            return examples_of(loaded, train, whole).merged()
    return None


def _loaded_by(
    weights: Trained, experiment: Experiment, followed: tuple[str, ...] = ()
) -> np.ndarray | None:
    """Returns the examples behind the weights that the run of these `weights` began from."""
    if not weights.began_from:
        return no_examples()
    if weights.began_from in followed:  # A later run has taken the folder of an earlier one.
        return None
    try:
        earlier = find_trained(weights.began_from, None, "load")
    except UserError:
        return None
    if earlier.began_from == weights.began_from:  # Another run has taken that folder.
        return None
    return _examples_behind(earlier, experiment, (*followed, weights.began_from))
