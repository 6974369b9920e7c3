"""Shows in TensorBoard a run's settings, graph and reports, and its row of the HParams page."""

import json

from tfseq.config.settings import Settings
from tfseq.core.structs import Metrics
from tfseq.runs.summaries import UNCHARTED
from tfseq.tasks.base import Task
from tfseq.training.callbacks import Callback, RunView
from tfseq.training.compared_settings import compared_settings
from tfseq.training.layer_graph import layer_graph

# TensorBoard shows so many lines of each part of a report. `tfseq-eval --report` writes all.
_MAX_REPORT_LINES = 201


class Board(Callback):
    """Writes what TensorBoard has beside the numbers of metrics.jsonl."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def show_definition(self, run: RunView) -> None:
        """Writes the settings, which a resume may change, and the graph of a new run."""
        if not run.summaries or not run.summaries.has_tensorboard:
            return
        values = self._settings.values()
        set_values = {name: value for name, value in values.items() if value is not None}
        text = json.dumps(set_values, indent=2, ensure_ascii=False)
        run.summaries.text("train", run.step, "config", text)
        if run.step == 0:
            run.summaries.graph(layer_graph(run.trainer.task.network))

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        if not run.summaries or not run.summaries.has_tensorboard:
            return
        for split, scorer in run.scorers.items():
            report = scorer.report()
            if report:
                run.summaries.text(split, run.step, "report", _shortened(report))
            for title, picture in scorer.pictures().items():
                run.summaries.image(split, run.step, title, picture)
        has_no_dev = run.trainer.progress.best_step is None
        if run.is_best or has_no_dev:
            settings = compared_settings(self._settings)
            run.summaries.comparison(run.step, settings, _flattened(metrics))


def main_metrics(task: Task, settings: Settings) -> set[str]:
    """Names the metrics whose curves come first: the loss, and those that the log shows."""
    names = {"score", *task.logged_metrics}
    _, selection_metric = settings.selection()
    if selection_metric:
        names.add(selection_metric)
    return names


def _shortened(report: str) -> str:
    """Cuts each part of a report short. Blank lines separate the parts."""
    parts = []
    for part in report.split("\n\n"):
        first_lines = part.splitlines()[:_MAX_REPORT_LINES]
        parts.append("\n".join(first_lines))
    return "\n\n".join(parts)


def _flattened(metrics_by_split: dict[str, Metrics]) -> Metrics:
    """Returns the charted metrics under names such as "dev/score"."""
    flat = {}
    for split, metrics in metrics_by_split.items():
        for name, value in metrics.items():
            if name not in UNCHARTED:
                flat[f"{split}/{name}"] = value
    return flat
