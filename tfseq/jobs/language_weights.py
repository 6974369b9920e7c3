"""Gives a task the weights of the language model that helps it, and chooses those on dev."""

from typing import Any

from tfseq.core.errors import ConfigError, UserError
from tfseq.core.logs import log
from tfseq.data.cache import Writer
from tfseq.jobs.experiment import Experiment
from tfseq.network.lengths import check_lengths
from tfseq.runs.trained import Trained
from tfseq.tasks.base import Task

_FIX = "set language_model_opts.weight"


def join_language_model(
    experiment: Experiment, task: Task, trained: Trained, model: Task, model_trained: Trained
) -> None:
    """Takes the weights from `language_model_opts`, or chooses them on dev and caches them."""
    settings = experiment.settings
    weights = task.join_language_model(model.predictor)
    dev_source = experiment.data.sources.get("dev")

    def choose(writer: Writer) -> dict[str, Any]:
        if not dev_source or not dev_source.has_data or trained.refitted:
            example = {"class": settings.train["class"], "path": "dev.tsv"}
            problem = f"has no dev to choose its weight on; set dev={example}, or {_FIX}"
            raise ConfigError("language_model", problem)
        trained_on = trained.trained_on()
        omitted = trained_on.merged() if trained_on else None  # From a share that is held out.
        try:
            dev = experiment.data.open("dev", task.preprocessor, omitted)
            check_lengths(task.network, {"dev": dev})
        except UserError as error:
            problem = f"needs dev to choose its weight on, but {error}. Mend that, or {_FIX}"
            raise ConfigError("language_model", problem) from None
        return task.choose_language_weights(dev)

    if None in weights.values():
        files = [trained.origin, model_trained.origin]
        if dev_source:
            files += dev_source.named_files()
        deciding = [settings.language_model_opts, settings.network, settings.train, settings.dev]
        recipe = ["language weights", list(trained.averaged_steps), deciding]
        weights = experiment.data.cache.get(files, recipe, choose).facts
        log.info("chosen on dev: language_model_opts=%s", weights)
    task.set_language_weights(weights)
