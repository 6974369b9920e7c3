"""What the commands share: parsing flags, naming a config or run, the log, and exit statuses."""

import errno
import itertools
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
from tfseq.core.wrapping import wrap

if TYPE_CHECKING:
    from tfseq.jobs.experiment import Experiment

# Exit statuses. A shell reports a process that a signal has ended as 128 + the signal's number.
_SUCCESS = 0
_RUN_FAILED = 1
_USER_MISTAKE = 2
_INTERRUPTED = 130  # SIGINT
_BROKEN_PIPE = 141  # SIGPIPE

_HELP_WIDTH = 90
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # A full disk, a quota, a limit on file size.


class Command:
    """Holds a command's flags, runs its action, and turns errors into one line and an exit status.

    Args:
        name: What the user types, such as "tfseq-train".
        about: The text at the top of --help.
    """

    usage = "[flags]"

    def __init__(self, name: str, about: str | None) -> None:
        self._name = name
        self._about = about
        self.flags = flags.FlagValues()

    def add(self, define: Callable[..., object], name: str, default: object, about: str) -> None:
        """Adds a flag, with one of absl's DEFINE functions."""
        define(name, default, about, flag_values=self.flags)

    def run(self, action: Callable[[flags.FlagValues], None], argv: Sequence[str] | None) -> int:
        """Parses `argv` (default: the process's), calls `action`, and returns the exit status."""
        arguments = list(sys.argv[1:] if argv is None else argv)
        # A prompt is any text, even "-h".
        pairs = itertools.pairwise(["", *arguments])
        words = {word for previous, word in pairs if previous != "--prompt"}
        if {"--help", "-help", "-h"} & words:
            print(self._help())
            return _SUCCESS
        if "--version" in words:
            print(f"tfseq {__version__}")
            return _SUCCESS
        try:
            with console_log(), memory_errors():
                self._parse(arguments)
                action(self.flags)
                sys.stdout.flush()
            return _SUCCESS
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            # Python flushes stdout once more at exit, which would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _BROKEN_PIPE
        except KeyboardInterrupt:
            return self._fail("interrupted", _INTERRUPTED)
        except Interrupted as error:
            return self._fail(str(error), error.exit_status)
        except UserError as error:
            return self._fail(f"error: {error.message('command')}", _USER_MISTAKE)
        except WorkerLost as error:
            status = self._fail(f"error: {error}", _RUN_FAILED)
            os._exit(status)  # At a normal exit, TensorFlow would wait for the lost worker.
        except RunError as error:
            return self._fail(f"error: {error}", _RUN_FAILED)
        except OSError as error:
            return self._fail(f"error: {_describe_os_error(error)}", _RUN_FAILED)

    def _parse(self, arguments: list[str]) -> None:
        """Fills in `flags`."""
        argv = [self._name, *_translate_returnn_overrides(arguments)]
        try:
            _, *positional = self.flags(argv)
        except flags.UnrecognizedFlagError as error:
            known_flags = [f"--{name}" for name in self.flags]
            problem = unknown("flag", f"--{error.flagname}", known_flags)
            raise ConfigError("flags", problem) from None
        except flags.Error as error:
            raise ConfigError("flags", str(error)) from None
        if positional:
            fix = "put --input there" if "input" in self.flags else "see --help"
            raise ConfigError("flags", f"{show(positional[0])} has no flag before it; {fix}")

    def _help(self) -> str:
        lines = [f"usage: {self._name} {self.usage}", "", str(self._about), ""]
        for name in self.flags:
            flag = self.flags[name]
            about = flag.help.partition(";\n")[0]  # absl appends that a flag can be repeated.
            if flag.default:
                about += f" Default: {flag.default}."
            label = f"  --{name:<13} "
            indent = " " * len(label)
            lines.append(flags.text_wrap(about, _HELP_WIDTH, indent, firstline_indent=label))
        lines.append("  --version       Print the version.")
        return "\n".join(lines)

    def _fail(self, message: str, status: int) -> int:
        text = f"{self._name}: {message}"
        if sys.stderr.isatty():  # A script that reads the message gets each mistake on one line.
            text = "\n".join(wrap(line) for line in text.split("\n"))
        print(text, file=sys.stderr, flush=True)
        return status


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


def _describe_os_error(error: OSError) -> str:
    text = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in _NO_ROOM:
        return f"{text}; what was saved before is whole, so make room and run the command again"
    return text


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
