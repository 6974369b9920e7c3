"""Scores a trained model on a whole data set."""

import dataclasses
import glob
import os
from pathlib import Path
from typing import Any

from tfseq.config.script import Override
from tfseq.core.errors import ConfigError, UserError
from tfseq.core.logs import log
from tfseq.core.structs import Metrics
from tfseq.data.dataset import Dataset
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.overlap import log_overlap, unrecorded_examples
from tfseq.jobs.report_file import check_report_path, write_report
from tfseq.jobs.stored import trained_overrides
from tfseq.network.lengths import check_lengths
from tfseq.runs.summaries import metrics_line
from tfseq.runs.trained import Trained, find_trained
from tfseq.runs.trained_on import TrainedOn
from tfseq.sources.base import Source
from tfseq.tasks.base import Task
from tfseq.training.dynamic import USUAL_RATE, DynamicEvaluation, DynamicOptions
from tfseq.training.steps import Steps


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Gives the fields of a line of metrics.jsonl, for the `trained` weights."""

    experiment: Experiment
    task: Task
    trained: Trained
    dynamic: bool = False
    report: Path | None = None  # Where the task's report for people goes.
    checkpoint: str | None = None  # What the user asked for, if anything.

    def __post_init__(self) -> None:
        if self.report and not self.task.reports:
            raise ConfigError("--report", "does not apply to this kind of model; remove it")
        if self.report:
            check_report_path(self.report)
        if self.dynamic and not self.task.adapts:
            raise ConfigError("--dynamic", "needs a language model; remove it")

    @property
    def model_key(self) -> str:
        """The data key in whose format other data is read."""
        return "dev" if "dev" in self.experiment.sources else "train"

    def of_name(self, data: str, place: str = "--data") -> dict[str, Any]:
        """Takes a data key or a file. `place` is the flag or setting that it came from."""
        key, file, sources = data, "", self.experiment.sources
        if data not in sources:
            if not os.path.exists(data) and not glob.glob(data):
                problem = f"{data!r} is no file and no data key; the keys are {', '.join(sources)}"
                raise ConfigError(place, problem)
            key, file = self.model_key, os.path.abspath(data)
            self._check_overrides(place)
        elif key == "dev" and self.trained.refitted and self.experiment.whole:
            return self._before_refit().of_name(key) | {"before_refit": True}
        return self.of_source(self.experiment.source(key, file), key, file, data)

    def _check_overrides(self, place: str) -> None:
        """Refuses a new option of another data key, since a file is read as `model_key` is."""
        experiment = self.experiment
        owner = experiment.owner(self.model_key)
        trained = trained_overrides(str(experiment.run.path)) if experiment.run else []
        for name, text in experiment.settings.overrides:
            key, _, option = name.removeprefix("eval_datasets.").partition(".")
            if key in ("train", "dev") or Override(name, text) in trained:
                continue
            other = experiment.sources.get(key)
            if other and option and option not in other.path_options:
                problem = f"does not apply to the file in {place}; set {owner}.{option}"
                raise ConfigError(f"--set {name}", problem)

    def _before_refit(self) -> "Evaluation":
        """Returns the evaluation of the last weights that had not been trained on dev."""
        run, step = self.trained.run, self.trained.before_refit
        path = run.checkpoint(step) if run and step is not None else None
        if self.checkpoint not in (None, "best") or path is None or not path.exists():
            problem = (
                f"the refit trained on dev after step {step}, so its figures would be too good"
            )
            raise ConfigError("--data", f"{problem}; give other data, or see metrics.jsonl")
        log.info("the refit trained on dev, so dev is scored with the weights of step %d", step)
        trained = find_trained(str(path), run, "--checkpoint")
        task = self.experiment.task_with(trained, self.task.vocabularies, for_export=False)
        return dataclasses.replace(self, task=task, trained=trained)

    def of_source(self, source: Source, key: str, file: str, name: str) -> dict[str, Any]:
        """`name` is the result's "split". For the others, see `Experiment.opened`."""
        experiment, task = self.experiment, self.task
        trained_on = self.trained.trained_on()
        is_dev = key == "dev" and not file
        omitted = trained_on.merged() if is_dev and trained_on else None
        dataset = experiment.opened(source, key, task.vocabularies, file, self.dynamic, omitted)
        if trained_on is None:
            trained_on = TrainedOn()
            if is_dev:
                trained_on = unrecorded_examples(self.trained, experiment, dataset)
        check_lengths(task.network, dataset, name)
        task.check_scores()
        for note in task.notes():
            log.warning(note)
        metrics = self._dynamic(dataset, is_dev) if self.dynamic else self._static(dataset, source)
        log_overlap(trained_on, name, dataset)
        metrics |= trained_on.overlap(dataset.fingerprints())
        label = {"dynamic": self.dynamic} if task.adapts else {}
        return metrics_line(name, self.trained.step, label | metrics)

    def _static(self, dataset: Dataset, source: Source) -> Metrics:
        steps = Steps(self.task, self.experiment.strategy, self.experiment.settings)
        metrics, scorer = steps.evaluate(dataset)
        if self.report:
            write_report(self.report, scorer.report(), self.experiment.files(source))
        return metrics

    def _dynamic(self, dataset: Dataset, is_dev: bool) -> Metrics:
        options = DynamicOptions.from_settings(self.experiment.settings)
        evaluation, rate = DynamicEvaluation(self.task, options), options.rate
        if rate is None:
            dev = dataset if is_dev else self._dev()
            rate = evaluation.choose_rate(dev) if dev else USUAL_RATE
        log.info("dynamic evaluation at rate %g, an update per %d symbols", rate, options.segment)
        return evaluation.evaluate(dataset, rate) | {"dynamic_rate": rate}

    def _dev(self) -> Dataset | None:
        """A run may be scored on a machine that lacks its data."""
        try:
            if not (source := self.experiment.sources.get("dev")):
                raise ConfigError("dev", "is not set")
            dev = self.experiment.opened(source, "dev", self.task.vocabularies, "", one_row=True)
            check_lengths(self.task.network, dev, "dev")
            return dev
        except UserError as error:
            log.warning("dynamic_evaluation.rate is left at %g, since %s", USUAL_RATE, error)
            return None
