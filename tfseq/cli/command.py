"""What the commands share: parsing flags, the log, and exit statuses."""

import errno
import itertools
import os
import sys
from collections.abc import Callable, Sequence

from absl import flags

from tfseq import __version__
from tfseq.core.errors import (
    ConfigError,
    Interrupted,
    RunError,
    UserError,
    WorkerLost,
    memory_errors,
    show,
    unknown,
)
from tfseq.core.logs import console_log
from tfseq.core.wrapping import wrap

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
    num_positional = 0  # The most arguments that it takes without a flag.

    def __init__(self, name: str, about: str | None) -> None:
        self._name = name
        self._about = about
        self.flags = flags.FlagValues()
        self.positional: list[str] = []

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
        """Fills in `flags` and `positional`."""
        try:
            _, *self.positional = self.flags([self._name, *arguments])
        except flags.UnrecognizedFlagError as error:
            known_flags = [f"--{name}" for name in self.flags]
            problem = unknown("flag", f"--{error.flagname}", known_flags)
            raise ConfigError("flags", problem) from None
        except flags.Error as error:
            raise ConfigError("flags", str(error)) from None
        surplus = self.positional[self.num_positional :]
        if surplus:
            fix = "put --input there" if "input" in self.flags else "see --help"
            raise ConfigError("flags", f"{show(surplus[0])} has no flag before it; {fix}")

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


def _describe_os_error(error: OSError) -> str:
    text = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in _NO_ROOM:
        return f"{text}; what was saved before is whole, so make room and run the command again"
    return text
