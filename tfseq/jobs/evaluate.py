"""Scores a trained model on a whole data set."""

import glob
import os
from pathlib import Path
from typing import Any

from tfseq.errors import ConfigError
from tfseq.jobs.experiment import Experiment
from tfseq.runs.summaries import metrics_line
from tfseq.tasks.base import Task
from tfseq.training.steps import Steps


def evaluate(
    experiment: Experiment, task: Task, step: int, data: str, place: str, report: Path | None = None
) -> dict[str, Any]:
    """Returns the fields of a line of metrics.jsonl. `data` is a data key or a file.

    `place` is the flag or argument that it came from.
    The task's report for people goes to the file `report`.
    """
    key, file = data, ""
    if data not in experiment.sources:
        if not os.path.exists(data) and not glob.glob(data):
            keys = ", ".join(experiment.sources)
            raise ConfigError(place, f"{data!r} is no file and no data key; the keys are {keys}")
        key, file = "dev" if "dev" in experiment.sources else "train", os.path.abspath(data)
    dataset = experiment.dataset(key, task.vocabularies, file)
    if report and not task.reports:
        raise ConfigError("--report", "does not apply to this kind of model; remove it")
    metrics, scorer = Steps(task, experiment.strategy, experiment.settings).evaluate(dataset)
    if report:
        try:
            report.write_text(scorer.report() + "\n", "utf-8")
        except OSError as error:
            raise ConfigError("--report", f"cannot write {report}: {error.strerror}") from None
    return metrics_line(data, step, metrics)
