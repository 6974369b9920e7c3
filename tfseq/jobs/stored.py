"""Opens a run with the settings that it was trained with."""

from collections.abc import Sequence

from tfseq.config.loader import make_settings
from tfseq.config.script import Override
from tfseq.errors import ConfigError, UnknownClass
from tfseq.jobs.experiment import Experiment, needs_config
from tfseq.runs.directory import RunDirectory

# The run may have been trained on a machine with other devices, or with a compiler.
_THIS_MACHINE = {"replicas": None, "device": None, "kernel": "auto", "cache_dir": None}


def stored_experiment(model: str, overrides: Sequence[Override], place: str) -> Experiment:
    """`place` is the flag or argument that `model` came from."""
    run = RunDirectory(model)
    if not run.exists():
        if any(run.path.glob("saved_model.pb")) or any(run.path.glob("*/saved_model.pb")):
            raise ConfigError(place, f"{model} is an export; name the run directory instead")
        raise ConfigError(place, f"{model} is not a run directory; check the path")
    if not run.has_settings() and not run.checkpoint_steps():
        raise ConfigError(place, f"{model} holds no model, since its training failed; train it")
    values, stored = {**run.read_settings(), **_THIS_MACHINE, "model": model}, run.read_task()
    # A built-in class must not take the place of the user's own with that name.
    classes = dict.fromkeys(stored.get("own_classes", ()))
    try:
        return Experiment(make_settings(values, overrides, classes), stored=stored)
    except UnknownClass as error:
        raise needs_config(error) from None


def trained_overrides(model: str) -> list[Override]:
    """Returns those with which the run's config file gave the run's settings."""
    run = RunDirectory(model)
    pairs = run.read_task().get("overrides", ()) if run.exists() else ()
    return [Override(key, text) for key, text in pairs if key not in (*_THIS_MACHINE, "task")]
