"""Opens a run directory without its config file, and so without running any code."""

from collections.abc import Sequence

from tfseq.config.loader import make_settings
from tfseq.config.overrides import Override
from tfseq.errors import ConfigError
from tfseq.jobs.experiment import Experiment
from tfseq.runs.directory import RunDirectory

# The run may have been trained on a machine with other devices, or with a compiler.
_THIS_MACHINE = {"replicas": None, "device": None, "kernel": "auto", "cache_dir": None}


def stored_experiment(model: str, overrides: Sequence[Override], place: str) -> Experiment:
    """`place` is the flag or argument that `model` came from."""
    run = RunDirectory(model)
    if not run.exists():
        raise ConfigError(place, f"{model} is not a run directory; check the path")
    settings = make_settings({**run.read_settings(), **_THIS_MACHINE, "model": model}, overrides)
    try:
        return Experiment(settings)
    except ConfigError as error:
        if not error.problem.startswith(("unknown layer class", "unknown cell")):
            raise
        fix = "if the run's config file defines it, add --config FILE"
        raise ConfigError(error.place, f"{error.problem.split(';')[0]}; {fix}") from None
