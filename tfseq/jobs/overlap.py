"""Finds how much of a run's held-out data its weights are trained on."""

from collections.abc import Mapping

import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.data.dataset import Dataset
from tfseq.data.holdout import is_among
from tfseq.runs.trained_on import TrainedOn

# Data that was collected separately shares a few texts by chance, but not this part of them.
_MAX_LOADED_SHARE = 0.1


def examples_of(loaded: np.ndarray, train: Dataset, whole: Dataset | None) -> TrainedOn:
    """Returns the fingerprints of all the examples that a run's weights will have seen.

    Args:
        loaded: The fingerprints of what the weights were trained on before this run.
        train: The training data.
        whole: That data with its held-out share, if the run ends by training on both.
    """
    trained = np.unique(train.fingerprints())
    if whole is None:
        return TrainedOn(loaded, trained)
    return TrainedOn(loaded, trained, np.setdiff1d(whole.fingerprints(), trained))


def check_held_out(trained_on: TrainedOn, held_out: Mapping[str, Dataset]) -> None:
    """Refuses a dev or test set of which the loaded weights were trained on over a tenth.

    Copies in this run's own training data do not count here. The user can see both files, and
    published splits often have such copies, so `log_overlap` reports them as it does in any run.
    What an earlier run has trained on is hidden from the user, and so is refused.
    """
    for key, dataset in held_out.items():
        fingerprints = dataset.fingerprints()
        only_loaded = is_among(fingerprints, trained_on.loaded)
        only_loaded &= ~is_among(fingerprints, trained_on.train)
        if only_loaded.sum() > _MAX_LOADED_SHARE * len(fingerprints):
            share = f"{only_loaded.sum():,} of its {len(fingerprints):,} examples"
            problem = f"the weights that `load` names were trained on {share}"
            raise ConfigError(key, f"{problem}, so its figures would be too good; give other data")


def log_overlap(trained_on: TrainedOn, name: str, dataset: Dataset) -> dict[str, int]:
    """Returns the metric "overlap" of a data set, and says in the log what it means."""
    fingerprints = dataset.fingerprints()
    metrics = trained_on.overlap(fingerprints)
    count = metrics.get("overlap")
    if count:
        unit = "lines" if dataset.examples is None else "examples"
        share = f"{count:,} of {len(fingerprints):,} {unit} ({count / len(fingerprints):.1%})"
        log.info("%s: overlap: %s are copies of training data, which flatters it", name, share)
    return metrics
