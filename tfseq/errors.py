"""The errors that the commands report in one line, without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A mistake in flags, config or data. The commands exit with status 2."""

    def __init__(self, place: object, problem: str) -> None:
        super().__init__(f"{place}: {problem}")
        self.place, self.problem = str(place), problem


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
        raise type(error)(f"{path}.{error.place}", error.problem) from None


def show(value: object, limit: int = 60) -> str:
    """Returns a repr that fits in an error message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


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
