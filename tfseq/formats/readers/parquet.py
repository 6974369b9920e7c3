"""Parquet files. Their rows are read as JSON records are, so a cell may hold a list."""

import re
from collections.abc import Collection, Sequence

from tfseq.formats.annotated import Notes
from tfseq.formats.base import Priority, register_format
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.detect.header import TOKEN
from tfseq.formats.labelled import Reader, ReadingOptions
from tfseq.formats.pairs import PairReader
from tfseq.formats.parquet_rows import is_parquet
from tfseq.formats.readers.doccano import Doccano
from tfseq.formats.readers.json_spans import JsonSpans
from tfseq.formats.readers.json_tokens import JsonTokens
from tfseq.formats.readers.label_studio import LabelStudio
from tfseq.formats.readers.prodigy import Prodigy
from tfseq.formats.readers.token_columns import TokenColumns
from tfseq.formats.records import PARQUET, first_records
from tfseq.formats.table import Role, Table, json_table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, Texts
from tfseq.formats.token_files import Opened, TaggedFormat
from tfseq.formats.tool_format import ToolFormat

_TOOLS = (Doccano(), LabelStudio(), Prodigy())


@register_format("parquet")
class Parquet(TableFormat, TaggedFormat):
    description = "Parquet"
    priority = Priority.BINARY

    def owns(self, file: TextFile) -> bool:
        return is_parquet(file.magic)

    def group_of(self, file: TextFile) -> str | None:
        tool = _tool_of(file)
        return tool.group_of(file) if tool else None

    def open_table(
        self,
        file: TextFile,
        roles: Sequence[Role],
        separator: str | None = None,
        header: bool | None = None,
        labels: Collection[str] = (),
        speech: bool = False,
    ) -> Table:
        tool = _tool_of(file)
        if tool:
            return tool.open_table(file, roles)
        return json_table(file, PARQUET)

    def read_texts(self, file: TextFile, options: TextOptions) -> Texts:
        tool = _tool_of(file)
        if tool:
            return tool.read_texts(file, options)
        return super().read_texts(file, options)

    def open_labelled(
        self, file: TextFile, options: ReadingOptions, labels: Collection[str]
    ) -> Reader:
        self.refuse_options(file, {"separator": options.separator, "header": options.header})
        tool = _tool_of(file)
        if tool:
            return tool.open_labelled(file, options, labels)
        return super().open_labelled(file, options, labels)

    def open_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PairReader:
        self.refuse_options(file, {"separator": separator, "header": header})
        tool = _tool_of(file)
        if tool:
            return tool.open_pairs(file, role, separator, header)
        return super().open_pairs(file, role, separator, header)

    def holds_tokens(self, file: TextFile, role: Role) -> bool:
        if _tool_of(file):
            return False
        record = first_records(file, PARQUET, 1)[0]
        if role.given is None:
            return any(re.fullmatch(TOKEN, name) for name in record)
        name = str(role.given)
        return bool(re.fullmatch(TOKEN, name)) or isinstance(record.get(name), list)

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        return _format_of_rows(file).open_tagged(file, options, trained, notes)

    def open_input(
        self,
        file: TextFile,
        options: ColumnOptions,
        trained: Layout | None,
        labels: Collection[str],
    ) -> Opened:
        return _format_of_rows(file).open_input(file, options, trained, labels)


def _tool_of(file: TextFile) -> ToolFormat | None:
    """Returns the annotation tool whose export the rows are, so that its verdicts still count."""
    for tool in _TOOLS:
        if tool.owns(file):
            return tool
    return None


def _format_of_rows(file: TextFile) -> TaggedFormat:
    """Returns the format that fits the rows: texts with spans, token lists or single tokens."""
    for row_format in (*_TOOLS, JsonSpans(), JsonTokens()):
        if row_format.owns(file):
            return row_format
    return TokenColumns()
