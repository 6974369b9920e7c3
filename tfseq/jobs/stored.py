"""Opens a run for evaluation, prediction or export, with the settings that it was trained with.

`stored_experiment` opens it from its directory, and `configured_experiment` through its config
file. In both, the user's overrides may change only what acts outside training.
"""

import copy
import dataclasses
import glob
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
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
from tfseq.runs.directory import RunDirectory
from tfseq.sources.data_dicts import source_class

Values = dict[str, Any]

# The key paths of the layers' options that trained weights do not depend on.
TRAINING_ONLY_OPTIONS = (
    r"^network\.[^.]+\.(.*\.)?"
    r"(\w*dropout\w*|\w+_init|\w+_penalty|L2|trainable|updater_opts(\..*)?|vectors)$"
)

# These replace the run's own settings, since it may have been trained on a machine with other
# devices, or with a compiler.
_THIS_MACHINE = {"replicas": None, "device": None, "kernel": "auto", "cache_dir": None}

# The weights do not depend on these, so they come from the config and not from the run.
_FROM_CONFIG = (*JOB_SETTINGS, "dynamic_evaluation")


def stored_experiment(model: str, overrides: Sequence[Override], place: Place) -> Experiment:
    """Opens a run directory alone. `place` is the flag or argument that `model` came from."""
    run = RunDirectory(model)
    if not run.exists():
        if _is_export(run.path):
            raise ConfigError(place, f"{model} is an export; name the run directory instead")
        raise ConfigError(place, f"{model} is not a run directory; check the path")
    if not run.has_settings() and not run.checkpoint_steps():
        raise ConfigError(place, f"{model} holds no model, since its training failed; train it")
    values = {**run.read_settings(), **_THIS_MACHINE, "model": model}
    # The user's own classes are listed without their code. Then no built-in class of the same name
    # can take the place of one.
    classes = dict.fromkeys(run.read_description().get("own_classes", ()))
    try:
        experiment = Experiment(make_settings(values, overrides, classes), without_config=True)
    except ConfigError as error:
        for mistake in (error, *error.others):
            if isinstance(mistake, UnknownClass):
                mistake.blame_missing_config()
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
    stored = make_settings(run.read_settings())
    # An override may change many settings, by way of the config's code. Running the config with and
    # without the present overrides shows which, even if the file was edited after training.
    as_trained, as_asked = _run_config_again(settings, trained_overrides(str(run.path)))

    values = stored.values()
    for name in _FROM_CONFIG:
        values[name] = getattr(as_asked, name)
    values["model"] = settings.model
    if settings.task == "eval":  # Then `load` names the weights to score.
        values["load"] = settings.load
    values = copy.deepcopy(values)
    with own_classes(as_asked.own_classes):
        _copy_data_sets(values, as_trained, stored)
    asked_values = as_asked.values()
    for key_path in _overridden_key_paths(settings, as_trained, as_asked):
        name = key_path[0]
        if name in INFERENCE_SETTINGS and name not in _FROM_CONFIG:
            _copy_value(values, asked_values, key_path)

    merged = make_settings(values, classes=as_asked.own_classes)
    experiment = Experiment(dataclasses.replace(merged, overrides=settings.overrides))
    _refuse_training_overrides(as_asked, run, experiment)
    has_overrides = any(key != "model" for key, _ in settings.overrides)  # `--model` sets that one.
    log.info("settings: those of %s%s", run.path, ", with the overrides" if has_overrides else "")
    return experiment


def trained_overrides(model: str) -> list[Override]:
    """Returns the overrides with which the run in the directory `model` was trained."""
    run = RunDirectory(model)
    if not run.exists():
        return []
    overrides = []
    for key, text in run.read_description().get("overrides", ()):
        if key in JOB_SETTINGS:
            continue
        trained = Override(key, text)
        if key in DATA_SETTINGS and trained.value is None:
            continue  # A data set that training did without can still be evaluated.
        overrides.append(trained)
    return overrides


def _is_export(folder: Path) -> bool:
    """Says whether this is a SavedModel, or a folder of its numbered versions."""
    return any(folder.glob("saved_model.pb")) or any(folder.glob("*/saved_model.pb"))


def _run_config_again(settings: Settings, trained: Sequence[Override]) -> tuple[Settings, Settings]:
    """Returns the config's settings under the `trained` overrides, and with the present ones too.

    Without a config file to run, both are the `settings` themselves.
    """
    path = settings.config_file
    if path is None or not os.path.exists(path):
        return settings, settings
    asked = [Override(key, text) for key, text in settings.overrides]
    of_the_job = [each for each in asked if each.key in JOB_SETTINGS]
    as_trained = load_config(path, inherited=[*trained, *of_the_job], quiet=True)
    if all(each in trained or each in of_the_job for each in asked):
        return as_trained, as_trained
    as_asked = load_config(path, inherited=[*trained, *asked], quiet=True)
    return as_trained, as_asked


def _overridden_key_paths(
    settings: Settings, as_trained: Settings, as_asked: Settings
) -> list[Sequence[str]]:
    """Returns the places that the present overrides change or name, such as ("dev", "path")."""
    key_paths: list[Sequence[str]] = []
    for change in changes(as_trained.values(), as_asked.values()):
        key_paths.append(change.path)
    for key, _ in settings.overrides:
        key_paths.append(key.split("."))
    return key_paths


def _copy_value(target: Values, source: Mapping[str, Any], key_path: Sequence[str]) -> None:
    """Copies one value between nested dicts. If `source` lacks it, `target` loses it too."""
    key, *rest = key_path
    if rest and isinstance(target.get(key), dict) and isinstance(source.get(key), dict):
        _copy_value(target[key], source[key], rest)
    elif key in source:
        target[key] = copy.deepcopy(source[key])
    else:
        target.pop(key, None)


def _copy_data_sets(values: Values, config: Settings, stored: Settings) -> None:
    """Copies into the run's `values` what its config has to say about data.

    A data set comes from the config if the run never read it, or if it has files of its own to
    evaluate. The others stay as the run had them, but for the paths of files that have moved.
    """
    config_values = config.values()
    stored_sets = stored.datasets()
    training_paths = _paths(config.train)
    for key, options in config.datasets().items():
        key_path = [key]
        if key in (config.eval_datasets or ()):
            key_path = ["eval_datasets", key]
        paths = _paths(options)
        was_read = key == "train" or key in stored.held_out()
        is_held_out_share = options.keys() == {"class"}  # Such a dev has no options of its own.
        is_new = not was_read and not is_held_out_share
        has_separate_files = key != "train" and bool(paths) and paths != training_paths
        if is_new or (has_separate_files and all(_all_exist(each) for each in paths.values())):
            _copy_value(values, config_values, key_path)
            continue
        for option, stored_paths in _paths(stored_sets.get(key, {})).items():
            has_moved = option in paths and not _all_exist(stored_paths)
            if has_moved and _all_exist(paths[option]):
                _copy_value(values, config_values, [*key_path, *option.split(".")])


def _paths(options: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns the paths in a data dict, by option."""
    try:
        return source_class(options, "").paths_in(options)
    except ConfigError:  # The experiment reports it.
        return {}


def _all_exist(patterns: list[str]) -> bool:
    """Says whether each of these paths or glob patterns names at least one file."""
    for pattern in patterns:
        pattern = os.path.expanduser(pattern)
        if not os.path.exists(pattern) and not glob.glob(pattern, recursive=True):
            return False
    return True


def _refuse_training_overrides(asked: Settings, run: RunDirectory, experiment: Experiment) -> None:
    """Refuses an override that only training would read, unless training had the same value."""
    trained = trained_overrides(str(run.path))
    stored = make_settings(run.read_settings())
    differences = list(changes(stored.values(), asked.values()))
    for key, text in experiment.settings.overrides:
        if Override(key, text) in trained or not _acts_only_in_training(key, experiment):
            continue
        for change in differences:
            if _is_within(change.key, key) or _is_within(key, change.key):
                problem = f"acts only in training, which had {show(change.old)}"
                raise ConfigError(override(key), f"{problem}; remove it, or train a new `model`")


def _is_within(key: str, outer_key: str) -> bool:
    """Compares dotted keys: "train.path" is within "train", and within itself."""
    return key == outer_key or key.startswith(f"{outer_key}.")


def _acts_only_in_training(key: str, experiment: Experiment) -> bool:
    """Says whether only training reads the setting or option with this dotted `key`."""
    name, *options = key.split(".")
    source = experiment.data.train
    if name == "train" and options:
        # The options in these roles shape the vocabulary or the updates.
        roles = source.option_roles
        return options[0] in (*roles.training, *roles.shaping, *roles.update)
    if name == "network":
        return re.search(TRAINING_ONLY_OPTIONS, key) is not None
    if name == "max_seq_length":
        return not source.limits_dev  # RETURNN's data classes apply it to dev too.
    if name == "load":
        return experiment.settings.task != "eval"  # There it names the weights to score.
    return name in NAMES and name not in INFERENCE_SETTINGS
