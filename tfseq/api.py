"""The Python API. docs/python.md shows it in use."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.config import loader
from tfseq.config.script import Override
from tfseq.config.settings import Settings as Config
from tfseq.core.errors import (
    ConfigError,
    DataError,
    Interrupted,
    Mistakes,
    UserError,
    memory_errors,
    show,
    unknown,
)
from tfseq.core.logs import console_log
from tfseq.core.options import Positive, check_options, check_value
from tfseq.formats.objects import rows_of
from tfseq.jobs import export
from tfseq.jobs import train as training
from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.objects import Objects
from tfseq.jobs.stored import configured_experiment, stored_experiment
from tfseq.tasks.flags import LanguageModelFlags, TaggerFlags, WholeTextFlags
from tfseq.training.callbacks import Callback

StrPath = str | os.PathLike[str]


def load_config(
    path: StrPath | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Takes a config file, a shipped config's name, or a dict of settings.

    `overrides` have the keys of `--set`: {"network.hidden.n_out": 256}.
    """
    with _frame(), Mistakes() as mistakes:
        if not isinstance(path, str | os.PathLike | Mapping):
            raise ConfigError("path", f"expected a path, a name or a dict, got {show(path)}")
        if not isinstance(path, Mapping):
            name, shipped = os.path.expanduser(path), loader.shipped_configs()
            if not os.path.isfile(name) and re.fullmatch(r"\w+", name) and name not in shipped:
                raise ConfigError("path", f"is no file, and an {unknown('config', name, shipped)}")
            path = name if os.path.isfile(name) else str(shipped.get(name, name))
        settings = loader.load_config(path, _overrides(overrides), mistakes)
        if mistakes.errors:
            Experiment(settings)  # It would find the others only after these were mended.
        return settings


def train(
    config: Config, data: Mapping[str, Any] | None = None, callbacks: Sequence[Callback] = ()
) -> "Run":
    """Trains or resumes, as `tfseq-train` does, and returns the run at its best checkpoint.

    `data` has Python objects by data key, in place of those keys' files.
    """
    if not isinstance(config, Config):
        raise ConfigError("config", f"expected the result of load_config, got {show(config)}")
    if not isinstance(callbacks, Sequence) or not all(isinstance(x, Callback) for x in callbacks):
        raise ConfigError("callbacks", f"expected a list of Callbacks, got {show(callbacks)}")
    if not config.model:
        raise ConfigError("model", "is not set; name the run directory")
    if config.task != "train":
        raise ConfigError("task", f"is {config.task!r}; call load_run(config).evaluate()")
    with _frame(config.log_verbosity), Objects(config) as objects:
        experiment = Experiment(config if data is None else objects.replacing(data))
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
    with _frame():
        if isinstance(run, Config):
            added = _overrides(overrides)
            earlier = [Override(key, text) for key, text in run.overrides]
            if run.config_file and added and os.path.exists(run.config_file):
                changed = loader.load_config(run.config_file, [*earlier, *added], quiet=True)
            else:
                changed = loader.make_settings(run.values(), added, run.own_classes)
                pairs = (*run.overrides, *changed.overrides)
                changed = dataclasses.replace(changed, overrides=pairs, config_file=run.config_file)
            experiment = configured_experiment(changed)
        else:
            experiment = stored_experiment(os.path.expanduser(run), _overrides(overrides), "run")
        return Run(experiment, None if checkpoint is None else os.fspath(checkpoint))


class Run:
    """A trained model, from `train` or `load_run`. `step` counts the updates behind its weights."""

    def __init__(self, experiment: Experiment, checkpoint: str | None) -> None:
        self._experiment = experiment
        self._checkpoint = checkpoint
        self._task, self._trained = experiment.trained_task(checkpoint)
        self.step: int = self._trained.step

    def evaluate(self, data: Any = "dev", dynamic: bool = False) -> dict[str, Any]:
        """Returns what `tfseq-eval` prints for a data key, a file or Python objects.

        With `dynamic`, a language model learns from the text as it goes, and then forgets it.
        """
        experiment = self._experiment
        with _frame(), Objects(experiment.settings) as objects:
            dynamic = check_value(dynamic, bool, "dynamic")
            job = Evaluation(experiment, self._task, self._trained, dynamic, None, self._checkpoint)
            if isinstance(data, str | os.PathLike):
                return job.of_name(os.path.expanduser(data))
            source = objects.source_like(experiment.sources[job.model_key], data)
            return job.of_source(source, job.model_key, "data", "data")

    def predict(self, texts: Iterable[Any], batch_size: int = 64) -> list[dict[str, Any]]:
        """Returns the outputs of the export's `serving_default` for each input, as Python values.

        `texts` has strings, token lists or records, or is a table with a column of them.
        """
        with _frame():
            size = check_value(batch_size, Positive, "batch_size")
            return list(self._task.predictor.answers(_inputs(texts), size))

    def score(self, texts: Iterable[Any], batch_size: int = 64) -> list[dict[str, Any]]:
        """Returns a language model's `log_prob`, `tokens` and `token_log_probs` for each text."""
        predictor = self._language_model("score")
        with _frame():
            size = check_value(batch_size, Positive, "batch_size")
            return [x for _, x in predictor.scores(predictor.given_texts(_inputs(texts)), size)]

    def spans(self, texts: Iterable[Any], batch_size: int = 64) -> list[dict[str, Any]]:
        """Splits raw texts for a tagger, and returns the `tokens`, `tags` and `spans` of each.

        A span has a `label`, a `text`, and its `start` and `end` in characters.
        """
        if self._task.predictor.flags is not TaggerFlags:
            raise ConfigError("spans", "needs a tagger; call predict")
        with _frame():
            size = check_value(batch_size, Positive, "batch_size")
            return list(self._task.predictor.spans(_inputs(texts), size))

    def vectors(self, texts: Iterable[Any], batch_size: int = 64) -> np.ndarray:
        """Returns float32 [N, F], the output of the layer `sentence` for each text."""
        with _frame():
            if not issubclass(self._task.predictor.flags, WholeTextFlags):
                raise ConfigError("vectors", "needs a classifier, or a model of numbers")
            size = check_value(batch_size, Positive, "batch_size")
            return self._task.predictor.vectors(_inputs(texts), size)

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
        predictor = self._language_model("sample")
        given = dict(length=length, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed)
        options = check_options(LanguageModelFlags, {"prompt": prompt, **given}, "")
        return predictor.sample(LanguageModelFlags(**options)).decode(errors="replace")

    def export(self, output: StrPath) -> Path:
        """Writes and verifies a SavedModel in `output`/<next integer>, and returns that path."""
        with _frame():
            task = self._experiment.task_with(
                self._trained, self._task.vocabularies, for_export=True
            )
            return export.export(task.predictor, Path(output).expanduser())

    def _language_model(self, method: str) -> Any:
        if self._task.predictor.flags is not LanguageModelFlags:
            raise ConfigError(method, "needs a language model; call predict")
        return self._task.predictor


def _inputs(texts: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(texts, str | bytes):
        raise DataError("texts", "is a single input; put it in a list")
    return ((f"texts[{n}]", x) for n, x in enumerate(rows_of(texts, (), "texts")))


def _overrides(given: Mapping[str, Any] | None) -> list[Override]:
    if not isinstance(given or {}, Mapping):
        raise ConfigError("overrides", f"expected a dict of settings, got {show(given)}")
    return [Override(key, repr(loader.plain(value, key))) for key, value in (given or {}).items()]


# Each stands as words of its own, so that a path such as runs/tfseq-eval is left alone.
_IN_PYTHON = {
    r"add --config FILE": "call load_config(FILE) before load_run",
    r"--set (\w+)=(\w+)": r"the override {'\1': \2}",
    r"--set ([\w.]+)": r"overrides['\1']",
    r"--config": "path",
    r"--(checkpoint|output|data|dynamic|vectors)": r"\1",
    r"run tfseq-train": "call train",
    r"(use|only) tfseq-eval": r"\1 evaluate",
}


@contextlib.contextmanager
def _frame(verbosity: int = 1) -> Iterator[None]:
    """Sets up the log, and makes errors name arguments in place of flags and commands."""
    try:
        with console_log(verbosity, always=False), memory_errors():
            yield
    except UserError as error:
        for each in (error, *error.others):
            for flag, argument in _IN_PYTHON.items():
                as_words = rf"(?<![^\s(`]){flag}(?![\w/-])"
                each.place = re.sub(as_words, argument, str(each.place))
                each.problem = re.sub(as_words, argument, str(each.problem))
        raise
