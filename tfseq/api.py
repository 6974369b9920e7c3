"""The Python API. docs/python.md shows it in use."""

import dataclasses
import functools
import gc
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfseq.answers.model import AnsweringModel, StrPath, api_call, checked_batch_size, object_inputs
from tfseq.config import loader
from tfseq.config.overrides import Override
from tfseq.config.settings import Settings as Config
from tfseq.core.errors import (
    ConfigError,
    DataError,
    Interrupted,
    Mistakes,
    show,
    unknown,
)
from tfseq.core.options import check_value
from tfseq.core.structs import Field
from tfseq.jobs import keras_models, trained_task
from tfseq.jobs import train as training
from tfseq.jobs.evaluate import Evaluation
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.export import export_run
from tfseq.jobs.export_options import ExportFormat, ExportOptions
from tfseq.jobs.objects import Objects
from tfseq.jobs.stored import configured_experiment, stored_experiment
from tfseq.network.selection import select
from tfseq.serving.activations import Activations
from tfseq.serving.answerer import Answerer
from tfseq.serving.padding import padded
from tfseq.training.callbacks import Callback


def load_config(
    path: StrPath | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> Config:
    """Takes a config file, a shipped config's name, or a dict of settings.

    `overrides` have the keys of `--set`: {"network.hidden.n_out": 256}.
    """
    with api_call(), Mistakes() as mistakes:
        if not isinstance(path, str | os.PathLike | Mapping):
            raise ConfigError("path", f"expected a path, a name or a dict, got {show(path)}")
        if not isinstance(path, Mapping):
            path = _config_file(os.path.expanduser(path))
        settings = loader.load_config(path, _overrides(overrides), mistakes)
        if mistakes.errors:
            Experiment(settings)  # It adds the other mistakes, so that one message has all.
        return settings


def _config_file(name: str) -> str:
    """Returns the path of the shipped config with this name, unless the name is that of a file."""
    shipped = loader.shipped_configs()
    if os.path.isfile(name):
        return name
    if name in shipped:
        return str(shipped[name])
    if re.fullmatch(r"\w+", name):
        raise ConfigError("path", f"is no file, and an {unknown('config', name, shipped)}")
    return name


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
    with api_call(config.log_verbosity), Objects(config) as objects:
        experiment = Experiment(config if data is None else _with_data(config, objects, data))
        try:
            training.train(experiment, callbacks)
        except Interrupted as error:
            raise KeyboardInterrupt(str(error)) from None
        # Training's network and optimizer hold cycles. They go before the Run builds its network.
        gc.collect()
        return Run(experiment, None)


def _with_data(config: Config, objects: Objects, data: Mapping[str, Any]) -> Config:
    """A config file may have chosen num_steps=0 only because it was given no file to learn."""
    settings = objects.replacing(data)
    is_chosen_by_file = config.config_file and "num_steps" not in dict(config.overrides)
    if config.num_steps == 0 and is_chosen_by_file and data.get("train") is not None:
        problem = "is 0 in this config, so data['train'] would not be learned"
        fix = "override it with a number, with None to train by epochs, or with 0 if that is meant"
        raise ConfigError("num_steps", f"{problem}; {fix}")
    return settings


def load_run(
    run: StrPath | Config,
    checkpoint: StrPath | Sequence[StrPath] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "Run":
    """Opens a run directory, or a config's run, at "best" (the default), "last" or a path.

    "best:N", "last:N" and a list of paths give the mean of those checkpoints' weights.
    """
    checkpoints = _checkpoint_names(checkpoint)
    with api_call():
        if isinstance(run, Config):
            experiment = configured_experiment(_overridden(run, _overrides(overrides)))
        else:
            experiment = stored_experiment(os.path.expanduser(run), _overrides(overrides), "run")
        return Run(experiment, checkpoints)


def _checkpoint_names(checkpoint: Any) -> list[str] | None:
    """Turns the argument of `load_run` into the values that `--checkpoint` would have."""
    if checkpoint is None:
        return None
    names = checkpoint if isinstance(checkpoint, list | tuple) else [checkpoint]
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        expected = "'best', 'last', 'best:N', 'last:N', a path or a list of paths"
        raise ConfigError("checkpoint", f"expected {expected}, got {show(checkpoint)}")
    return [os.fspath(name) for name in names]


def _overridden(config: Config, overrides: list[Override]) -> Config:
    """Runs the config's file again with further overrides, or else applies them to its values."""
    if overrides and config.config_file and os.path.exists(config.config_file):
        earlier = [Override(key, text) for key, text in config.overrides]
        return loader.load_config(config.config_file, [*earlier, *overrides], quiet=True)
    changed = loader.make_settings(config.values(), overrides, config.own_classes)
    all_overrides = (*config.overrides, *changed.overrides)
    return dataclasses.replace(changed, overrides=all_overrides, config_file=config.config_file)


def keras_model(
    network: Mapping[str, Any],
    fields: Mapping[str, Field],
    *,
    layer: str | None = None,
    state: bool = False,
    seed: int | None = None,
) -> keras.Model:
    """Builds a network dict as `Run.keras_model` does, with fresh weights.

    Args:
        fields: Describes each data key, the target too. Ids need their `classes`.
        seed: Fixes the weights. By default it is random, as in Keras' own layers.
    """
    with api_call():
        return keras_models.model_of_entries(network, fields, layer, state, seed)


class Run(AnsweringModel):
    """A trained model, from `train` or `load_run`. `step` counts the updates behind its weights."""

    def __init__(self, experiment: Experiment, checkpoints: list[str] | None) -> None:
        self._experiment = experiment
        self._checkpoints = checkpoints
        self._task, self._trained = trained_task.open_task(experiment, checkpoints)
        self.step: int = self._trained.step

    @property
    def _answerer(self) -> Answerer:
        return self._task.predictor

    def evaluate(self, data: Any = "dev", dynamic: bool = False) -> dict[str, Any]:
        """Returns what `tfseq-eval` prints for a data key, a file or Python objects.

        With `dynamic`, a language model learns from the text as it goes, and then forgets it.
        """
        experiment = self._experiment
        with api_call(), Objects(experiment.settings) as objects:
            evaluation = Evaluation(
                experiment,
                self._task,
                self._trained,
                dynamic=check_value(dynamic, bool, "dynamic"),
                checkpoints=self._checkpoints,
            )
            if isinstance(data, str | os.PathLike):
                return evaluation.of_name(os.path.expanduser(data))
            source = objects.source_like(experiment.data.sources[evaluation.model_key], data)
            return evaluation.of_objects(source)

    def export(
        self,
        output: StrPath,
        *,
        format: ExportFormat = "saved_model",
        int8: bool = False,
        data: StrPath | None = None,
        max_loss: float | None = None,
        encoder_only: bool = False,
    ) -> Path:
        """Writes and verifies an export in `output`/<next integer>, and returns that path.

        The keywords are the flags of `tfseq-export`.
        """
        with api_call(verbosity=2 if int8 else 1):  # The log then shows what int8 costs.
            chosen = {"format": format, "int8": int8, "data": data, "max_loss": max_loss}
            options = ExportOptions.checked(chosen | {"encoder_only": encoder_only})
            preprocessor = self._task.preprocessor
            task = trained_task.task_with_weights(
                self._experiment, self._trained, preprocessor, for_export=True
            )
            evaluation = Evaluation(self._experiment, task, self._trained)
            return export_run(evaluation, Path(output).expanduser(), options)

    def keras_model(self, *, layer: str | None = None, state: bool = False) -> keras.Model:
        """Returns the network with a copy of its weights, as a model of the data keys' tensors.

        It gives the probabilities, or the numbers, of which `predict` makes its answers.

        Args:
            layer: Gives this layer's output instead.
            state: The model also returns the layers' state, and takes it as the input "state".
        """
        with api_call():
            return keras_models.model_of_task(self._task, self._experiment.settings, layer, state)

    def keras_inputs(self, inputs: Iterable[Any]) -> dict[str, np.ndarray]:
        """Encodes what `predict` takes as padded arrays with their lengths, for `keras_model`."""
        network = self._task.network
        with api_call():
            read_keys = select(network, network.layers).fields
            rows = self._task.predictor.encode_objects(
                object_inputs(self._answerer, inputs), read_keys
            )
            if not rows:
                raise DataError("inputs", "is empty; give at least one")
            return padded(rows, [key for key in network.data if key in rows[0]], network.data)

    def activations(
        self, inputs: Iterable[Any], layers: str | Iterable[str], batch_size: int = 64
    ) -> list[dict[str, np.ndarray]]:
        """Returns for each input a dict with an array for each of `layers`, without padding.

        A name is "LAYER", "SUBNETWORK/LAYER", or either with "/GATE". An array is
        [steps, features], or [features] without a time axis.
        """
        names = [layers] if isinstance(layers, str) else layers
        if isinstance(names, Iterable):
            names = list(names)
        with api_call():
            names = check_value(names, list[str], "layers")
            if not names:
                raise ConfigError("layers", "is empty; name at least one")
            return self._activations(
                object_inputs(self._answerer, inputs), names, checked_batch_size(batch_size)
            )

    @functools.cached_property
    def _activations(self) -> Activations:
        return Activations(self._task.predictor)


def _overrides(overrides: Mapping[str, Any] | None) -> list[Override]:
    if not overrides:
        return []
    if not isinstance(overrides, Mapping):
        raise ConfigError("overrides", f"expected a dict of settings, got {show(overrides)}")
    return [Override(key, repr(loader.plain(value, key))) for key, value in overrides.items()]
