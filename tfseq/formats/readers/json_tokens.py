"""JSON with a sentence per record: a list of tokens and one of tags, or a list of such pairs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tfseq.core.errors import Line
from tfseq.formats.annotated import Notes
from tfseq.formats.base import Priority, register_format
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.detect.json_keys import has_spans, lists_pairs, sentence_records, token_keys
from tfseq.formats.detect.token_sample import token_roles
from tfseq.formats.records import Record, file_records
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import Opened, TaggedFormat, sentence_lines


@register_format("json_tokens")
class JsonTokens(TaggedFormat):
    description = "JSON, a sentence per record"
    priority = Priority.GENERAL

    def owns(self, file: TextFile) -> bool:
        records = sentence_records(file)
        return bool(records) and not has_spans(records)

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        return _open(file, token_roles(options, trained))

    def open_input(
        self,
        file: TextFile,
        options: ColumnOptions,
        trained: Layout | None,
        labels: Collection[str],
    ) -> Opened:
        return _open(file, [token_roles(options, trained).word])


def _open(file: TextFile, roles: Sequence[Role]) -> Opened:
    records = sentence_records(file, demanded=True)
    keys = token_keys(records[0], roles, file.path)
    layout = Layout.of_records([str(key) for key in keys])
    return Opened(layout, _lines(file, keys, lists_pairs(records)))


def _lines(file: TextFile, keys: list[Any], has_pairs: bool) -> Iterator[bytes]:
    for line, record in file_records(file):
        if has_pairs:
            record = _unzipped(record)
        columns = {repr(key): record.get(key) for key in keys}
        yield from sentence_lines(columns, Line(file.path, line))


def _unzipped(record: Record) -> Record:
    """Turns [[token, tag], ...] into the tokens at key 0 and the tags at key 1.

    A JSON list arrives here as a dict whose keys are its indices.
    """
    tokens = []
    tags = []
    for item in record.values():
        if not isinstance(item, list):
            item = [item, None]
        if item:
            tokens.append(item[0])
        if len(item) > 1:
            tags.append(item[-1])
    return {0: tokens, 1: tags}
