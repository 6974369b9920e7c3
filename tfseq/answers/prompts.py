"""Finds the prompts to complete: in a file, in a pipe, or in Python objects."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.core.errors import DataError, Place, flag, show
from tfseq.core.logs import log
from tfseq.formats.conversation_file import ConversationFile
from tfseq.formats.conversation_keys import Keys, Wanted, keys_of
from tfseq.formats.conversations import Conversation, conversation_of, holds_messages
from tfseq.formats.files import STDIN
from tfseq.formats.records import Record, fields_of, json_kind
from tfseq.formats.text import TextFile, read_whole
from tfseq.formats.texts import input_files, line_texts
from tfseq.serving.flags import Flags, column_of
from tfseq.serving.text_input import TextInput

_TABLE_NAME = re.compile(r"(?i)\.(csv|tsv)(\.\w+)?$")


class Prompt(NamedTuple):
    """A text, or the messages of a conversation. Errors name its `place`."""

    place: Place
    content: bytes | Conversation


def prompts_in_files(text_input: TextInput, flags: Flags, path: Path) -> Iterator[Prompt]:
    """Reads a table or records if the flags or a file's name or content say so, and else lines."""
    input_format = text_input.input_format
    encoding = input_format.encoding or "utf-8"
    kind = text_input.kind_of_input(flags, path)
    is_detected = kind == "text" and flags.format is None
    wanted = _wanted(text_input, column_of(flags.column))
    for file_path in input_files(path):
        file = TextFile(file_path, encoding, first_line=file_path == STDIN)
        if kind == "files":
            yield Prompt(str(file_path), read_whole(file_path, encoding).encode())
        elif kind == "table" or (is_detected and _is_table(file)):
            separator = input_format.separator
            if separator and separator not in file.head:
                separator = None
            table = ConversationFile(file, wanted, separator, flags.header)
            log.info("%s: read as %s", file_path, table.about())
            for row, record in table.records():
                yield _prompt_in(record, table.keys, row)
        else:
            for place, text in line_texts(file):
                yield Prompt(place, text.encode())


def prompt_of_object(text_input: TextInput, item: Any, place: Place) -> Prompt:
    """Takes a string, a list of messages, or a record or a row with either."""
    if isinstance(item, dict) and list(item) == ["text"] and isinstance(item["text"], list):
        item = item["text"]  # It is the value of the `column` that the user has named.
    if item is None or isinstance(item, str | bytes):
        return Prompt(place, text_input.checked(text_input.text_of(item, place), place))
    if not isinstance(item, dict | list) or not item:
        raise DataError(place, f"expected a string or a list of messages, got {show(item)}")
    record = fields_of(item)
    return _prompt_in(record, keys_of(record, _wanted(text_input, None), place), place)


def _wanted(text_input: TextInput, column: str | int | None) -> Wanted:
    trained = next(iter(text_input.input_format.names_of("text")), None)
    return Wanted(False, column, option=flag("column").command, trained=trained)


def _is_table(file: TextFile) -> bool:
    return bool(file.is_workbook or _TABLE_NAME.search(file.path.name) or json_kind(file))


def _prompt_in(record: Record, keys: Keys, place: Place) -> Prompt:
    messages = conversation_of(record, keys, False, place)
    if len(messages) > 1 or holds_messages(record, keys):
        return Prompt(place, messages)
    return Prompt(place, messages[0]["content"].encode())
