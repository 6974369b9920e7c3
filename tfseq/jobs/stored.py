"""Opens a run with the settings that it was trained with."""

import copy
import dataclasses
import glob
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfseq.config.changes import changes
from tfseq.config.loader import load_config, make_settings
from tfseq.config.overrides import Override
from tfseq.config.settings import DATA_SETTINGS, INFERENCE_SETTINGS, JOB_SETTINGS, NAMES, Settings
from tfseq.core.errors import ConfigError, Place, UnknownClass, override, show
from tfseq.core.logs import log
from tfseq.core.registry import own_classes
from tfseq.formats.files import absolute
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.trained_task import TRAINING_ONLY_OPTIONS
from tfseq.runs.directory import RunDirectory
from tfseq.sources.data_dicts import source_class

Values = dict[str, Any]

# The run may have been trained on a machine with other devices, or with a compiler.
_THIS_MACHINE = {"replicas": None, "device": None, "kernel": "auto", "cache_dir": None}

# Training does not read these, so they are the config's to say.
_FROM_CONFIG = (*JOB_SETTINGS, "dynamic_evaluation")


def stored_experiment(model: str, overrides: Sequence[Override], place: Place) -> Experiment:
    """Opens a run directory alone. `place` is the flag or argument that `model` came from."""
    run = RunDirectory(model)
    if not run.exists():
        if any(run.path.glob("saved_model.pb")) or any(run.path.glob("*/saved_model.pb")):
            raise ConfigError(place, f"{model} is an export; name the run directory instead")
        raise ConfigError(place, f"{model} is not a run directory; check the path")
    if not run.has_settings() and not run.checkpoint_steps():
        raise ConfigError(place, f"{model} holds no model, since its training failed; train it")
    values = {**run.read_settings(), **_THIS_MACHINE, "model": model}
    # A built-in class must not take the place of the user's own with that name.
    classes = dict.fromkeys(run.read_description().get("own_classes", ()))
    try:
        experiment = Experiment(make_settings(values, overrides, classes), without_config=True)
    except UnknownClass as error:
        error.blame_missing_config()
        raise
    _refuse_training_overrides(experiment.settings, run, experiment)
    return experiment


def configured_experiment(settings: Settings) -> Experiment:
    """Opens the run of a config, for evaluation, prediction or export.

    Once the run has a checkpoint, its own settings hold. The config gives the code of the user's
    classes, further data to evaluate, and the meaning of the overrides.
    """
    run = RunDirectory(absolute(settings.model)) if settings.model else None
    if run is None or not run.has_saved():
        return Experiment(settings)
    as_trained, as_asked = _run_again(settings, trained_overrides(str(run.path)))
    stored = make_settings(run.read_settings())

    values = stored.values() | {name: getattr(as_asked, name) for name in _FROM_CONFIG}
    values = copy.deepcopy(values | {"model": settings.model})
    if settings.task == "eval":  # Then `load` names the weights to score.
        values["load"] = settings.load
    with own_classes(as_asked.own_classes):
        _take_data(values, as_trained, stored)
    wanted = as_asked.values()
    paths = [change.path for change in changes(as_trained.values(), wanted)]
    paths += [tuple(key.split(".")) for key, _ in settings.overrides]
    for path in paths:
        if path[0] in INFERENCE_SETTINGS and path[0] not in _FROM_CONFIG:
            _take(values, wanted, path)

    merged = make_settings(values, classes=as_asked.own_classes)
    experiment = Experiment(dataclasses.replace(merged, overrides=settings.overrides))
    _refuse_training_overrides(as_asked, run, experiment)
    log.info("settings: those of %s, with the overrides", run.path)
    return experiment


def trained_overrides(model: str) -> list[Override]:
    """Returns those with which the run's config file gave the run's settings."""
    run = RunDirectory(model)
    pairs = run.read_description().get("overrides", ()) if run.exists() else ()
    overrides = [Override(key, text) for key, text in pairs if key not in JOB_SETTINGS]
    # A data set that training did without can still be evaluated.
    return [x for x in overrides if x.key not in DATA_SETTINGS or x.value is not None]


def _run_again(settings: Settings, trained: Sequence[Override]) -> tuple[Settings, Settings]:
    """Returns the config under the overrides of training, and under the present ones on top."""
    path = settings.config_file
    if path is None or not os.path.exists(path):
        return settings, settings
    asked = [Override(key, text) for key, text in settings.overrides]
    job = [each for each in asked if each.key in JOB_SETTINGS]
    as_trained = load_config(path, inherited=[*trained, *job], quiet=True)
    if set(asked) <= {*trained, *job}:
        return as_trained, as_trained
    return as_trained, load_config(path, inherited=[*trained, *asked], quiet=True)


def _take(values: Values, wanted: Mapping[str, Any], path: Sequence[str]) -> None:
    """Copies the value at `path` from `wanted`, or removes it if that has none."""
    key, *rest = path
    if rest and isinstance(values.get(key), dict) and isinstance(wanted.get(key), dict):
        _take(values[key], wanted[key], rest)
    elif key in wanted:
        values[key] = copy.deepcopy(wanted[key])
    else:
        values.pop(key, None)


def _take_data(values: Values, config: Settings, stored: Settings) -> None:
    """Takes the config's data sets for evaluation, and its paths where the run's files are gone."""
    trained_sets = stored.datasets()
    training_paths = _paths(config.train)
    for key, options in config.datasets().items():
        place = ("eval_datasets", key) if key in (config.eval_datasets or ()) else (key,)
        paths = _paths(options)
        is_separate = key != "train" and bool(paths) and paths != training_paths
        was_read = key == "train" or key in stored.held_out()
        is_new = not was_read and options.keys() != {"class"}  # That would be a held-out share.
        if is_new or (is_separate and all(map(_exist, paths.values()))):
            _take(values, config.values(), place)
            continue
        for option, stored_paths in _paths(trained_sets.get(key, {})).items():
            if not _exist(stored_paths) and option in paths and _exist(paths[option]):
                _take(values, config.values(), (*place, *option.split(".")))


def _paths(options: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns the paths in a data dict, by option."""
    try:
        return source_class(options, "").paths_in(options)
    except ConfigError:  # The experiment reports it.
        return {}


def _exist(patterns: list[str]) -> bool:
    for pattern in map(os.path.expanduser, patterns):
        if not os.path.exists(pattern) and not glob.glob(pattern, recursive=True):
            return False
    return True


def _refuse_training_overrides(asked: Settings, run: RunDirectory, experiment: Experiment) -> None:
    """Refuses an override that only training would read, unless training had it too."""
    trained = trained_overrides(str(run.path))
    differences = list(changes(make_settings(run.read_settings()).values(), asked.values()))
    for key, text in experiment.settings.overrides:
        if Override(key, text) in trained or not _acts_only_in_training(key, experiment):
            continue
        for change in differences:
            if f"{change.key}.".startswith(f"{key}.") or key.startswith(f"{change.key}."):
                problem = f"acts only in training, which had {show(change.old)}"
                raise ConfigError(override(key), f"{problem}; remove it, or train a new `model`")


def _acts_only_in_training(key: str, experiment: Experiment) -> bool:
    name, *options = key.split(".")
    source = experiment.data.train
    if name == "train" and options:
        fixed = (
            *source.option_roles.training,
            *source.option_roles.shaping,
            *source.option_roles.update,
        )
        return options[0] in fixed
    if name == "network":
        return re.search(TRAINING_ONLY_OPTIONS, key) is not None
    if name == "max_seq_length":
        return not source.limits_dev
    if name == "load":
        return experiment.settings.task != "eval"
    return name in NAMES and name not in INFERENCE_SETTINGS
