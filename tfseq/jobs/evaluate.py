"""Scores a trained model on a whole data set."""

import dataclasses
import glob
import os
from pathlib import Path
from typing import Any

from tfseq.data.dataset import Dataset
from tfseq.errors import ConfigError, UserError
from tfseq.jobs.experiment import Experiment
from tfseq.logs import log
from tfseq.network.lengths import check_lengths
from tfseq.runs.summaries import metrics_line
from tfseq.runs.trained import Trained
from tfseq.sources.base import Source
from tfseq.structs import Metrics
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

    def __post_init__(self) -> None:
        if self.report and not self.task.reports:
            raise ConfigError("--report", "does not apply to this kind of model; remove it")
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
            self._warn_of_other_keys(place)
        else:
            self.experiment.warn_of_changes(self.experiment.owner(key))
        return self.of_source(self.experiment.source(key, file), key, file, data)

    def _warn_of_other_keys(self, place: str) -> None:
        experiment, owner = self.experiment, self.experiment.owner(self.model_key)
        for name, _ in experiment.settings.overrides:
            key, _, option = name.removeprefix("eval_datasets.").partition(".")
            other = key not in ("train", "dev") and experiment.sources.get(key)
            if other and option and option not in other.path_options:
                log.warning(f"{name} does not apply to the file in {place}; set {owner}.{option}")

    def of_source(self, source: Source, key: str, file: str, name: str) -> dict[str, Any]:
        """`name` is the result's "split". For the others, see `Experiment.opened`."""
        experiment, task = self.experiment, self.task
        dataset = experiment.opened(source, key, task.vocabularies, file, self.dynamic)
        check_lengths(task.network, dataset, name)
        for note in task.notes():
            log.warning(note)
        is_dev = key == "dev" and not file
        if is_dev and self.trained.refitted and experiment.whole:
            fix = "metrics.jsonl has those from before the refit"
            log.warning("dev was trained on, so these figures are too good; %s", fix)
        metrics = self._dynamic(dataset, is_dev) if self.dynamic else self._static(dataset)
        label = {"dynamic": self.dynamic} if task.adapts else {}
        return metrics_line(name, self.trained.step, label | metrics)

    def _static(self, dataset: Dataset) -> Metrics:
        steps = Steps(self.task, self.experiment.strategy, self.experiment.settings)
        metrics, scorer = steps.evaluate(dataset)
        if self.report:
            try:
                self.report.write_text(scorer.report() + "\n", "utf-8")
            except OSError as error:
                problem = f"cannot write {self.report}: {error.strerror}"
                raise ConfigError("--report", problem) from None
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
