"""Scores a trained model on a whole data set."""

import glob
import os
from typing import Any

from tfseq.errors import ConfigError
from tfseq.experiment import Experiment
from tfseq.runs.summaries import metrics_line
from tfseq.training.steps import Steps


def evaluate(experiment: Experiment, data: str, checkpoint: str | None = None) -> dict[str, Any]:
    """Returns the fields of a line of metrics.jsonl. `data` is a data key or a file."""
    key, file = data, ""
    if data not in experiment.sources:
        if not os.path.exists(data) and not glob.glob(data):
            keys = ", ".join(experiment.sources)
            raise ConfigError("--data", f"{data!r} is no file and no data key; the keys are {keys}")
        key, file = "dev" if "dev" in experiment.sources else "train", os.path.abspath(data)
    task, trained = experiment.trained_task(checkpoint)
    dataset = experiment.dataset(key, task.vocabularies, file)
    metrics = Steps(task, experiment.strategy, experiment.settings).evaluate(dataset)
    return metrics_line(data, trained.step, metrics)
