"""Scores a trained model on a whole data set, for `tfseq-eval` and `Run.evaluate`."""

import dataclasses
import glob
import os
from pathlib import Path
from typing import Any

from tfseq.config.overrides import Override
from tfseq.core.errors import ConfigError, Place, UserError, flag, override
from tfseq.core.logs import log
from tfseq.core.structs import Metrics
from tfseq.data.dataset import Dataset
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.overlap import log_overlap
from tfseq.jobs.report_file import check_report_path, write_report
from tfseq.jobs.stored import trained_overrides
from tfseq.jobs.trained_task import task_with_weights
from tfseq.jobs.unrecorded import unrecorded_examples
from tfseq.network.lengths import check_lengths
from tfseq.runs.summaries import metrics_line
from tfseq.runs.trained import Trained, find_trained
from tfseq.runs.trained_on import TrainedOn
from tfseq.sources.base import Source
from tfseq.tasks.base import Task
from tfseq.training.cross_validation import evaluate_folds
from tfseq.training.dynamic import USUAL_RATE, DynamicEvaluation, DynamicOptions
from tfseq.training.steps import Steps

_DATA_FLAG = flag("data")


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Gives the fields of a line of metrics.jsonl, for a `task` that holds the `trained` weights.

    Attributes:
        dynamic: Whether the model learns from what it has scored, and forgets that afterwards.
        report: Where the task's report for people goes, if anywhere.
        checkpoints: The values of `--checkpoint`, if the user gave any.
    """

    experiment: Experiment
    task: Task
    trained: Trained
    dynamic: bool = False
    report: Path | None = None
    checkpoints: list[str] | None = None

    def __post_init__(self) -> None:
        if self.report and not self.task.reports:
            raise ConfigError(flag("report"), "does not apply to this kind of model; remove it")
        if self.report:
            check_report_path(self.report)
        if self.dynamic and not self.task.adapts:
            raise ConfigError(flag("dynamic"), "does not apply to this kind of model; remove it")

    @property
    def model_key(self) -> str:
        """The data set, "dev" or else "train", in whose format other data is read."""
        return "dev" if "dev" in self.experiment.data.sources else "train"

    def of_name(self, name: str, place: Place = _DATA_FLAG) -> dict[str, Any]:
        """Scores a data set, such as "dev", or a file. `place` is the flag or setting naming it."""
        data = self.experiment.data
        # A refit is the last part of a run, which trains on dev too. So earlier weights score dev.
        if name == "dev" and self.trained.refitted and data.whole:
            return self._before_refit().of_name(name) | {"before_refit": True}
        if name == "dev" and self.trained.folds and data.whole:
            return self._of_folds(data.whole)
        source, key, other_name = self.named_source(name, place)
        return self._of_source(source, key, name, other_name)

    def named_source(self, name: str, place: Place = _DATA_FLAG) -> tuple[Source, str, str]:
        """Returns the source of a data key or a file, the key it is read as, and a file's path."""
        data = self.experiment.data
        if name in data.sources:
            return data.sources[name], name, ""
        if not os.path.exists(name) and not glob.glob(name):
            keys = ", ".join(data.sources)
            raise ConfigError(place, f"{name!r} is no file and no data key; the keys are {keys}")
        self._refuse_options_of_other_keys()
        path = os.path.abspath(name)
        return data.sources[self.model_key].with_file(path), self.model_key, path

    def of_objects(self, source: Source) -> dict[str, Any]:
        """Scores the source that stands for the argument `data` of `Run.evaluate`."""
        return self._of_source(source, self.model_key, "data", "data")

    def _of_source(
        self, source: Source, key: str, split: str, other_name: str = ""
    ) -> dict[str, Any]:
        """Scores `source`, and returns the metrics under the name `split`.

        It is read as the data set `key`. An `other_name` says that it is other data in that place.
        """
        task = self.task
        trained_on = self.trained.trained_on()
        is_dev = key == "dev" and not other_name
        # A held-out dev leaves out the examples that the weights were trained on.
        omitted = trained_on.merged() if is_dev and trained_on else None
        dataset = self.experiment.data.open_source(
            source, key, task.preprocessor, other_name, one_row=self.dynamic, trained_on=omitted
        )
        if trained_on is None and is_dev:
            trained_on = unrecorded_examples(self.trained, self.experiment, dataset)
        check_lengths(task.network, {split: dataset})
        task.check_scores()
        for note in task.notes():
            log.warning("%s", note)

        fields: dict[str, Any] = {"dynamic": self.dynamic} if task.adapts else {}
        if self.dynamic:
            fields |= self._dynamic_metrics(dataset, is_dev)
        else:
            fields |= self._static_metrics(dataset, source)
        fields |= log_overlap(trained_on or TrainedOn(), split, dataset)
        line = metrics_line(split, self.trained.step, fields)
        if self.trained.averaged_steps:
            line["averaged_steps"] = list(self.trained.averaged_steps)
        return line

    def _of_folds(self, source: Source) -> dict[str, Any]:
        """Scores what the models of the cross-validation gave for the training data's `source`."""
        run = self.trained.run
        results = run.read_out_of_fold() if run else None
        if results is None or self.checkpoints not in (None, ["best"], ["last"]):
            problem = "these weights were trained on all the data, so there is no dev to score"
            raise ConfigError(_DATA_FLAG, f"{problem}; give other data, or see metrics.jsonl")
        dataset = self.experiment.data.open_whole(self.task.preprocessor)
        if dataset is None or not self.trained.had_data("train", dataset.digest):
            problem = "has changed since its cross-validation, which stands for dev"
            raise ConfigError("train", f"{problem}; give other data, or see metrics.jsonl")
        log.info("dev is scored by the models of the cross-validation, each on its own fold")
        metrics, scorer = evaluate_folds(self.task, results, dataset)
        if self.report:
            write_report(self.report, scorer.report(), source.named_files())
        return metrics_line("dev", self.trained.step, metrics)

    def _static_metrics(self, dataset: Dataset, source: Source) -> Metrics:
        steps = Steps(self.task, self.experiment.strategy, self.experiment.settings)
        metrics, scorer = steps.evaluate(dataset)
        if self.report:
            write_report(self.report, scorer.report(), source.named_files())
        return metrics

    def _dynamic_metrics(self, dataset: Dataset, is_dev: bool) -> Metrics:
        options = DynamicOptions.from_settings(self.experiment.settings)
        evaluation = DynamicEvaluation(self.task, options)
        rate = options.rate
        if rate is None:
            dev = dataset if is_dev else self._dev_if_present()
            rate = evaluation.choose_rate(dev) if dev else USUAL_RATE
        log.info("dynamic evaluation at rate %g, an update per %d symbols", rate, options.segment)
        return evaluation.evaluate(dataset, rate) | {"dynamic_rate": rate}

    def _dev_if_present(self) -> Dataset | None:
        """Opens dev to choose the rate on, or warns and returns None.

        A run may be scored on a machine that lacks its data.
        """
        data = self.experiment.data
        try:
            if "dev" not in data.sources:
                raise ConfigError("dev", "is not set")
            dev = data.open_source(data.sources["dev"], "dev", self.task.preprocessor, one_row=True)
            check_lengths(self.task.network, {"dev": dev})
        except UserError as error:
            log.warning("dynamic_evaluation.rate is left at %g, since %s", USUAL_RATE, error)
            return None
        return dev

    def _before_refit(self) -> "Evaluation":
        """Returns the evaluation of the last weights that had not been trained on dev."""
        run = self.trained.run
        step = self.trained.before_refit
        has_them = run is not None and step in run.checkpoint_steps()
        if not run or step is None or not has_them or self.checkpoints not in (None, ["best"]):
            problem = (
                f"the refit trained on dev after step {step}, so its figures would be too good"
            )
            raise ConfigError(_DATA_FLAG, f"{problem}; give other data, or see metrics.jsonl")
        log.info("the refit trained on dev, so dev is scored with the weights of step %d", step)
        trained = find_trained(str(run.checkpoint(step)), run, flag("checkpoint"))
        task = task_with_weights(self.experiment, trained, self.task.preprocessor)
        return dataclasses.replace(self, task=task, trained=trained)

    def _refuse_options_of_other_keys(self) -> None:
        """Refuses an override that does not reach the file that is scored.

        A file is read as `model_key` is, so a new option of `test`, say, would do nothing.
        """
        experiment = self.experiment
        as_trained = trained_overrides(str(experiment.run.path)) if experiment.run else []
        for name, text in experiment.settings.overrides:
            key, _, option = name.removeprefix("eval_datasets.").partition(".")
            if key in ("train", "dev") or Override(name, text) in as_trained:
                continue
            other = experiment.data.sources.get(key)
            if other and option and option not in other.path_options:
                owner = experiment.data.owner(self.model_key)
                problem = f"does not apply to the file that is scored; set {owner}.{option}"
                raise ConfigError(override(name), problem)
