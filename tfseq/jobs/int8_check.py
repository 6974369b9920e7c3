"""Measures what int8 costs a model on a data set, and refuses a loss past the limit."""

import math

import tensorflow as tf

from tfseq.core.errors import ConfigError, RunError, UserError, advice, flag
from tfseq.core.logs import log
from tfseq.core.structs import Metrics
from tfseq.data.dataset import Dataset
from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.export_options import ExportOptions
from tfseq.lite.predictor import LitePredictor
from tfseq.network.lengths import check_lengths
from tfseq.sources.base import Source
from tfseq.training.steps import Steps

# The default limits. A metric that is not named here is a share, between 0 and 1.
_MAX_LOSS_OF_SHARE = 0.01
_PERCENTAGES = ("bleu", "chrf")
_UNBOUNDED = ("score", "perplexity", "bits_per_byte", "bits_per_character", "mse")
_MAX_RELATIVE_LOSS = 0.02


class Int8Check:
    """Opens the data at once, so that a mistake in it shows before the slow conversion."""

    def __init__(self, evaluation: Evaluation, options: ExportOptions) -> None:
        self._evaluation = evaluation
        self._max_loss = options.max_loss
        self._name = options.data or "dev"
        whole = evaluation.experiment.data.whole
        self._dataset: Dataset | None
        if options.data:
            self._dataset = self._open(*evaluation.named_source(options.data))
        elif evaluation.trained.folds and whole:  # A cross-validated run has held nothing out.
            self._name = "train"
            self._dataset = self._open_default(whole, "train")
        else:
            self._dataset = self._open_default(evaluation.experiment.data.sources.get("dev"), "")

    def _open_default(self, source: Source | None, other_name: str) -> Dataset | None:
        """Returns None if there is no data to read, and no loss would be refused anyway."""
        problem = "which this run lacks"
        if source is not None and source.has_data:
            try:
                return self._open(source, self._name, other_name)
            except UserError as error:
                problem = f"which cannot be read ({error})"
        if self._max_loss == math.inf:
            return None
        fix = advice(
            f"measures its loss on {self._name}, {problem}",
            command="add --data FILE, or --max_loss inf to go without",
            python="add `data`, or max_loss=math.inf to go without",
        )
        raise ConfigError(flag("int8"), fix)

    def _open(self, source: Source, key: str, other_name: str) -> Dataset:
        task = self._evaluation.task
        data = self._evaluation.experiment.data
        dataset = data.open_source(source, key, task.preprocessor, other_name)
        check_lengths(task.network, {self._name: dataset})
        return dataset

    def run(self, lite: LitePredictor) -> None:
        """Logs the task's first metric in float32 and in int8. Raises RunError for a high loss."""
        if self._dataset is None:
            log.warning("without a dev set, nothing has measured what int8 costs this model")
            return
        evaluation = self._evaluation
        task = evaluation.task
        experiment = evaluation.experiment
        steps = Steps(task, tf.distribute.get_strategy(), experiment.settings)
        float_metrics, scorer = steps.evaluate(self._dataset)
        int8_metrics = task.lite_metrics(lite, self._dataset)
        metric, higher_is_better = self._metric(float_metrics, int8_metrics)
        if fitting := scorer.fitting_metric():
            metric = fitting
            higher_is_better = task.metrics[fitting]
        before = float_metrics[metric]
        after = int8_metrics[metric]
        loss = before - after if higher_is_better else after - before
        limit = _default_limit(metric, before) if self._max_loss is None else self._max_loss

        figures = f"{metric} on {self._name} is {after:.5g} in int8, and {before:.5g} in float32"
        if not loss <= limit:  # This refuses NaN too.
            fix = f"export in float32, or raise max_loss from {limit:.3g}"
            raise RunError(f"the export was not published: {figures}; {fix}")
        log.info("%s", figures)
        has_learned_dev = evaluation.trained.refitted or evaluation.trained.folds
        if self._name == "train" or (self._name == "dev" and has_learned_dev):
            log.info("these weights were trained on that data, so other data is a stricter test")

    def _metric(self, float_metrics: Metrics, int8_metrics: Metrics) -> tuple[str, bool]:
        """Returns the task's first metric that has a value, and whether higher is better."""
        task = self._evaluation.task
        of_loss = sorted(task.loss.metrics.items(), key=lambda item: item[0] in _UNBOUNDED)
        for name, higher_is_better in [*task.metrics.items(), *of_loss]:
            if name in int8_metrics and math.isfinite(float_metrics.get(name, math.nan)):
                return name, higher_is_better
        raise ConfigError(flag("data"), f"{self._name} gives no finite metric; choose other data")


def _default_limit(metric: str, value: float) -> float:
    if metric in _UNBOUNDED:
        return _MAX_RELATIVE_LOSS * abs(value)
    if metric in _PERCENTAGES:
        return 100 * _MAX_LOSS_OF_SHARE
    return _MAX_LOSS_OF_SHARE
