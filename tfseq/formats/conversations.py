"""Reads prompts with their completions, and conversations of messages, from tables and records.

A prompt with its completion is a conversation of two messages. So every row becomes a list of
messages, each with a "role" and a "content". One with the "weight" 0 is not to be learned.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfseq.core.errors import DataError, Place, show, unknown
from tfseq.formats.base import find_format
from tfseq.formats.detect.columns import is_note_name
from tfseq.formats.input_rows import TableRow, input_rows
from tfseq.formats.records import Compound, Record, cell_of
from tfseq.formats.table import Column, Role, Table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile

Message = dict[str, Any]
Conversation = list[Message]

# The usual names of columns.
_MESSAGES = r"(?i)messages|conversations?|dialog(ue)?|chat"
_PROMPT = r"(?i)(prompt|instruction|question|query|input|source|user|request|problem)s?([ _]text)?"
_COMPLETION = (
    r"(?i)(completion|response|answer|output|target|assistant|reply|solution)s?([ _]text)?"
)
_CONTEXT = r"(?i)input|context|passage"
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
    """Where a record has the parts of its conversation. `prompt` may hold a list of messages."""

    prompt: Any
    completion: Any = None
    context: Any = None  # It follows the prompt, after a blank line.
    system: Any = None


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
        usual = "|".join(x.removeprefix("(?i)") for x in (_PROMPT, _MESSAGES, _SYSTEM, "text"))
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
            yield row, conversation_of(record, self._wanted, row)

    def keys(self) -> Keys:
        """Returns those of the first row."""
        for row, record in self.records():
            if _is_message_list(record):
                return Keys(None)
            return _keys_at(row, record, self._wanted)
        raise DataError(self.table.path, "holds no examples; give a prompt and its answer per row")

    def about(self) -> str:
        """Says in words how it is read."""
        names = list(self.table.header or range(self.table.width))
        taken = {role: key for role, key in self.keys()._asdict().items() if key in names}
        if not taken:
            return f"{self.table.kind}, a list of messages in each"
        if "completion" not in taken and re.fullmatch(_MESSAGES, str(taken["prompt"])):
            taken["messages"] = taken.pop("prompt")
        return self.table.about(**{role: [names.index(key)] for role, key in taken.items()})

    def records(self) -> Iterator[tuple[TableRow, Record]]:
        """Yields each row by its names. Of data to learn, it skips blank rows and headers."""
        table = self.table
        names = list(table.header or range(table.width))[: table.width]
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


def conversation_of(record: Record, wanted: Wanted, place: Place) -> Conversation:
    """Returns a record's messages. Unless they are to be `answered`, any last answer is dropped."""
    _refuse_tools(record, place)
    if _is_message_list(record):
        messages = _messages_of(list(record.values()), place)
    else:
        messages = _messages_at(record, _keys_at(place, record, wanted), wanted.answered, place)
    if wanted.answered:
        _check_answers(messages, place)
        return messages
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise DataError(place, "has no message to answer; add one with the role 'user'")
    return messages


def is_plain_prompt(record: Record, wanted: Wanted, place: Place) -> bool:
    """Says whether a record holds one text, as opposed to messages with roles."""
    if _is_message_list(record):
        return False
    keys = _keys_at(place, record, wanted)
    return _listed_messages(record, keys.prompt) is None and not record.get(keys.system)


def _is_message_list(record: Record) -> bool:
    return isinstance(record.get(0), dict)


def _messages_at(record: Record, keys: Keys, answered: bool, place: Place) -> Conversation:
    listed = _listed_messages(record, keys.prompt)
    messages: Conversation
    if listed is None:
        if re.fullmatch(_MESSAGES, str(keys.prompt)) and keys.completion is None:
            problem = f"{keys.prompt!r} is {show(record[keys.prompt])}"
            raise DataError(place, f"{problem}; give a JSON list of objects with role and content")
        parts = [_text_at(record, keys.prompt, place)]
        if keys.context is not None and (context := _text_at(record, keys.context, place)).strip():
            parts.append(context)
        messages = [{"role": "user", "content": "\n\n".join(parts)}]
    else:
        messages = _messages_of(listed, place)
    has_system = any(message["role"] == "system" for message in messages)
    if keys.system is not None and not has_system:
        system = _text_at(record, keys.system, place)
        if system.strip():
            messages.insert(0, {"role": "system", "content": system})
    if keys.completion is None or not answered:
        return messages

    messages = [message | {"weight": 0} for message in messages]
    listed = _listed_messages(record, keys.completion)
    if listed is not None:
        return messages + _messages_of(listed, place)
    return [*messages, {"role": "assistant", "content": _text_at(record, keys.completion, place)}]


def _listed_messages(record: Record, key: Any) -> list[Any] | None:
    """Returns the value if it is a list of objects. A table's column of messages holds JSON."""
    value = record[key]
    if isinstance(value, str) and re.fullmatch(_MESSAGES, str(key)):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value, strict=False)
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return value
    return None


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
        if isinstance(fields.get(key), list | dict) and fields[key]:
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


def _keys_at(place: Place, record: Record, wanted: Wanted) -> Keys:
    try:
        return _choose_keys(tuple(record), wanted)
    except _Unclear as error:
        setting = None if wanted.option.startswith("--") else wanted.option
        raise DataError(place, str(error), setting=setting) from None


@functools.lru_cache(maxsize=64)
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

    system = take(_SYSTEM)
    if prompt is None and completion is None and (messages := take(_MESSAGES)):
        return Keys(messages, take(_COMPLETION), system=system)
    if prompt is None:
        prompt = take(rf"(?i)(?!input$){_PROMPT.removeprefix('(?i)')}") or take(_PROMPT)
    context = None if prompt is None else take(_CONTEXT)
    if completion is None:
        completion = take(_COMPLETION)
    if prompt is None and not wanted.answered:
        prompt = take("(?i)text")

    rest = [name for name in free if not is_note_name(str(name))]
    if prompt is None and rest and (completion is None or len(rest) == 1) and len(rest) <= 2:
        prompt = rest.pop(0)
    if completion is None and len(rest) == 1 and isinstance(prompt, int) == (0 in names):
        is_in_order = prompt is not None and names.index(prompt) < names.index(rest[0])
        completion = rest[0] if is_in_order else None
    lacks_answer = completion is None and not re.fullmatch(_MESSAGES, str(prompt))
    if prompt is None or prompt == "role" or (wanted.answered and lacks_answer):
        raise _Unclear(_problem_with(names, wanted))
    return Keys(prompt, completion, context, system)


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
