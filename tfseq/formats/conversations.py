"""Reads prompts with their completions, and conversations of messages, from tables and records.

A prompt with its completion is a conversation of two messages. So every row becomes a list of
messages, each with a "role" and a "content". One with the "weight" 0 is not to be learned.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tfseq.core.errors import DataError, Place, show, unknown
from tfseq.formats.base import find_format
from tfseq.formats.detect.columns import is_note_name
from tfseq.formats.files import STDIN
from tfseq.formats.input_rows import TableRow, input_rows
from tfseq.formats.records import Compound, Record, cell_of
from tfseq.formats.table import Column, Role, Table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile

Message = dict[str, Any]
Conversation = list[Message]

# The usual names of columns.
_MESSAGES = r"(?i)messages|conversations?|dialog(ue)?|chat"
_PROMPT = r"(?i)(prompt|instruction|question|query|input|request|problem)s?([ _]text)?"
_MAYBE_PROMPT = r"(?i)(source|user)([ _]text)?"  # Beside a further text, it says whose that is.
_COMPLETION = (
    r"(?i)(completion|response|answer|output|target|assistant|reply|solution)s?([ _]text)?"
)
_CONTEXT = r"(?i)input|context|passage"
_HISTORY = r"(?i)history"
_SYSTEM = r"(?i)system([ _](prompt|message))?"

# A template may spell a control token with a role in it, so there are no other roles than these.
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "tool": "tool",
}
_TOOL_KEYS = ("tools", "functions", "tool_calls", "function_call")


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


_WHOLE_RECORD = Keys(None)  # The record is itself a list of messages.


class _Unclear(Exception):
    """The names of a record do not say where its parts are. The caller knows its place."""


class ConversationFile:
    """A table of any format, with a conversation in each row."""

    def __init__(
        self,
        file: TextFile,
        wanted: Wanted,
        separator: str | None = None,
        header: bool | None = None,
    ) -> None:
        usual = "|".join(
            x.removeprefix("(?i)") for x in (_PROMPT, _MAYBE_PROMPT, _MESSAGES, _SYSTEM, "text")
        )
        trained = [wanted.trained] if wanted.trained else []
        roles = [
            Role(wanted.option, wanted.prompt, f"(?i){usual}", trained),
            Role("completion_column", wanted.completion, _COMPLETION),
        ]
        self.table: Table = find_format(file, TableFormat).open_table(
            file, roles, separator, header
        )
        self._wanted = wanted

    def rows(self) -> Iterator[tuple[TableRow, Conversation]]:
        """Yields the conversation of each of the `records`."""
        for row, record in self.records():
            yield row, conversation_of(record, self.keys, self._wanted.answered, row)

    @functools.cached_property
    def keys(self) -> Keys:
        """They hold for all rows, so that one which lacks a part is not read in another way."""
        row, record = self._first
        keys = keys_of(dict.fromkeys(self._names) | record, self._wanted, row)
        if self._wanted.completion is None and _has_own_answer(record, keys, row):
            return Keys(keys.prompt)  # The other column repeats that answer.
        return keys

    def about(self) -> str:
        """Says in words how it is read."""
        keys = self.keys
        if keys == _WHOLE_RECORD:
            return f"{self.table.kind}, a list of messages in each"
        is_chat = re.fullmatch(_MESSAGES, str(keys.prompt))
        taken = {
            "system": keys.others(self._names, _SYSTEM),
            "history": keys.others(self._names, _HISTORY),
            "messages" if is_chat else "prompt": [keys.prompt],
            "context": [] if is_chat else keys.others(self._names, _CONTEXT),
            "completion": [keys.completion],
        }
        columns = {
            role: [self._names.index(name) for name in names if name in self._names]
            for role, names in taken.items()
        }
        return self.table.about(**columns)

    @property
    def _names(self) -> list[Any]:
        return list(self.table.header or range(self.table.width))[: self.table.width]

    @property
    def _first(self) -> tuple[TableRow, Record]:
        """A pipe can be read only once, so its names stand for its first record."""
        table = self.table
        if table.path == STDIN or not table.path.is_file():
            row = TableRow(table.path, 1, table, [])
            is_nested = not table.header and any(isinstance(x[0], Compound) for x in table.sample)
            return row, {0: {}} if is_nested else dict.fromkeys(self._names)
        for first in self.records():
            return first
        raise DataError(table.path, "holds no examples; give a prompt and its answer per row")

    def records(self) -> Iterator[tuple[TableRow, Record]]:
        """Yields each row by its names. Of data to learn, it skips blank rows and headers."""
        table = self.table
        names = self._names
        repeated = [name for name in names if name != "" and names.count(name) > 1]
        if repeated:
            raise DataError(table.path, f"{show(repeated[0])} names two columns; rename one")
        for row, _ in input_rows(table, []):
            if isinstance(row.values, dict):
                yield row, row.values
                continue
            cells = [cell.strip().lower() for cell in row.values]
            is_example = any(cells) and cells != table.lower_names()[: table.width]
            if is_example or not self._wanted.answered:
                yield row, dict(zip(names, row.values, strict=True))


def conversation_of(record: Record, keys: Keys, answered: bool, place: Place) -> Conversation:
    """Returns a record's messages. Unless they are to be `answered`, any last answer is dropped."""
    _refuse_tools(record, place)
    if keys == _WHOLE_RECORD:
        messages = _messages_of(list(record.values()), place)
    else:
        messages = _messages_at(record, keys, answered, place)
    if answered:
        _check_answers(messages, place)
        return messages
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise DataError(place, "has no message to answer; add one with the role 'user'")
    return messages


def holds_messages(record: Record, keys: Keys) -> bool:
    """Says whether a record's prompt is a list of messages with roles, as opposed to a text."""
    return keys == _WHOLE_RECORD or _listed_messages(record, keys.prompt) is not None


def _has_own_answer(record: Record, keys: Keys, place: Place) -> bool:
    if not re.fullmatch(_MESSAGES, str(keys.prompt)):
        return False
    listed = _listed_messages(record, keys.prompt)
    return listed is not None and _messages_of(listed, place)[-1]["role"] == "assistant"


def _messages_at(record: Record, keys: Keys, answered: bool, place: Place) -> Conversation:
    for key in keys if answered else keys[:1]:
        if key is not None and key not in record:
            raise DataError(
                place, f"lacks {key!r}, which other rows have; add it, or remove the row"
            )
    messages = []
    for key in keys.others(record, _HISTORY):
        messages += _history_at(record, key, place)
    messages += _prompt_at(record, keys, place)
    if not any(message["role"] == "system" for message in messages):
        system = _joined(record, keys.others(record, _SYSTEM), place)
        if system:
            messages.insert(0, {"role": "system", "content": system})
    if keys.completion is None or not answered:
        return messages

    messages = [message | {"weight": 0} for message in messages]
    listed = _listed_messages(record, keys.completion)
    if listed is not None:
        return messages + _messages_of(listed, place)
    return [*messages, {"role": "assistant", "content": _text_at(record, keys.completion, place)}]


def _prompt_at(record: Record, keys: Keys, place: Place) -> Conversation:
    listed = _listed_messages(record, keys.prompt)
    if listed is not None:
        return _messages_of(listed, place)
    if re.fullmatch(_MESSAGES, str(keys.prompt)) and keys.completion is None:
        problem = f"{keys.prompt!r} is {show(record[keys.prompt])}"
        raise DataError(place, f"{problem}; give a JSON list of objects with role and content")
    content = _joined(record, [keys.prompt, *keys.others(record, _CONTEXT)], place)
    return [{"role": "user", "content": content}]


def _joined(record: Record, keys: list[Any], place: Place) -> str:
    """Returns the texts that are not blank, with a blank line between them."""
    texts = [_text_at(record, key, place) for key in keys]
    return "\n\n".join(text for text in texts if text.strip())


def _history_at(record: Record, key: Any, place: Place) -> Conversation:
    """Takes earlier messages, or Alpaca's pairs of a prompt and its answer."""
    history = _parsed(record[key]) or []
    if not isinstance(history, list):
        raise DataError(place, f"{key!r} is {show(history)}; give a list of pairs or of messages")
    items = []
    for item in history:
        if isinstance(item, list) and len(item) == 2:
            items += [
                {"role": "user", "content": item[0]},
                {"role": "assistant", "content": item[1]},
            ]
        else:
            items.append(item)
    return _messages_of(items, place)


def _listed_messages(record: Record, key: Any) -> list[Any] | None:
    """Returns the value if it is a list of objects."""
    value = record.get(key)
    if re.fullmatch(_MESSAGES, str(key)):
        value = _parsed(value)
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return value
    return None


def _parsed(value: Any) -> Any:
    """A table's cell holds a list as JSON."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value


def _text_at(record: Record, key: Any, place: Place) -> str:
    value = record[key]
    if value is None or value != value:  # NaN differs from itself.
        return ""
    cell = cell_of(record, key)
    if isinstance(cell, Compound) and cell.problem:
        raise DataError(place, f"{key!r} is {show(value)}; give one text")
    return str(cell)


def _messages_of(items: list[Any], place: Place) -> Conversation:
    """Takes objects with "role" and "content", or ShareGPT's "from" and "value"."""
    messages = []
    for number, item in enumerate(items, 1):
        fields = item if isinstance(item, dict) else {}
        _refuse_tools(fields, place)
        role = fields.get("role", fields.get("from"))
        content = fields.get("content", fields.get("value"))
        if isinstance(content, list) and all(_is_text_part(part) for part in content):
            content = "".join(part["text"] for part in content)
        if not isinstance(role, str) or not isinstance(content, str | int | float):
            problem = f"message {number} is {show(item)}"
            raise DataError(place, f"{problem}; give it a 'role', and a text as its 'content'")
        if role.lower() not in _ROLES:
            raise DataError(place, f"message {number}: {unknown('role', role, _ROLES)}")
        message: Message = {"role": _ROLES[role.lower()], "content": str(cell_of({0: content}, 0))}
        if fields.get("weight") == 0:
            message["weight"] = 0
        messages.append(message)
    return messages


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _refuse_tools(fields: Record, place: Place) -> None:
    for key in _TOOL_KEYS:
        if _parsed(fields.get(key)):
            raise DataError(place, f"has {key!r}, which are not read; write them into a 'content'")


def is_learned(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("weight") != 0


def _check_answers(messages: Conversation, place: Place) -> None:
    answers = [message for message in messages[1:] if is_learned(message)]
    if not answers:
        problem = "has no message of the role 'assistant' that follows another"
        raise DataError(place, f"{problem}; add the answer, or remove the row")
    if not all(answer["content"].strip() for answer in answers):
        raise DataError(place, "has an empty answer; fill it, or remove the row")
    if not any(message["content"].strip() for message in messages if not is_learned(message)):
        raise DataError(place, "has an empty prompt; fill it, or remove the row")


def keys_of(record: Record, wanted: Wanted, place: Place) -> Keys:
    """Chooses by the names of one record."""
    if isinstance(record.get(0), dict):
        return _WHOLE_RECORD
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

    take(_SYSTEM)
    take(_HISTORY)
    if prompt is None and completion is None and (messages := take(_MESSAGES)):
        return Keys(messages, take(_COMPLETION))
    if prompt is None:
        prompt = take(rf"(?i)(?!input$){_PROMPT.removeprefix('(?i)')}") or take(_PROMPT)
    if prompt is not None:
        free = [name for name in free if not re.fullmatch(_CONTEXT, str(name).strip())]
    if completion is None:
        completion = take(_COMPLETION)
    if prompt is None and not wanted.answered:
        prompt = take("(?i)text")

    rest = [x for x in free if re.fullmatch(_MAYBE_PROMPT, str(x)) or not is_note_name(str(x))]
    if prompt is None and rest and (completion is None or len(rest) == 1) and len(rest) <= 2:
        prompt = rest.pop(0)
    if completion is None and len(rest) == 1 and isinstance(prompt, int) == (0 in names):
        is_in_order = prompt is not None and names.index(prompt) < names.index(rest[0])
        completion = rest[0] if is_in_order else None
    lacks_answer = completion is None and not re.fullmatch(_MESSAGES, str(prompt))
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
