"""Files with a token per line: CoNLL-U, CoNLL-X, plain columns, and tables of tokens.

This is the format of every tagger's file that no other format owns, so `detect/tokens.py` has to
guess its layout. The rows of a CSV file, a workbook or JSON become lines with tabs.
"""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tfseq.formats.annotated import Notes
from tfseq.formats.base import Priority, register_format
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.delimited import Row, read_rows
from tfseq.formats.detect.token_sample import SAMPLE_LINES, quotes_as_spreadsheet, token_separator
from tfseq.formats.detect.tokens import input_layout, training_layout
from tfseq.formats.records import json_kind
from tfseq.formats.table import json_table
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import Opened, TaggedFormat
from tfseq.formats.workbook import workbook_rows


@register_format("conllu", "conllx", "columns")
class TokenColumns(TaggedFormat):
    description = "a token per line"
    priority = Priority.FALLBACK

    def owns(self, file: TextFile) -> bool:
        return True

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        tabbed = _with_tabs(file, _separator(file))
        layout = training_layout(tabbed.head, file.path, options, trained)
        if _may_be_quoted(layout) and not file.is_workbook and not json_kind(file):
            with_quotes = (line.decode() for line in file.byte_lines() if b'"' in line)
            layout = dataclasses.replace(layout, quoted=quotes_as_spreadsheet(with_quotes))
        return Opened(layout, tabbed.lines)

    def open_input(
        self,
        file: TextFile,
        options: ColumnOptions,
        trained: Layout | None,
        labels: Collection[str],
    ) -> Opened:
        separator = _separator(file)
        head = _with_tabs(file, separator, head_only=True).head
        layout = input_layout(head, file.path, options, trained, labels)
        column_is_set = trained is None and options.word_column is not None
        is_table = json_kind(file) or layout.header or layout.label is not None or column_is_set
        if separator and not is_table:
            # Its commas or semicolons are then part of the text, so guess again on unsplit lines.
            separator = None
            head = file.first_lines(SAMPLE_LINES)
            layout = input_layout(head, file.path, options, trained, labels)
        if _may_be_quoted(layout):
            with_quotes = (line for line in head if '"' in line)
            layout = dataclasses.replace(layout, quoted=quotes_as_spreadsheet(with_quotes))
        return Opened(layout, _with_tabs(file, separator).lines)


class _Tabbed(NamedTuple):
    head: list[str]  # The first lines, from which the layout is guessed.
    lines: Iterator[bytes]  # All lines.


def _separator(file: TextFile) -> str | None:
    """Returns "," or ";" if the file looks like CSV. Tabs and spaces need no conversion."""
    if json_kind(file):
        return None
    return token_separator(file.first_lines(SAMPLE_LINES))


def _may_be_quoted(layout: Layout) -> bool:
    """Returns whether a spreadsheet may have saved the file, and quoted only some cells.

    A guessed layout is `quoted` only if every cell is in quotes, so the guess misses such a file.
    """
    return layout.tabs and not layout.quoted and not layout.numbered


def _with_tabs(file: TextFile, separator: str | None, head_only: bool = False) -> _Tabbed:
    """Turns the rows of a table into lines with tabs. With `head_only`, a pipe is not read on."""
    rows: Iterator[Row]
    if file.is_workbook:
        rows = workbook_rows(file.path)
    elif kind := json_kind(file):
        table = json_table(file, kind)
        body = enumerate(table.sample) if head_only else table.rows()
        rows = itertools.chain([(0, table.header or [])], body)
    elif separator:
        text_lines = file.first_lines(SAMPLE_LINES) if head_only else file.lines()
        rows = read_rows(text_lines, separator, file.path)
    else:
        # Comments hold no tokens, so they do not count towards the sample.
        num_comments = file.head.count("\n#")
        head = file.first_lines(SAMPLE_LINES + num_comments)
        return _Tabbed(head, file.byte_lines(progress=True))
    lines = (_tabbed_line(cells) for _, cells in rows)
    head = list(itertools.islice(lines, SAMPLE_LINES))
    return _Tabbed(head, map(str.encode, itertools.chain(head, lines)))


def _tabbed_line(cells: list[str]) -> str:
    return "\t".join([re.sub("[\t\n]", " ", cell) for cell in cells])
