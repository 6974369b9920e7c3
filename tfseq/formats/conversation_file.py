"""Reads prompts with their completions, and conversations of messages, from a table."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.formats.base import find_format
from tfseq.formats.conversation_keys import (
    COMPLETION,
    CONTEXT,
    HISTORY,
    MAYBE_PROMPT,
    MESSAGES,
    PROMPT,
    SYSTEM,
    WHOLE_RECORD,
    Keys,
    Wanted,
    keys_of,
)
from tfseq.formats.conversations import Conversation, conversation_of, has_own_answer
from tfseq.formats.files import STDIN
from tfseq.formats.input_rows import TableRow, input_rows
from tfseq.formats.records import Compound, Record
from tfseq.formats.table import Role, Table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile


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
            x.removeprefix("(?i)") for x in (PROMPT, MAYBE_PROMPT, MESSAGES, SYSTEM, "text")
        )
        trained = [wanted.trained] if wanted.trained else []
        roles = [
            Role(wanted.option, wanted.prompt, f"(?i){usual}", trained),
            Role("completion_column", wanted.completion, COMPLETION),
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
        if self._wanted.completion is None and has_own_answer(record, keys, row):
            return Keys(keys.prompt)  # The other column repeats that answer.
        return keys

    def about(self) -> str:
        """Says in words how it is read."""
        keys = self.keys
        if keys == WHOLE_RECORD:
            return f"{self.table.kind}, a list of messages in each"
        is_chat = re.fullmatch(MESSAGES, str(keys.prompt))
        taken = {
            "system": keys.others(self._names, SYSTEM),
            "history": keys.others(self._names, HISTORY),
            "messages" if is_chat else "prompt": [keys.prompt],
            "context": [] if is_chat else keys.others(self._names, CONTEXT),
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
