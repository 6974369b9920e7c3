"""The flags with which a command names its config or run."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tfseq.cli.command import Command
from tfseq.config.loader import load_config, shipped_configs
from tfseq.config.overrides import Override
from tfseq.errors import ConfigError
from tfseq.logs import set_verbosity
from tfseq.process import prepare_command

if TYPE_CHECKING:
    from tfseq.jobs.experiment import Experiment


class ExperimentCommand(Command):
    """With `trained`, it works on a trained model, and so has --model and --checkpoint."""

    usage = "--config FILE [flags]"

    def __init__(self, name: str, about: str | None, trained: bool = True) -> None:
        super().__init__(name, about)
        self._trained = trained
        self.add(flags.DEFINE_string, "config", None, "The Python config file.")
        if trained:
            self.add(flags.DEFINE_string, "model", None, "A run directory, in place of --config.")
            self.add(flags.DEFINE_string, "checkpoint", None, "best (default), last, or a path.")
        self.add(
            flags.DEFINE_multi_string,
            "set",
            None,
            "key=value; overrides a setting, and can be repeated. The value is a Python literal "
            "or else a string, and dots reach into dicts. `++key value` means the same.",
        )

    def experiment(self, join: bool = False) -> "Experiment":
        """Loads and checks the settings that the flags name. `join` follows TF_CONFIG."""
        given = self.flags
        overrides = [Override.parse(assignment) for assignment in given.set or ()]
        model = given.model if self._trained else None
        if not given.config and not model:
            fix = " or --model RUN_DIR" if self._trained else ""
            raise ConfigError("--config", f"is missing; give --config FILE{fix}")
        if given.config and not os.path.exists(given.config):
            name, fix = Path(given.config).stem, "check the path"
            fix = f"get it with `tfseq-configs --copy {name}`" if name in shipped_configs() else fix
            raise ConfigError("--config", f"{given.config} does not exist; {fix}")
        prepare_command()
        from tfseq.jobs.experiment import Experiment, stored_experiment

        if model:
            overrides.append(Override("model", repr(model)))
        if not given.config:
            return stored_experiment(os.path.expanduser(str(model)), overrides, "--model")
        settings = load_config(given.config, overrides)
        set_verbosity(settings.log_verbosity)
        return Experiment(settings, join and settings.task == "train")
