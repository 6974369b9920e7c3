"""The errors that the commands report in one line, without a traceback."""

import contextlib
import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_LISTED = 20
TOO_LONG = "<<a sequence {}>>"  # How a graph reports what `length_errors` catches.


class UserError(ValueError):
    """A mistake in flags, config or data. The commands exit with status 2."""

    def __init__(self, place: object, problem: str) -> None:
        super().__init__(f"{place}: {problem}")
        self.place, self.problem = str(place), problem
        self.others: list[UserError] = []  # Further mistakes, which were found with this one.

    def __str__(self) -> str:
        lines = [f"{error.place}: {error.problem}" for error in (self, *self.others)]
        more = [f"and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
        return "\n  ".join([f"{len(lines)} mistakes", *lines[:_LISTED], *more][len(lines) == 1 :])


class ConfigError(UserError):
    """A bad setting or flag; the place is its key path."""


class UnknownClass(ConfigError):
    """A name that no registry has."""


class DataError(UserError):
    """A bad file; the place is its path, with the line where there is one."""


class RunError(RuntimeError):
    """A run failed although its input was valid. The commands exit with status 1."""


class WorkerLost(RunError):
    """Another worker is gone. This process cannot exchange anything any more, and must end."""


class Interrupted(Exception):
    """Training stopped for a signal, after saving."""

    def __init__(self, number: int, message: str) -> None:
        super().__init__(message)
        self.exit_status = 128 + number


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
    """Collects the ConfigErrors of several blocks, and raises them as one when it ends."""

    def __init__(self) -> None:
        self.found: dict[tuple[str, str], UserError] = {}

    def __enter__(self) -> "Mistakes":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ConfigError):
            self.add(error)
        if self.found and (error is None or isinstance(error, Exception)):
            first, *others = self.found.values()
            first.others = others
            raise first from None

    def add(self, *errors: UserError) -> None:
        for error in errors:
            for each in (error, *error.others):
                self.found.setdefault((each.place, each.problem), each)
            error.others = []

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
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
        if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
            raise RunError(f"out of memory; {problem}") from None
        raise


class TooLong(DataError):
    """A sequence has more steps than a layer takes."""


@contextlib.contextmanager
def length_errors(place: str) -> Iterator[None]:
    """Turns a graph's refusal of a sequence that is too long for a layer into one line."""
    try:
        yield
    except Exception as error:
        if match := re.search(TOO_LONG.format("(.*?)"), getattr(error, "message", "")):
            raise TooLong(place, match[1]) from None
        raise


def show(value: object, limit: int = 60) -> str:
    """Returns a repr that fits in an error message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def printable(text: str) -> str:
    """Spells out control characters, so that a user's text cannot steer a terminal or a table."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def nearest(name: object, choices: Iterable[str], cutoff: float = 0.5) -> str | None:
    """Returns the choice that `name` most likely misspells."""
    by_lower = {choice.lower(): choice for choice in choices}
    typed = str(name).lower()
    matches = [choice for choice in by_lower if sorted(choice) == sorted(typed)]  # Swapped letters.
    matches = matches or difflib.get_close_matches(typed, by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Words the problem of a name that is not among `choices`."""
    choices = sorted(choices)
    guess = nearest(name, choices)
    if guess:
        return f"unknown {kind} {show(name)}; did you mean {guess!r}?"
    fix = f"choose from {', '.join(choices)}" if choices else "there are none"
    return f"unknown {kind} {show(name)}; {fix}"
