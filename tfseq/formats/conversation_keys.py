"""Chooses the columns or keys that hold a prompt and its completion, or a list of messages."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfseq.core.errors import DataError, Place, show
from tfseq.formats.detect.columns import is_note_name
from tfseq.formats.records import Record
from tfseq.formats.table import Column

# The usual names of columns.
MESSAGES = r"(?i)messages|conversations?|dialog(ue)?|chat"
PROMPT = r"(?i)(prompt|instruction|question|query|input|request|problem)s?([ _]text)?"
MAYBE_PROMPT = r"(?i)(source|user)([ _]text)?"  # Beside a further text, it says whose that is.
COMPLETION = r"(?i)(completion|response|answer|output|target|assistant|reply|solution)s?([ _]text)?"
CONTEXT = r"(?i)input|context|passage"
HISTORY = r"(?i)history"
SYSTEM = r"(?i)system([ _](prompt|message))?"


class Wanted(NamedTuple):
    """The columns that the user has set, and the option or flag that sets the prompt's.

    Attributes:
        answered: Whether the rows must have their answers, as those to learn from do.
        trained: The name that the prompt's column had in the training data.
    """

    answered: bool
    prompt: Column | None = None
    completion: Column | None = None
    option: str = "prompt_column"
    trained: str | None = None


class Keys(NamedTuple):
    """Where records have their prompt and its completion. Either may be a list of messages.

    A record's other parts, such as its system message, are known by their names alone.
    """

    prompt: Any
    completion: Any = None

    def others(self, names: Iterable[Any], pattern: str) -> list[Any]:
        """Returns those of a record's further names that match."""
        return [x for x in names if x not in self and re.fullmatch(pattern, str(x).strip())]


WHOLE_RECORD = Keys(None)  # The record is itself a list of messages.


class _Unclear(Exception):
    """The names of a record do not say where its parts are. The caller knows its place."""


def keys_of(record: Record, wanted: Wanted, place: Place) -> Keys:
    """Chooses by the names of one record."""
    if isinstance(record.get(0), dict):
        return WHOLE_RECORD
    try:
        return _choose_keys(tuple(record), wanted)
    except _Unclear as error:
        setting = None if wanted.option.startswith("--") else wanted.option
        raise DataError(place, str(error), setting=setting) from None


def _choose_keys(names: tuple[Any, ...], wanted: Wanted) -> Keys:
    """A column is taken as it is set, or else by its name, or else by its place."""
    prompt = _set_key(names, wanted.prompt)
    completion = _set_key(names, wanted.completion)
    if prompt is not None and prompt == completion:
        raise _Unclear(f"{show(prompt)} is set as the prompt and as the completion; change one")
    if prompt is None and wanted.trained in names:
        prompt = wanted.trained
    free = [name for name in names if name not in (prompt, completion, "")]

    def take(pattern: str) -> Any:
        """Removes from `free` and returns the one name that matches, if there is just one."""
        matching = [name for name in free if re.fullmatch(pattern, str(name).strip())]
        if len(matching) != 1:
            return None
        free.remove(matching[0])
        return matching[0]

    take(SYSTEM)
    take(HISTORY)
    if prompt is None and completion is None:
        messages = take(MESSAGES)
        if messages:
            return Keys(messages, take(COMPLETION))
    if prompt is None:
        prompt = take(rf"(?i)(?!input$){PROMPT.removeprefix('(?i)')}") or take(PROMPT)
    if prompt is not None:
        free = [name for name in free if not re.fullmatch(CONTEXT, str(name).strip())]
    if completion is None:
        completion = take(COMPLETION)
    if prompt is None and not wanted.answered:
        prompt = take("(?i)text")

    rest = [x for x in free if re.fullmatch(MAYBE_PROMPT, str(x)) or not is_note_name(str(x))]
    if prompt is None and rest and (completion is None or len(rest) == 1) and len(rest) <= 2:
        prompt = rest.pop(0)
    if completion is None and len(rest) == 1 and isinstance(prompt, int) == (0 in names):
        is_in_order = prompt is not None and names.index(prompt) < names.index(rest[0])
        completion = rest[0] if is_in_order else None
    lacks_answer = completion is None and not re.fullmatch(MESSAGES, str(prompt))
    if prompt is None or prompt == "role" or (wanted.answered and lacks_answer):
        raise _Unclear(_problem_with(names, wanted))
    return Keys(prompt, completion)


def _set_key(names: tuple[Any, ...], column: Column | None) -> Any:
    if column is None:
        return None
    if isinstance(column, int) and -len(names) <= column < len(names):
        return names[column]
    for name in names:
        if str(name).lower() == str(column).lower():
            return name
    raise _Unclear(f"has no column {show(column)}; choose from {show(list(names), 120)}")


def _problem_with(names: tuple[Any, ...], wanted: Wanted) -> str:
    shown = show(list(names), 120)
    if "role" in names:
        return "is a single message; put those of each conversation in a list, under 'messages'"
    if not wanted.answered:
        return f"cannot tell which of {shown} is the prompt; name it as {wanted.option}"
    problem = f"cannot tell the prompt and its completion among {shown}"
    return f"{problem}; set `prompt_column` and `completion_column`, or train on running text"
