"""The errors that the commands report in one line, without a traceback.

An error is a record of a place, a problem and, where one decides the matter, a setting. Code that
catches an error reads and completes those fields. Only `UserError.message` makes text of them.
"""

import contextlib
import dataclasses
import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

Interface = Literal["command", "python"]

_MAX_CHOICES = 25  # Of more valid names, a message lists those that are most like the wrong one.


@dataclasses.dataclass(frozen=True)
class Line:
    """A line of a file, or a row of a table. The first has the number 1."""

    path: str | os.PathLike[str]
    number: int

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


@dataclasses.dataclass(frozen=True)
class Wording:
    """A place or a problem that the commands and the Python API spell differently."""

    command: str
    python: str

    def __str__(self) -> str:
        return self.python


Place = str | os.PathLike[str] | Line | Wording


def place_to_json(place: Place) -> list[Any]:
    """Returns a file, or a line of one, as JSON data for the cache."""
    if isinstance(place, Line):
        return [str(place.path), place.number]
    return [str(place)]


def place_from_json(stored: list[Any]) -> Place:
    if len(stored) == 2:
        return Line(*stored)
    return stored[0]


def flag(name: str) -> Wording:
    """Names a flag of the commands, which is an argument of the same name in Python."""
    return Wording(command=f"--{name}", python=name)


def override(key: str) -> Wording:
    """Names the override of the setting `key`."""
    return Wording(command=f"--set {key}", python=f"overrides[{key!r}]")


def advice(problem: str, command: str, python: str) -> Wording:
    """Returns `problem`, followed by the fix that fits the interface."""
    return Wording(command=f"{problem}; {command}", python=f"{problem}; {python}")


class UserError(ValueError):
    """A mistake in flags, config or data. The commands exit with status 2.

    Attributes:
        place: Where the mistake is: a key path, a flag, a file or a `Line` of one.
        problem: What is wrong there, with the value and the fix.
        setting: The option of a data set that decides the matter, such as "encoding".
        section: The key path of the data set that has this option. A reader does not know it, so
            the code that opens the data set fills it in.
        others: Further mistakes, which were found together with this one.
        max_listed: Its message lists this many mistakes, and counts the rest.
    """

    max_listed = 20

    def __init__(self, place: Place, problem: str | Wording, setting: str | None = None) -> None:
        super().__init__(place, problem)
        self.place = place
        self.problem = problem
        self.setting = setting
        self.section: str | None = None
        self.others: list[UserError] = []

    def __str__(self) -> str:
        return self.message("python")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def message(self, interface: Interface) -> str:
        """Returns the text of this error and its `others`, for the users of one interface."""
        lines = [error._line(interface) for error in (self, *self.others)]
        if len(lines) == 1:
            return lines[0]
        shown = lines[: self.max_listed]
        if len(lines) > self.max_listed:
            shown.append(f"and {len(lines) - self.max_listed:,} more")
        return "\n  ".join([f"{len(lines)} mistakes", *shown])

    def _line(self, interface: Interface) -> str:
        line = f"{_spelled(self.place, interface)}: {_spelled(self.problem, interface)}"
        if self.setting and self.section:
            line += f" (the setting is {self.section}.{self.setting})"
        return line


def _spelled(part: Place, interface: Interface) -> str:
    if isinstance(part, Wording) and interface == "command":
        return part.command
    return str(part)


class ConfigError(UserError):
    """A bad setting or flag. The place is its key path."""


class UnknownClass(ConfigError):
    """A name that no registry has. `kind` says what was looked for, such as "layer"."""

    def __init__(self, place: Place, kind: str, name: object, choices: Iterable[str]) -> None:
        super().__init__(place, unknown(kind, name, choices))
        self.kind = kind
        self.name = name

    def blame_missing_config(self) -> None:
        """Rewords the error for a stored run, whose config file may define the class."""
        problem = f"unknown {self.kind} {show(self.name)}"
        condition = "if the run's config file defines it"
        self.problem = advice(
            problem,
            command=f"{condition}, add --config FILE",
            python=f"{condition}, call load_config(FILE) before load_run",
        )


class DataError(UserError):
    """A bad file. The place is its path, or the `Line` where there is one."""


class MissingFile(DataError):
    """No file has this name. The place is the path or pattern as the user gave it."""


class BadRow(DataError):
    """A row that cannot be used. Users mend or remove such rows in one go, so many are listed."""

    max_listed = 1000


class RunError(RuntimeError):
    """A run failed although its input was valid. The commands exit with status 1."""


class WorkerLost(RunError):
    """Another worker is gone. This process cannot exchange anything any more, and must end."""


class Interrupted(Exception):
    """Training stopped for the signal with this `number`, after saving."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + number  # As a shell reports a process that a signal has ended.


@contextlib.contextmanager
def errors_at(path: str) -> Iterator[None]:
    """Puts a key path in front of the errors of an object that does not know its own."""
    try:
        yield
    except ConfigError as error:
        for each in (error, *error.others):
            each.place = f"{path}.{each.place}"
        raise


class Mistakes:
    """Collects the ConfigErrors of several `noted` blocks, and raises them as one at its end.

    If it has any, that error also replaces another Exception that ends the `with` block.
    """

    def __init__(self) -> None:
        self.errors: list[UserError] = []

    def __enter__(self) -> "Mistakes":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ConfigError):
            self.add(error)
        is_interrupt = error is not None and not isinstance(error, Exception)
        if self.errors and not is_interrupt:
            first, *others = self.errors
            first.others = others
            raise first from None

    def add(self, *errors: UserError) -> None:
        """Notes these errors and their `others`. One that repeats an earlier error is dropped."""
        seen = {(error.place, error.problem) for error in self.errors}
        for error in errors:
            for each in (error, *error.others):
                if (each.place, each.problem) not in seen:
                    seen.add((each.place, each.problem))
                    self.errors.append(each)
            error.others = []

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        """Notes a ConfigError that ends the block, and goes on after it."""
        try:
            yield
        except ConfigError as error:
            self.add(error)


def check_each(check: Callable[[Any], object], items: Iterable[Any]) -> None:
    """Calls `check` on every item, and only then raises their mistakes."""
    with Mistakes() as mistakes:
        for item in items:
            with mistakes.noted():
                check(item)


@contextlib.contextmanager
def memory_errors(
    problem: str = "lower `max_seqs`, `batch_size` or the layers' sizes",
) -> Iterator[None]:
    """Turns a failed allocation, of Python's or of TensorFlow's, into one line."""
    try:
        yield
    except Exception as error:
        # TensorFlow's error is recognised by its name, so that --help need not import it.
        if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
            raise RunError(f"out of memory; {problem}") from None
        raise


def show(value: object, limit: int = 60) -> str:
    """Returns a repr that fits in an error message."""
    text = repr(value)
    if len(text) <= limit:
        return text
    return text[: limit - 3] + "..."


def names_by_reason(reasons: Mapping[str, str]) -> str:
    """Takes a reason for each name, and returns text such as "a/W, a/b (not there)"."""
    groups: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        groups.setdefault(reason, []).append(name)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in groups.items())


def printable(text: str) -> str:
    """Spells out control characters, so that a user's text cannot steer a terminal or a table."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def nearest(name: object, choices: Iterable[str], cutoff: float = 0.5) -> str | None:
    """Returns the choice that `name` most likely misspells, or None if none is similar enough.

    `cutoff` is the least similarity, on difflib's scale from 0 to 1.
    """
    by_lower = {choice.lower(): choice for choice in choices}
    typed = str(name).lower()
    for choice in by_lower:
        if sorted(choice) == sorted(typed):  # Letters were swapped.
            return by_lower[choice]
    matches = difflib.get_close_matches(typed, by_lower, n=1, cutoff=cutoff)
    if not matches:
        return None
    return by_lower[matches[0]]


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Words the problem of a name that is not among `choices`."""
    choices = sorted(choices)
    guess = nearest(name, choices)
    if guess:
        return f"unknown {kind} {show(name)}; did you mean {guess!r}?"
    if not choices:
        return f"unknown {kind} {show(name)}; there are none"
    listed = ", ".join(choices)
    if len(choices) > _MAX_CHOICES:
        closest = difflib.get_close_matches(show(name), choices, _MAX_CHOICES, cutoff=0)
        listed = f"{', '.join(sorted(closest))} and {len(choices) - _MAX_CHOICES} more"
    return f"unknown {kind} {show(name)}; choose from {listed}"
