"""What the commands share: parsing flags, naming a config or run, the log, and exit statuses."""

import errno
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tfseq import __version__
from tfseq.config.loader import load_config, shipped_configs
from tfseq.config.overrides import Override
from tfseq.core.errors import (
    ConfigError,
    Interrupted,
    Mistakes,
    RunError,
    UserError,
    WorkerLost,
    memory_errors,
    show,
    unknown,
)
from tfseq.core.logs import console_log, set_verbosity
from tfseq.core.process import prepare_command

if TYPE_CHECKING:
    from tfseq.jobs.experiment import Experiment


class Command:
    """The flags of the command `name`, and the frame that runs it. `about` heads --help."""

    usage = "[flags]"

    def __init__(self, name: str, about: str | None) -> None:
        self._name, self._about = name, about
        self.flags = flags.FlagValues()

    def add(self, define: Callable[..., object], name: str, default: object, about: str) -> None:
        """Adds a flag, with one of absl's DEFINE functions."""
        define(name, default, about, flag_values=self.flags)

    def run(self, action: Callable[[flags.FlagValues], None], argv: Sequence[str] | None) -> int:
        """Parses `argv` (default: the process's), calls `action`, and returns the exit status."""
        arguments = list(sys.argv[1:] if argv is None else argv)
        if {"--help", "-help", "-h"} & set(arguments):
            print(self._help())
            return 0
        if "--version" in arguments:
            print(f"tfseq {__version__}")
            return 0
        try:
            with console_log(), memory_errors():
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
            return self._fail(f"error: {error.message('command')}", 2)
        except WorkerLost as error:
            os._exit(self._fail(f"error: {error}", 1))  # TensorFlow would wait for it at exit.
        except RunError as error:
            return self._fail(f"error: {error}", 1)
        except OSError as error:
            return self._fail(f"error: {_system_error(error)}", 1)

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
            fix = "put --input there" if "input" in self.flags else "see --help"
            raise ConfigError("flags", f"{show(rest[0])} has no flag before it; {fix}")

    def _help(self) -> str:
        lines = [f"usage: {self._name} {self.usage}", "", str(self._about), ""]
        for name in self.flags:
            flag = self.flags[name]
            default = f" Default: {flag.default}." if flag.default else ""
            first = f"  --{name:<13} "
            about = flag.help.partition(";\n")[0]  # absl adds that a flag can be repeated.
            lines.append(flags.text_wrap(about + default, 90, " " * len(first), first))
        return "\n".join([*lines, "  --version       Print the version."])

    def _fail(self, message: str, status: int) -> int:
        print(f"{self._name}: {message}", file=sys.stderr, flush=True)
        return status


def _system_error(error: OSError) -> str:
    text = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{text}; what was saved before is whole, so make room and run the command again"
    return text


class ExperimentCommand(Command):
    """With `trained`, it works on a trained model, and so has --model and --checkpoint."""

    usage = "--config FILE [flags]"

    def __init__(self, name: str, about: str | None, trained: bool = True) -> None:
        super().__init__(name, about)
        self._trained = trained
        self.add(flags.DEFINE_string, "config", None, "The Python config file.")
        if trained:
            about = "A run directory, in place of --config. Give both if the config defines layers."
            self.add(flags.DEFINE_string, "model", None, about)
            self.add(flags.DEFINE_string, "checkpoint", None, "best (default), last, or a path.")
        about = "key=value; overrides a setting, and can be repeated. The value is a Python literal"
        about += " or else a string, and dots reach into dicts. `++key value` means the same."
        self.add(flags.DEFINE_multi_string, "set", None, about)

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
            if os.path.exists(copy := f"configs/{name}.py"):
                fix = f"did you mean {copy}?"
            raise ConfigError("--config", f"{given.config} does not exist; {fix}")
        prepare_command()
        from tfseq.jobs.experiment import Experiment
        from tfseq.jobs.stored import configured_experiment, stored_experiment, trained_overrides

        if model:
            overrides.append(Override("model", repr(model)))
        if not given.config:
            return stored_experiment(os.path.expanduser(str(model)), overrides, "--model")
        inherited = trained_overrides(os.path.expanduser(model)) if model else []
        with Mistakes() as mistakes:
            settings = load_config(given.config, overrides, mistakes, inherited)
            set_verbosity(settings.log_verbosity)
            if mistakes.errors:
                return Experiment(settings)  # It adds the other mistakes.
            if self._trained or settings.task == "eval":
                return configured_experiment(settings)
            return Experiment(settings, join)
