"""Turns a record into the messages of a conversation, and checks them.

A prompt with its completion is a conversation of two messages. So every row becomes a list of
messages, each with a "role" and a "content". One with the "weight" 0 is not to be learned.
"""

import contextlib
import json
import re
from typing import Any

from tfseq.core.errors import DataError, Place, show, unknown
from tfseq.formats.conversation_keys import (
    CONTEXT,
    HISTORY,
    MESSAGES,
    SYSTEM,
    WHOLE_RECORD,
    Keys,
)
from tfseq.formats.records import Compound, Record, cell_of

Message = dict[str, Any]
Conversation = list[Message]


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


def conversation_of(record: Record, keys: Keys, answered: bool, place: Place) -> Conversation:
    """Returns a record's messages. Unless they are to be `answered`, any last answer is dropped."""
    _refuse_tools(record, place)
    if keys == WHOLE_RECORD:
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
    return keys == WHOLE_RECORD or _listed_messages(record, keys.prompt) is not None


def has_own_answer(record: Record, keys: Keys, place: Place) -> bool:
    if not re.fullmatch(MESSAGES, str(keys.prompt)):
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
    for key in keys.others(record, HISTORY):
        messages += _history_at(record, key, place)
    messages += _prompt_at(record, keys, place)
    if not any(message["role"] == "system" for message in messages):
        system = _joined(record, keys.others(record, SYSTEM), place)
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
    if re.fullmatch(MESSAGES, str(keys.prompt)) and keys.completion is None:
        problem = f"{keys.prompt!r} is {show(record[keys.prompt])}"
        raise DataError(place, f"{problem}; give a JSON list of objects with role and content")
    content = _joined(record, [keys.prompt, *keys.others(record, CONTEXT)], place)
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
    if re.fullmatch(MESSAGES, str(key)):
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
