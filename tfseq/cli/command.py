"""What the commands share: flags, loading the experiment, and exit statuses."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from absl import flags

from tfseq.cli.process import console_log, prepare_libraries, set_verbosity
from tfseq.config.loader import load_config, make_settings
from tfseq.config.overrides import Override
from tfseq.errors import ConfigError, Interrupted, RunError, UserError, show, unknown

if TYPE_CHECKING:
    from tfseq.experiment import Experiment


class Command:
    """A command's flags, and the frame that runs it.

    Args:
        name: As typed.
        about: The text of --help.
        trained: Whether it works on a trained model, and so has --model and --checkpoint.
    """

    def __init__(self, name: str, about: str | None, trained: bool = True) -> None:
        self._name, self._about, self._trained = name, about, trained
        self.flags = flags.FlagValues()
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

    def add(self, define: Callable[..., object], name: str, default: object, about: str) -> None:
        """Adds a flag, with one of absl's DEFINE functions."""
        define(name, default, about, flag_values=self.flags)

    def run(self, action: Callable[[flags.FlagValues], None], argv: Sequence[str] | None) -> int:
        """Parses `argv` (default: the process's), calls `action`, and returns the exit status."""
        arguments = list(sys.argv[1:] if argv is None else argv)
        if {"--help", "-help", "-h"} & set(arguments):
            print(self._help())
            return 0
        try:
            with console_log():
                self._parse(arguments)
                action(self.flags)
                sys.stdout.flush()
            return 0
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except KeyboardInterrupt:
            return self._fail("interrupted", 130)
        except Interrupted as error:
            return self._fail(str(error), error.exit_status)
        except UserError as error:
            return self._fail(f"error: {error}", 2)
        except (RunError, OSError) as error:
            return self._fail(f"error: {error}", 1)

    def experiment(self) -> "Experiment":
        """Loads and checks the settings that the flags name."""
        given = self.flags
        overrides = [Override.parse(assignment) for assignment in given.set or ()]
        model = given.model if self._trained else None
        if not given.config and not model:
            fix = " or --model RUN_DIR" if self._trained else ""
            raise ConfigError("--config", f"is missing; give --config FILE{fix}")
        if given.config and not os.path.exists(given.config):
            raise ConfigError("--config", f"{given.config} does not exist; check the path")
        prepare_libraries()
        from tfseq.experiment import Experiment
        from tfseq.runs.directory import RunDirectory

        if model:
            overrides.append(Override("model", repr(model)))
        if given.config:
            settings = load_config(given.config, overrides)
            set_verbosity(settings.log_verbosity)
            return Experiment(settings)
        run = RunDirectory(model or "")
        if not run.exists():
            raise ConfigError("--model", f"{model} is not a run directory; check the path")
        # The run may have been trained on a machine with other devices, or with a compiler.
        stored = {
            **run.read_settings(),
            "replicas": None,
            "device": None,
            "kernel": "auto",
            "cache_dir": None,
        }
        settings = make_settings(stored, overrides)
        try:
            return Experiment(settings)
        except ConfigError as error:
            if not error.problem.startswith(("unknown layer class", "unknown cell")):
                raise
            fix = "if the run's config file defines it, add --config FILE"
            raise ConfigError(error.place, f"{error.problem.split(';')[0]}; {fix}") from None

    def _parse(self, arguments: list[str]) -> None:
        translated = [self._name]
        while arguments:
            argument = arguments.pop(0)
            if argument.startswith("++") and translated[-1] != "--prompt":
                if not arguments:
                    raise ConfigError(argument, "needs a value")
                value = arguments.pop(0)
                argument = f"--set={argument[2:]}={value[1:] if value[:2] == '+-' else value}"
            translated.append(argument)
        try:
            rest = self.flags(translated)[1:]
        except flags.UnrecognizedFlagError as error:
            problem = unknown("flag", f"--{error.flagname}", (f"--{name}" for name in self.flags))
            raise ConfigError("flags", problem) from None
        except flags.Error as error:
            raise ConfigError("flags", str(error)) from None
        if rest:
            raise ConfigError("flags", f"{show(rest[0])} has no flag before it; see --help")

    def _help(self) -> str:
        lines = [f"usage: {self._name} --config FILE [flags]", "", str(self._about), ""]
        for name in self.flags:
            flag = self.flags[name]
            default = f" Default: {flag.default}." if flag.default else ""
            first = f"  --{name:<13}"
            lines.append(flags.text_wrap(flag.help + default, 90, " " * len(first), first))
        return "\n".join(lines)

    def _fail(self, message: str, status: int) -> int:
        print(f"{self._name}: {message}", file=sys.stderr)
        return status
