"""The Python API. docs/python.md shows it in use."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfseq.config import loader
from tfseq.config.script import Override
from tfseq.config.settings import Settings as Config
from tfseq.errors import ConfigError, DataError, Interrupted, show
from tfseq.jobs import export
from tfseq.jobs import train as training
from tfseq.jobs.experiment import Experiment, stored_experiment
from tfseq.logs import console_log
from tfseq.options import Positive, check_options, check_value
from tfseq.tasks.flags import LanguageModelFlags
from tfseq.training.callbacks import Callback

StrPath = str | os.PathLike[str]


def load_config(path: StrPath, overrides: Mapping[str, Any] | None = None) -> Config:
    """Runs a config file. `overrides` have the keys of `--set`: {"network.hidden.n_out": 256}."""
    with _logging():
        return loader.load_config(os.fspath(path), _overrides(overrides))


def train(config: Config, callbacks: Sequence[Callback] = ()) -> "Run":
    """Trains or resumes, as `tfseq-train` does, and returns the run at its best checkpoint."""
    if not isinstance(config, Config):
        raise ConfigError("config", f"expected the result of load_config, got {show(config)}")
    if not isinstance(callbacks, Sequence) or not all(isinstance(x, Callback) for x in callbacks):
        raise ConfigError("callbacks", f"expected a list of Callbacks, got {show(callbacks)}")
    if not config.model:
        raise ConfigError("model", "is not set; name the run directory")
    if config.task != "train":
        raise ConfigError("task", f"is {config.task!r}; call load_run(config).evaluate()")
    with _logging(config.log_verbosity):
        experiment = Experiment(config)
        try:
            training.train(experiment, callbacks)
        except Interrupted as error:
            raise KeyboardInterrupt(str(error)) from None
        return Run(experiment, None)


def load_run(
    run: StrPath | Config,
    checkpoint: StrPath | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "Run":
    """Opens a run directory, or a config's run, at "best" (the default), "last" or a path."""
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise ConfigError("checkpoint", f"expected 'best', 'last' or a path, got {checkpoint!r}")
    with _logging():
        if isinstance(run, Config):
            changed = loader.make_settings(run.values(), _overrides(overrides), run.own_classes)
            experiment = Experiment(changed)
        else:
            experiment = stored_experiment(os.path.expanduser(run), _overrides(overrides), "run")
        return Run(experiment, None if checkpoint is None else os.fspath(checkpoint))


class Run:
    """A trained model, from `train` or `load_run`. `step` counts the updates behind its weights."""

    def __init__(self, experiment: Experiment, checkpoint: str | None) -> None:
        self._experiment = experiment
        self._task, self._trained = experiment.trained_task(checkpoint)
        self.step: int = self._trained.step

    def evaluate(self, data: StrPath = "dev") -> dict[str, Any]:
        """Returns what `tfseq-eval` prints for a data key or a file."""
        with _logging():
            key = os.path.expanduser(data)
            return training.evaluate(self._experiment, self._task, self.step, key, "data")

    def predict(self, texts: Iterable[Any], batch_size: int = 64) -> list[dict[str, Any]]:
        """Returns the outputs of the export's `serving_default` for each text, as Python values."""
        if isinstance(texts, str | bytes | Mapping):
            raise DataError("texts", "is a single input; put it in a list")
        inputs = ((f"texts[{number}]", text) for number, text in enumerate(texts))
        size = check_value(batch_size, Positive, "batch_size")
        return list(self._task.predictor.answers(inputs, size))

    def sample(
        self,
        prompt: str = "",
        length: int = 300,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 0,
    ) -> str:
        """Returns `prompt`, continued by a language model for `length` symbols."""
        if self._task.predictor.flags is not LanguageModelFlags:
            raise ConfigError("sample", "needs a language model; call predict")
        given = dict(length=length, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
        options = check_options(LanguageModelFlags, {"prompt": prompt, **given}, "")
        return self._task.predictor.sample(LanguageModelFlags(**options)).decode(errors="replace")

    def export(self, output: StrPath) -> Path:
        """Writes and verifies a SavedModel in `output`/<next integer>, and returns that path."""
        task = self._experiment.task_with(self._trained, self._task.vocabularies, for_export=True)
        return export.export(task.predictor, Path(output).expanduser())


def _overrides(given: Mapping[str, Any] | None) -> list[Override]:
    if not isinstance(given or {}, Mapping):
        raise ConfigError("overrides", f"expected a dict of settings, got {show(given)}")
    return [Override(key, repr(loader.plain(value, key))) for key, value in (given or {}).items()]


def _logging(verbosity: int = 1) -> contextlib.AbstractContextManager[None]:
    return console_log(verbosity, always=False)
