"""Shows in TensorBoard the settings of a run, its reports, and its row of the HParams page."""

import json

from tfseq.config.settings import Settings
from tfseq.core.structs import Metrics
from tfseq.training.callbacks import Callback, RunView

# TensorBoard shows so many lines of each part of a report. `tfseq-eval --report` writes all.
_MAX_REPORT_LINES = 201


class Board(Callback):
    """Writes what TensorBoard has beside the numbers of metrics.jsonl."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def show_settings(self, run: RunView) -> None:
        if not run.summaries or not run.summaries.has_tensorboard:
            return
        values = self._settings.values()
        set_values = {name: value for name, value in values.items() if value is not None}
        text = json.dumps(set_values, indent=2, ensure_ascii=False)
        run.summaries.text("train", run.step, "config", text)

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
            run.summaries.comparison(run.step, self._settings.values(), _flattened(metrics))


def _shortened(report: str) -> str:
    """Cuts each part of a report short. Blank lines separate the parts."""
    parts = []
    for part in report.split("\n\n"):
        first_lines = part.splitlines()[:_MAX_REPORT_LINES]
        parts.append("\n".join(first_lines))
    return "\n\n".join(parts)


def _flattened(metrics_by_split: dict[str, Metrics]) -> Metrics:
    """Returns all metrics under names such as "dev/score"."""
    flat = {}
    for split, metrics in metrics_by_split.items():
        for name, value in metrics.items():
            flat[f"{split}/{name}"] = value
    return flat
