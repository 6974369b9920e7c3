"""The commands that name a config or a run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tfseq.cli.command import Command
from tfseq.config.loader import load_config, shipped_configs
from tfseq.config.overrides import Override
from tfseq.core.errors import (
    ConfigError,
    Mistakes,
)
from tfseq.core.logs import set_verbosity
from tfseq.core.process import prepare_command

if TYPE_CHECKING:
    from tfseq.jobs.experiment import Experiment


class ExperimentCommand(Command):
    """A command that works on an experiment, and so has the flags --config and --set.

    With `trained`, it needs a trained model, and also has --model and --checkpoint.
    """

    usage = "--config FILE [flags]"

    def __init__(self, name: str, about: str | None, trained: bool = True) -> None:
        super().__init__(name, about)
        self._trained = trained
        self.add(flags.DEFINE_string, "config", None, "The Python config file.")
        if trained:
            self.add(
                flags.DEFINE_string,
                "model",
                None,
                "A run directory, in place of --config. Give both if the config defines layers.",
            )
            self.add(
                flags.DEFINE_multi_string,
                "checkpoint",
                None,
                "best (default), last, or a path. best:N and last:N average the weights of N "
                "checkpoints, and so does repeating the flag with paths.",
            )
        self.add(
            flags.DEFINE_multi_string,
            "set",
            None,
            "key=value; overrides a setting, and can be repeated. The value is a Python literal "
            "or else a string, and dots reach into dicts. `++key value` means the same.",
        )

    def _parse(self, arguments: list[str]) -> None:
        super()._parse(_translate_returnn_overrides(arguments))

    def experiment(self, join: bool = False) -> "Experiment":
        """Loads and checks the settings that the flags name.

        With `join`, this process joins the other workers that TF_CONFIG lists.
        """
        overrides = [Override.parse(assignment) for assignment in self.flags.set or ()]
        config = self.flags.config
        model = self.flags.model if self._trained else None
        if config:
            _check_config_exists(config)
        elif not model:
            choices = "--config FILE or --model RUN_DIR" if self._trained else "--config FILE"
            raise ConfigError("--config", f"is missing; give {choices}")

        # TensorFlow takes seconds to load, so it is imported only after these quick checks.
        prepare_command()
        from tfseq.jobs.experiment import Experiment
        from tfseq.jobs.stored import configured_experiment, stored_experiment, trained_overrides

        inherited = []  # The overrides that the run was trained with.
        if model:
            run_directory = os.path.expanduser(model)
            overrides.append(Override("model", repr(model)))  # Quoted, so that "12" stays a name.
            if not config:
                return stored_experiment(run_directory, overrides, "--model")
            inherited = trained_overrides(run_directory)
        with Mistakes() as mistakes:
            settings = load_config(config, overrides, mistakes, inherited)
            set_verbosity(settings.log_verbosity)
            if mistakes.errors:
                # This finds any further mistakes, and leaving the block raises them all together.
                return Experiment(settings)
            if self._trained or settings.task == "eval":
                return configured_experiment(settings)
            return Experiment(settings, join)


def _translate_returnn_overrides(arguments: Sequence[str]) -> list[str]:
    """Rewrites RETURNN's `++key value` as `--set=key=value`."""
    remaining = list(arguments)
    translated: list[str] = []
    while remaining:
        argument = remaining.pop(0)
        is_prompt = translated[-1:] == ["--prompt"]  # A prompt is any text, even "++i".
        if is_prompt or not argument.startswith("++"):
            translated.append(argument)
            continue
        if not remaining:
            raise ConfigError(argument, "needs a value")
        key = argument.removeprefix("++")
        value = remaining.pop(0)
        if value.startswith("+-"):  # This is how RETURNN spells a negative number.
            value = value.removeprefix("+")
        translated.append(f"--set={key}={value}")
    return translated


def _check_config_exists(path: str) -> None:
    if os.path.exists(path):
        return
    name = Path(path).stem
    local_copy = f"configs/{name}.py"
    if os.path.exists(local_copy):
        fix = f"did you mean {local_copy}?"
    elif name in shipped_configs():
        fix = f"get it with `tfseq-configs --copy {name}`"
    else:
        fix = "check the path"
    raise ConfigError("--config", f"{path} does not exist; {fix}")
